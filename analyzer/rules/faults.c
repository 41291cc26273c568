/* Faults on the GPU itself. They surface at a later, innocent call, and every call after that fails too. */
#include "rules/rules.h"

#include <string.h>

#include "model/kernels.h"
#include "rules/addresses.h"
#include "rules/assertions.h"
#include "rules/xids.h"

#define ASSERT 710
#define MISALIGNED 716
#define LAUNCH_FAILED 719 /* what an assertion becomes where the user has the driver dump a core */

/* Counts back through the recent calls to the last synchronisation that succeeded. */
static const char *launches_since_sync(const struct failure *failure)
{
    int64_t launches = 0;
    for (size_t i = failure->calls.count; i-- > 0;) {
        const struct recent_call *call = &failure->calls.items[i];
        if (call->code || starts_with(call->api, "cuda") || starts_with(call->api, "__cuda"))
            continue; /* a shared runtime's call is there twice, with the driver's inside it */
        if (call_is(call->api, CALL_SYNCHRONIZE) && !call_is(call->api, CALL_WAIT_EVENT))
            return format("%ld launch%s came after the last synchronisation that succeeded", launches,
                          launches == 1 ? "" : "es");
        launches += call_is(call->api, CALL_LAUNCH) ? call->times & 0xff : 0;
    }
    return format("the thread's last calls hold %ld launch%s, and no synchronisation that succeeded", launches,
                  launches == 1 ? "" : "es");
}

static bool could_be(const struct suspect *suspect, const struct gpu_core *core)
{
    bool same_size = memcmp(suspect->grid, core->grid, sizeof core->grid) == 0 &&
                     memcmp(suspect->block, core->block, sizeof core->block) == 0;
    return !suspect->is_graph && (!suspect->kernel || equal(suspect->kernel, core->kernel)) &&
           (same_size || !core->threads);
}

/* The core names the kernel, and the launches of that kernel name the line. */
static suspects name_lines(struct finding *finding, const struct process *process)
{
    const char *kernel = brief_kernel_text(process->core->kernel);
    suspects launches = {0};
    each (suspect, process->suspects) {
        if (could_be(suspect, process->core))
            *list_add(&launches) = suspect;
    }
    if (launches.count) {
        blame_launches(finding, process, launches, kernel);
    } else {
        finding->location = format("the kernel is %s", kernel);
        finding_evidence(finding, "its launch was not seen%s",
                         launched_graph(process) ? "; it may be a node of a graph that was not made by capture" : "");
    }
    return launches;
}

static void describe_core(struct finding *finding, const struct gpu_core *core)
{
    const char *deed = core_deed(core) ? core_deed(core) : format("raised exception %d", core->exception);
    if (kernel_source_text(core))
        finding_evidence(finding, "inside the kernel, it is at %s", kernel_source_text(core));
    if (core->threads == 1)
        finding_evidence(finding, "thread %s of block %s %s", triple_text(core->first_thread),
                         triple_text(core->block_index), deed);
    else if (core->threads)
        finding_evidence(finding, "in block %s, at least one of threads %s to %s %s", triple_text(core->block_index),
                         triple_text(core->first_thread), triple_text(core->last_thread), deed);
    else
        finding_evidence(finding, "a thread %s%s, and had ended before the GPU noticed, so which one is not known",
                         deed, core->function ? format(" in %s", brief_kernel_text(core->function)) : "");
    if (overflowed_stack(core) && core->call_depth)
        finding_evidence(finding, "the stack ran out %d call%s deep", core->call_depth,
                         core->call_depth == 1 ? "" : "s");
    if (core->detail)
        finding_evidence(finding, "the driver adds: %.300s", core->detail);
}

static void explain_no_core(struct finding *finding, const struct gpu_core *core)
{
    finding_evidence(
        finding, "%s",
        core->read ? "the GPU's core dump does not name the kernel"
        : equal(core->dumps, "unsupported")
            ? "this driver or GPU does not support core dumps, which would name the kernel"
        : equal(core->dumps, "own")
            ? "your own core dump settings were left alone, and no core that is surely this process's was found"
            : "the driver dumped no core that could be read: this set-up may not support them, or the disk is full");
}

static void fix_by_narrowing(struct finding *finding, const struct process *process, bool has_assertion)
{
    if (!process->core)
        finding_fix(finding, "run again with cudatrace run --kernel-faults, which names the kernel, the line that "
                             "launched it and the line inside it");
    finding_fix(finding,
                "run again with CUDA_LAUNCH_BLOCKING=1, and cudatrace names the line that launched the kernel");
    if (!has_assertion)
        finding_fix(finding, "run it under compute-sanitizer, which names the thread and the address");
}

/* For a kernel that is known, and has failed no assertion that was printed. */
static void fix_kernel(struct finding *finding, const struct gpu_core *core, int code, bool has_line)
{
    const char *fix = core ? core_fix(core) : code == MISALIGNED ? ALIGNMENT_FIX : NULL;
    const char *launch = has_line ? "this line" : "its launch";
    if (fix)
        finding_fix(finding, "%s", fix);
    else if (core && core->source.count)
        finding_fix(finding, "check the index at %s against the sizes and pointers that the launch passes",
                    python_place(users_source_line(core)));
    else
        finding_fix(finding, "check the indices, sizes and pointers that %s passes", launch);
    if (!core && code != ASSERT)
        finding_fix(finding,
                    "run again with cudatrace run --kernel-faults, which names the thread, and the line inside "
                    "a kernel that is Triton's or was built with -lineinfo");
}

/* The failed launch itself, as a suspect. */
static suspects blame_blocking_launch(struct finding *finding, const struct failure *failure)
{
    const char *kernel = failure->kernel ? brief_kernel_text(failure->kernel) : launched_kernel(&failure->stack);
    finding_evidence(finding, "launches were blocking, so this is the line that launched %s",
                     kernel ? format("%.200s", kernel) : "the kernel");
    suspects launches = {0};
    struct suspect *launch = NEW(struct suspect);
    *launch = (struct suspect){.kernel = failure->kernel, .site = failure->stack};
    *list_add(&launches) = launch;
    return launches;
}

/* A context can be lost for other reasons too, unless a core says otherwise. */
static bool blames_kernel(const struct failure *failure, const struct gpu_core *core)
{
    return code_is(failure->code, core && core->exception ? CODE_STICKY : CODE_KERNEL_FAULT);
}

static bool was_noticed(const struct inquiry *inquiry)
{
    each (kept, inquiry->failures) {
        if (blames_kernel(kept->failure, inquiry->process->core))
            return true;
    }
    return false;
}

/* Only a process that has launched a kernel can fail one. Any other passes on what it was told. */
static bool asserted_unnoticed(const struct process *process)
{
    each (failure, process->failures) {
        if (code_is(failure->code, CODE_STICKY))
            return false;
    }
    return process->assertion.text && !process->assertion.is_relayed && process->last_launch;
}

static suspects narrow_down(const struct process *process, const struct assertion *assertion)
{
    suspects all = all_suspects(process);
    bool is_alone = all.count == 1 && process->has_suspects && !has_lost_launches(process) && all.items[0]->kernel &&
                    stack_location(&all.items[0]->site);
    return assertion ? asserting_launches(assertion, all) : is_alone && !process->core ? all : (suspects){0};
}

static void leave_open(struct finding *finding, const struct process *process, const struct failure *failure)
{
    if (failure)
        finding_evidence(finding,
                         "this line only noticed the fault: kernels run later than the calls that launch them");
    if (process->core)
        explain_no_core(finding, process->core);
    if (process->has_suspects)
        list_suspects(finding, process);
    else if (failure)
        finding_evidence(finding, "%s", launches_since_sync(failure));
}

static void explain_fault(struct finding *finding, const struct process *process, const struct failure *failure,
                          const struct assertion *assertion)
{
    const struct gpu_core *core = process->core;
    const char *noticed = failure ? finding->location : NULL;
    bool is_blocking = failure && equal(current_variable(process, "CUDA_LAUNCH_BLOCKING"), "1") &&
                       call_is(failure->api, CALL_KERNEL_LAUNCH);
    bool is_named = is_blocking || (core && core->kernel);
    suspects launches = is_blocking ? blame_blocking_launch(finding, failure)
                        : is_named  ? name_lines(finding, process)
                                    : narrow_down(process, assertion);
    if (!is_named && launches.count) {
        if (!assertion)
            finding_evidence(finding, "it is the only launch since the last synchronisation that succeeded");
        blame_launches(finding, process, launches, NULL);
        is_named = true;
    }

    if (assertion) {
        size_t place = finding->evidence.count;
        explain_assertion(finding, assertion, launches);
        list_move_to_front(&finding->evidence, place);
    } else if (is_named) {
        fix_kernel(finding, core, failure ? failure->code : 0, is_blocking || finding->launch);
    }
    if (!is_named)
        leave_open(finding, process, failure);
    if (!is_blocking && noticed && is_named)
        finding_evidence(finding, "the error came later, at a call that only noticed the fault: %s", noticed);
    else if (!failure)
        finding_evidence(finding, "no call had reported the fault when %s",
                         process->end.how == END_EXIT ? "the program ended" : "the trace ended");

    if (!is_named && failure && failure->code == MISALIGNED)
        finding_fix(finding, ALIGNMENT_FIX);
    if (!is_named)
        fix_by_narrowing(finding, process, assertion);
    else if (!is_blocking && !finding->launch && launches.count && !stack_location(&launches.items[0]->site))
        finding_fix(finding, "run again under cudatrace run, or with CUDATRACE_LAUNCH_SITES=1, to see the line");
    else if (!is_blocking && !finding->launch && launches.count)
        finding_fix(finding, "run again with CUDA_LAUNCH_BLOCKING=1, which decides between those lines");
}

void rule_kernel_fault(struct inquiry *inquiry)
{
    const struct process *process = inquiry->process;
    const struct gpu_core *core = process->core;
    const struct failure *failure = inquiry->failure && blames_kernel(inquiry->failure, core) ? inquiry->failure : NULL;
    bool has_exception = core && core->exception;
    if (inquiry->failure ? !failure : has_exception ? was_noticed(inquiry) : !asserted_unnoticed(process))
        return;

    bool asserted = has_exception ? core->exception == EXCEPTION_ASSERT
                                  : !failure || failure->code == ASSERT || failure->code == LAUNCH_FAILED;
    const struct assertion *assertion = asserted ? printed_assertion(process) : NULL;
    bool core_says_more = has_exception && core_deed(core) && (!failure || overflowed_stack(core));
    const char *meaning = core_says_more ? format("a kernel %s", core_deed(core))
                          : failure      ? code_meaning(failure->code)
                                         : NULL;
    struct finding *finding = offer(inquiry, CERTAIN, "%s", meaning ? meaning : "a kernel faulted");
    if (!failure)
        about_event(finding, has_exception ? core->order : process->assertion.order, NULL);
    if (has_exception)
        describe_core(finding, core);
    explain_fault(finding, process, failure, assertion);
    if (!add_xid_evidence(finding, process, failure) && !assertion)
        add_recent_free_evidence(finding, process);
    if (!assertion && failure && failure->code == ASSERT && !(core && core->read))
        finding_evidence(finding, "the assertion's own message is on standard error; in PyTorch it is most often an "
                                  "index or label out of range");
    if (core && core->file)
        finding_evidence(finding, "the core is kept, for cuda-gdb: %s", core->file);
}
