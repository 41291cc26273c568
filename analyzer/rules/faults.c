/* Faults on the GPU itself. They surface at a later, innocent call, and every call after that fails too. */
#include "rules/rules.h"

#include "rules/host.h"
#include "rules/knowledge.h"

static void hardware_fault(struct inquiry *inquiry)
{
    if (!failed_as(inquiry,
                   "*_ECC_UNCORRECTABLE *ECCUncorrectable *_NVLINK_UNCORRECTABLE *NvlinkUncorrectable *_GPU_IS_LOST"))
        return;
    const struct gpu *gpu = gpu_in_use(inquiry->process, inquiry->failure);
    const char *meaning = inquiry->failure->code ? code_meaning(inquiry->failure->code) : NULL;
    struct finding *finding =
        finding_add(inquiry, "hardware-fault", CERTAIN, "%s", meaning ? meaning : "a GPU no longer answers");
    if (gpu && inquiry->process->contexts.count == 1)
        finding_evidence(finding, "it is %s on %s, with the UUID %s", gpu_text(inquiry->process, gpu),
                         inquiry->process->host, gpu->uuid ? gpu->uuid : "unknown");
    else
        finding_evidence(finding, "it is one of the GPUs of %s; the Xid lines in dmesg say which",
                         inquiry->process->host);
    finding_fix(finding, "tell the machine's owner, and run elsewhere meanwhile; reinstalling does not help");
}

/* Counts back through the recent calls to the last synchronisation that succeeded. */
static const char *launches_since_sync(const struct failure *failure)
{
    int64_t launches = 0;
    for (size_t i = failure->calls.count; i-- > 0;) {
        const struct recent_call *call = &failure->calls.items[i];
        if (!call->code && matches(call->api, "cuCtxSynchronize* cuStreamSynchronize*"))
            return format("%ld launch%s came after the last synchronisation that succeeded", launches,
                          launches == 1 ? "" : "es");
        launches += matches(call->api, "cuLaunch* cuGraphLaunch*") && !call->code ? call->times & 0xff : 0;
    }
    return format("the thread's last calls hold %ld launch%s, and no synchronisation that succeeded", launches,
                  launches == 1 ? "" : "es");
}

static void kernel_fault(struct inquiry *inquiry)
{
    const struct failure *failure = inquiry->failure;
    if (!failure || !is_sticky(failure->code) || failure_explained(inquiry))
        return;
    const char *meaning = code_meaning(failure->code);
    struct finding *finding =
        finding_add(inquiry, "kernel-fault", CERTAIN, "%s", meaning ? meaning : "a kernel faulted");
    bool is_blocking =
        equal(current_variable(inquiry->process, "CUDA_LAUNCH_BLOCKING"), "1") && matches(failure->api, "*Launch*");
    const char *kernel = launched_kernel(&failure->stack);
    if (is_blocking) {
        finding_evidence(finding, "launches were blocking, so this is the line that launched %s",
                         kernel ? format("%.200s", kernel) : "the kernel");
        finding_fix(finding, "check the indices, sizes and pointers that this line passes");
        return;
    }
    finding_evidence(finding, "this line only noticed the fault: kernels run later than the calls that launch them");
    finding_evidence(finding, "%s", launches_since_sync(failure));
    if (failure->code == 710)
        finding_evidence(finding, "the assertion's own message is on standard error; in PyTorch it is most often an "
                                  "index or label out of range");
    finding_fix(finding,
                "run again with CUDA_LAUNCH_BLOCKING=1, and cudatrace names the line that launched the kernel");
    finding_fix(finding, "run it under compute-sanitizer, which names the thread and the address");
}

void explain_faults(struct inquiry *inquiry)
{
    hardware_fault(inquiry);
    kernel_fault(inquiry);
}
