/*
 * What libunwind and Zstandard import from libc, supplied privately. libc's dl_iterate_phdr takes a lock that a crashed
 * program may hold for ever, and its allocator and streams may be corrupt. None of these is exported.
 * The parameters that go unused are not declared, so this file includes no header that declares them.
 */
#include "facts/modules.h"
#include "facts/stack.h"

int dl_iterate_phdr(int (*visit)(struct dl_phdr_info *, size_t, void *), void *context)
{
    int result = 0;
    for (const struct module *module = modules; module && !result; module = module->next) {
        struct dl_phdr_info info = {.dlpi_addr = module->base,
                                    .dlpi_name = module->name,
                                    .dlpi_phdr = module->segments,
                                    .dlpi_phnum = (Elf64_Half)module->segment_count};
        if (module->loaded)
            result = visit(&info, offsetof(struct dl_phdr_info, dlpi_adds), context);
    }
    return result;
}

static long succeed(void)
{
    return 0;
}

static int fail(void)
{
    return -1;
}

static void give_up(void)
{
    stack_abandon();
    __builtin_trap();
}

#define SUPPLY(name, function) __typeof__(function) supplied_##name __asm__(#name) __attribute__((alias(#function)))

/* Our own lock already keeps other threads out. */
SUPPLY(pthread_rwlock_rdlock, succeed);
SUPPLY(pthread_rwlock_wrlock, succeed);
SUPPLY(pthread_rwlock_unlock, succeed);

/* Complaints about unwind tables must not reach the program's standard error. */
SUPPLY(fprintf, succeed);
SUPPLY(__fprintf_chk, succeed);
SUPPLY(__vfprintf_chk, succeed);
SUPPLY(getenv, succeed);
SUPPLY(fwrite, succeed);
SUPPLY(fflush, succeed);
SUPPLY(free, succeed);

/* Newer versions ask the loader for a shortcut. The Makefile renames their dlsym, since ours is a hook. */
SUPPLY(_dl_find_object, fail);
SUPPLY(unwinder_dlsym, succeed);

/* Weak imports, which another Zstandard in the program would otherwise satisfy. */
SUPPLY(ZSTD_trace_compress_begin, succeed);
SUPPLY(ZSTD_trace_compress_end, succeed);

/* Zstandard works in memory set aside for it, and libunwind allocates only for tables that have no index. */
SUPPLY(malloc, give_up);
SUPPLY(calloc, give_up);
SUPPLY(abort, give_up);
SUPPLY(__assert_fail, give_up);
