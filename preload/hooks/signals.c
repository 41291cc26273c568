/* Everything here may run in a signal handler, on a small stack. */
#include "hooks/signals.h"

#include "cudatrace/format.h"
#include "facts/stack.h"
#include "hooks/crash.h"
#include "hooks/interposed.h"
#include "hooks/shim.h"
#include "hooks/tracing.h"
#include "trace/ring.h"
#include "trace/sys.h"
#include "trace/text.h"

#include <signal.h>

#define SA_RESTORER 0x04000000

/* The kernel's struct sigaction, which is not libc's. */
struct action {
    void *handler;
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

extern void signal_return(void) __attribute__((visibility("hidden")));

static const int crashes[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE, SIGABRT};

/* The default actions, with whatever flags and mask the program gave them, that our handler stands in for. */
static struct action hidden[SIGSEGV + 1];

static struct action exchange(int number, const struct action *action)
{
    struct action previous = {0};
    sys(rt_sigaction, number, action, &previous, sizeof previous.mask);
    return previous;
}

static void wait_for_recorder(void *unused)
{
    (void)unused;
}

/* Returning runs the faulting instruction again. Another thread then meets the handler that the guard stood in for. */
static void on_fault_while_recording(int number)
{
    if (!shim_inside() && shim_run_in_crash(wait_for_recorder, NULL))
        return;
    if (shim_inside())
        stack_abandon();
    exchange(number, &(struct action){SIG_DFL});
}

/* Walking a corrupt stack can fault again. That signal must not start at the top of an alternate stack, where the frame
 * of the first one lies. */
static void record_guarded(void *crash)
{
    static long crashed_pid;
    if (crashed_pid == sys(getpid))
        return;
    crashed_pid = sys(getpid);
    const struct action guard = {on_fault_while_recording, SA_NODEFER | SA_RESTORER, signal_return, 0};
    struct action segv = exchange(SIGSEGV, &guard), bus = exchange(SIGBUS, &guard);
    uint64_t faults = 1UL << (SIGSEGV - 1) | 1UL << (SIGBUS - 1);
    sys(rt_sigprocmask, SIG_UNBLOCK, &faults, NULL, sizeof faults);
    crash_record(crash);
    exchange(SIGSEGV, &segv);
    exchange(SIGBUS, &bus);
}

static void on_crash(int number, siginfo_t *info, void *context)
{
    if (shim_inside()) {
        uint64_t self = 1UL << (number - 1);
        sys(rt_sigprocmask, SIG_UNBLOCK, &self, NULL, sizeof self);
        if (info->si_code > 0)
            stack_abandon();
        sys(rt_sigprocmask, SIG_BLOCK, &self, NULL, sizeof self);
    } else if ((tracing_started() || (this_thread && this_thread->request.pending)) && shim_in_own_process()) {
        shim_run_in_crash(record_guarded, &(struct crash){info, context});
    }
    /* The signal is blocked until we return, so it arrives with the registers of the crash. raise would lose the fault
     * address, and merely returning would swallow a signal sent by kill. */
    exchange(number, &hidden[number]);
    long pid = sys(getpid), tid = sys(gettid);
    if (sys(rt_tgsigqueueinfo, pid, tid, number, info) < 0)
        sys(tgkill, pid, tid, number);
}

static bool is_crash(int number)
{
    for (size_t i = 0; i < COUNT(crashes); i++) {
        if (crashes[i] == number)
            return true;
    }
    return false;
}

static void cover_default(int number)
{
    struct action current = exchange(number, NULL);
    if (current.handler != SIG_DFL)
        return;
    hidden[number] = current;
    current = exchange(number, &(struct action){on_crash, SA_SIGINFO | SA_ONSTACK | SA_RESTORER, signal_return, 0});
    if (current.handler != SIG_DFL && current.handler != on_crash) /* another thread was quicker */
        exchange(number, &current);
}

void signals_install(void)
{
    for (size_t i = 0; i < COUNT(crashes); i++)
        cover_default(crashes[i]);
}

static void after_change(int number)
{
    if (is_crash(number) && shim_active() && shim_in_own_process())
        cover_default(number);
}

static int change_action(enum interposed function, int number, const struct sigaction *action, struct sigaction *old)
{
    int (*next)(int, const struct sigaction *, struct sigaction *) = next_definition(function);
    int result = next(number, action, old);
    if (result == 0 && old && old->sa_sigaction == on_crash) {
        old->sa_handler = SIG_DFL;
        old->sa_flags = (int)hidden[number].flags;
        old->sa_restorer = hidden[number].restorer;
        memcpy(&old->sa_mask, &hidden[number].mask, sizeof hidden->mask);
    }
    if (result == 0 && action)
        after_change(number);
    return result;
}

static sighandler_t change_handler(enum interposed function, int number, sighandler_t handler)
{
    sighandler_t (*next)(int, sighandler_t) = next_definition(function);
    sighandler_t old = next(number, handler);
    if (handler == SIG_DFL)
        after_change(number);
    return (void *)old == (void *)on_crash ? SIG_DFL : old;
}

#define ACTION_WRAPPER(name)                                                                                           \
    EXPORT int name(int number, const struct sigaction *action, struct sigaction *old)                                 \
    {                                                                                                                  \
        return change_action(NEXT_##name, number, action, old);                                                        \
    }

#define HANDLER_WRAPPER(name)                                                                                          \
    EXPORT sighandler_t name(int number, sighandler_t handler)                                                         \
    {                                                                                                                  \
        return change_handler(NEXT_##name, number, handler);                                                           \
    }

ACTION_WRAPPER(sigaction)
ACTION_WRAPPER(__sigaction)
HANDLER_WRAPPER(signal)
HANDLER_WRAPPER(bsd_signal)
HANDLER_WRAPPER(sysv_signal)
HANDLER_WRAPPER(__sysv_signal)
HANDLER_WRAPPER(sigset)
