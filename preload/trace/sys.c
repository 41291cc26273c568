/* May run anywhere, signal handlers included. */
#include "trace/sys.h"

#include <errno.h>
#include <sys/mman.h>
#include <time.h>

/* The kernel reads the signal set before it rejects the invalid operation, so this probes one page and changes
 * nothing. Unlike process_vm_readv, every seccomp profile allows it. */
static bool page_readable(uintptr_t page)
{
    return page && sys(rt_sigprocmask, -1, page, 0, 8) != -EFAULT;
}

bool memory_readable(const void *address, size_t size)
{
    uintptr_t end = (uintptr_t)address + size;
    if (end < (uintptr_t)address)
        return false;
    for (uintptr_t page = PAGE_START(address); page < end; page += PAGE_BYTES) {
        if (!page_readable(page))
            return false;
    }
    return true;
}

bool memory_string(const char *string, char *copy, size_t size)
{
    size_t length = 0;
    bool readable = page_readable(PAGE_START(string));
    while (readable && length + 1 < size && string[length]) {
        copy[length] = string[length];
        length++;
        if ((uintptr_t)(string + length) % PAGE_BYTES == 0 && !page_readable((uintptr_t)(string + length)))
            break;
    }
    copy[length] = '\0';
    return readable;
}

void *memory_reserve(size_t size)
{
    long address = sys(mmap, 0, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return address < 0 ? NULL : (void *)address;
}

bool memory_reserve_once(void **pointer, size_t size)
{
    void *none = NULL, *fresh = __atomic_load_n(pointer, __ATOMIC_ACQUIRE) ? NULL : memory_reserve(size);
    if (fresh && !__atomic_compare_exchange_n(pointer, &none, fresh, false, __ATOMIC_RELEASE, __ATOMIC_ACQUIRE))
        sys(munmap, fresh, size);
    return __atomic_load_n(pointer, __ATOMIC_ACQUIRE) != NULL;
}

int64_t clock_ns(int clock)
{
    struct timespec now = {0};
    sys(clock_gettime, clock, &now);
    return now.tv_sec * 1000000000L + now.tv_nsec;
}
