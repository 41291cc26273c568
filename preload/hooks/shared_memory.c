#include "hooks/shared_memory.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/statfs.h>

#include "facts/machine.h"
#include "facts/modules.h"
#include "facts/python.h"
#include "hooks/interposed.h"
#include "hooks/load_failures.h"
#include "hooks/shim.h"
#include "hooks/tracing.h"
#include "trace/record.h"
#include "trace/sys.h"
#include "trace/text.h"

#define PLACE "/dev/shm"
#define REFUSALS_RECORDED 4

struct refusal {
    int file;
    int64_t size;
};

static bool concerns_gpu(void)
{
    return module_of_kind(LIBRARY_NVIDIA) || module_of_kind(LIBRARY_FRAMEWORK);
}

bool shared_memory_exhausted(void)
{
    struct statfs space = {0};
    return concerns_gpu() && sys(statfs, PLACE, &space) == 0 && space.f_blocks && !space.f_bavail;
}

static void record_space(int64_t asked)
{
    struct statfs space = {0};
    sys(statfs, PLACE, &space);
    load_record_machine();
    record_begin("shm_full");
    put_number("total", (int64_t)space.f_blocks * space.f_bsize);
    put_number("free", (int64_t)space.f_bavail * space.f_bsize);
    if (asked)
        put_number("asked", asked);
    python_stack_put();
    record_end(BUDGET_FACTS);
}

void shared_memory_record(void)
{
    record_space(0);
}

static void record_refusal(void *context)
{
    static int recorded;
    const struct refusal *refusal = context;
    char link[32], path[NAME_BYTES] = "";
    FORMAT(link, "/proc/self/fd/%d", refusal->file);
    sys(readlinkat, AT_FDCWD, link, path, sizeof path - 1);
    if (!after_prefix(path, PLACE "/") || !concerns_gpu() || recorded == REFUSALS_RECORDED)
        return;
    recorded++;
    tracing_begin();
    record_space(refusal->size);
    tracing_commit();
}

static void note_result(int error, int file, int64_t size)
{
    if (error == ENOSPC && shim_active() && shim_in_own_process())
        shim_run(record_refusal, &(struct refusal){file, size});
}

#define LINUX_WRAPPER(name)                                                                                            \
    EXPORT int name(int file, int mode, off_t offset, off_t size)                                                      \
    {                                                                                                                  \
        int (*next)(int, int, off_t, off_t) = next_definition(NEXT_##name);                                            \
        int result = next(file, mode, offset, size);                                                                   \
        note_result(result < 0 ? errno : 0, file, size);                                                               \
        return result;                                                                                                 \
    }

#define POSIX_WRAPPER(name)                                                                                            \
    EXPORT int name(int file, off_t offset, off_t size)                                                                \
    {                                                                                                                  \
        int (*next)(int, off_t, off_t) = next_definition(NEXT_##name);                                                 \
        int error = next(file, offset, size);                                                                          \
        note_result(error, file, size);                                                                                \
        return error;                                                                                                  \
    }

LINUX_WRAPPER(fallocate)
LINUX_WRAPPER(fallocate64)
POSIX_WRAPPER(posix_fallocate)
POSIX_WRAPPER(posix_fallocate64)
