/* Where a thunk leaves its fast path. Runs on the program's stack, which may be small. */
#include "hooks/core_dumps.h"
#include "hooks/driver.h"
#include "hooks/failures.h"
#include "hooks/queries.h"
#include "hooks/shim.h"
#include "hooks/work.h"
#include "trace/ring.h"

#include <errno.h>

struct thread *call_before(const struct call *call);
void call_after(struct call *call);

static void adopt_thread(void *unused)
{
    (void)unused;
    thread_adopt();
}

/* Returns the record that the thunk is to write to. */
struct thread *call_before(const struct call *call)
{
    static struct thread spare; /* shared by threads that could not get their own; written, never read */
    int saved = errno;
    if (!this_thread && shim_in_own_process())
        shim_run(adopt_thread, NULL);
    if (call->slot->work >= WORK_SYNC_CONTEXT)
        work_before(call);
    else if (call->slot->watch_before)
        driver_before(call);
    errno = saved;
    return this_thread ? this_thread : &spare;
}

void call_after(struct call *call)
{
    const struct slot *slot = call->slot;
    uint32_t watched = __atomic_load_n(&slot->watch_after, __ATOMIC_RELAXED);
    int saved = errno;
    if (core_dumps_watched)
        core_dumps_after(call);
    if (watched & WATCH_WORK)
        work_after(call);
    if (watched & WATCH_ROLE)
        driver_after(call);
    if (call->result == 0 && watched & WATCH_RECOVERY)
        failures_note_success(call);
    else if (call->result != 0 && call->result != slot->provider->unloading_code && shim_in_own_process())
        failures_note(call);
    if (watched & WATCH_QUERY && call->result == 0)
        query_shorten(call->slot, true);
    errno = saved;
}
