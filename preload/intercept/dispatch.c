/* Where a thunk leaves its fast path. Runs on the program's stack, which may be small. */
#include "core/lock.h"
#include "core/observed.h"
#include "core/thread.h"
#include "intercept/provider.h"
#include "intercept/slot_thunks.h"
#include "observers/failures.h"
#include "observers/launches.h"
#include "observers/list.h"
#include "trace/memory.h"

#include <errno.h>

struct thread *call_before(struct call *call);
void call_after(struct call *call);

static void attach_thread(void *unused)
{
    (void)unused;
    thread_attach();
}

/* Returns the record that the thunk is to write to. */
struct thread *call_before(struct call *call)
{
    static struct thread spare; /* shared by threads that could not get their own; written, never read */
    int saved = errno;
    if (!this_thread && in_own_process())
        run_locked(attach_thread, NULL);
    call->thread = this_thread ? this_thread : &spare;
    for (uint64_t left = observed_slots[call->slot->observed].before; left; left &= left - 1)
        observer_rows[__builtin_ctzll(left)].observer->before(call);
    errno = saved;
    return call->thread;
}

/* The driver answers with the address of the very symbol that it exports for that version of the function. */
static void hand_out_thunk(const struct call *call)
{
    void **result = (void **)call_argument(call, "pfn");
    const struct slot *slot =
        memory_known((uintptr_t)result, sizeof *result) ? provider_slot(call->slot->provider, *result) : NULL;
    if (slot)
        *result = slot_thunk(slot);
}

static bool is_in_progress(const struct call *call)
{
    return call->result == NCCL_IN_PROGRESS && call->slot->provider->domain == DOMAIN_nccl;
}

/* An observer can turn a wait's success into the error that it should have been. */
static bool has_failed(const struct call *call)
{
    return call->result != 0 && !is_in_progress(call);
}

static void notify_observers(struct call *call)
{
    uint64_t left = observed_slots[call->slot->observed].after & ~__atomic_load_n(&observers_paused, __ATOMIC_RELAXED);
    for (; left; left &= left - 1) {
        const struct observer *observer = observer_rows[__builtin_ctzll(left)].observer;
        void (*hook)(struct call *) = call->result == 0      ? observer->succeeded
                                      : is_in_progress(call) ? observer->in_progress
                                                             : observer->failed;
        if (hook)
            hook(call);
    }
}

void call_after(struct call *call)
{
    const struct slot *slot = call->slot;
    uint32_t watched = __atomic_load_n(&slot->watch_after, __ATOMIC_RELAXED);
    int saved = errno;
    if (has_failed(call))
        NOTIFY_OBSERVERS(any_call_failed, call);
    if (watched & WATCH_LAUNCH && call->result == 0)
        launch_note(call);
    if (watched & WATCH_ENTRY_POINT && call->result == 0)
        hand_out_thunk(call);
    if (watched & WATCH_OBSERVERS)
        notify_observers(call);
    if (call->result == 0 && watched & WATCH_RECOVERY)
        failures_note_success(call);
    else if (has_failed(call) && call->result != slot->provider->unloading_code)
        failures_note(call);
    if (watched & WATCH_QUERY && call->result == 0)
        query_bypass(call->slot, true);
    errno = saved;
}
