/* A framework that stops at its own share of the GPU. */
#include "rules/memory.h"

#include <sys/param.h>

/* Libraries and code need room outside a pool, and a GPU that shares the host's memory has to leave the host some. */
#define ROOM_OUTSIDE_POOL (2 * GIB)
#define PERCENT_MAX 95
#define PERCENT_MAX_SHARED 80

static int64_t jax_limit(const struct shortage *shortage)
{
    return (int64_t)(jax_fraction(shortage->process) * (double)shortage->total);
}

/* Without a ledger, the driver may last have been asked before the pool was made. */
static int64_t room_of(const struct shortage *shortage)
{
    bool is_stale = shortage->refusal.by == JAX && shortage->free_is_estimated && !shortage->ledger;
    int64_t before = MAX(held_before(shortage->process, shortage->gpu), 0);
    return is_stale && shortage->free > shortage->total - jax_limit(shortage)
               ? MAX(shortage->total - jax_limit(shortage) - MIN(before, shortage->total), 0)
               : shortage->free;
}

/* The largest share of the GPU that an allocator which holds so much could have. */
static int percent_possible(const struct shortage *shortage, int64_t held)
{
    int64_t most = shares_host_memory(shortage->process, shortage->gpu) ? PERCENT_MAX_SHARED : PERCENT_MAX;
    int64_t outside = MIN(ROOM_OUTSIDE_POOL, shortage->total / 12);
    return (int)MIN(MAX(held + room_of(shortage) - outside, 0) * 100 / MAX(shortage->total, 1), most);
}

bool is_at_own_limit(const struct shortage *shortage)
{
    const struct refusal *refusal = &shortage->refusal;
    int64_t room = room_of(shortage), pool = held_by(shortage, refusal->by);
    bool would_fit = shortage->asked <= room;
    switch (refusal->by) {
    case PYTORCH:
    case CUPY:
        return refusal->limit >= 0 && refusal->reserved + shortage->asked > refusal->limit && would_fit;
    case ONNX_RUNTIME:
        return refusal->limit >= 0 && would_fit;
    case JAX: /* A pool that got less than its share was kept from it by other processes. */
        if (shortage->ledger && preallocates(shortage->process, JAX) && pool < jax_limit(shortage) / 20 * 19)
            return false;
        int percent = percent_possible(shortage, shortage->ledger ? pool : jax_limit(shortage));
        return percent > jax_fraction(shortage->process) * 100 + 2 &&
               MAX(shortage->asked, refusal->at_once) < shortage->total / 100 * percent;
    case TENSORFLOW:
        return (shortage->ledger || !shortage->free_is_estimated) && would_fit && room > shortage->total / 5;
    case VLLM:
        return !refusal->at_startup && shortage->ledger &&
               (shortage->asked ? shortage->asked < room - shortage->total / 10 : room > shortage->total / 4);
    default:
        return false;
    }
}

void fix_vllm(struct finding *finding, const struct shortage *shortage)
{
    const struct refusal *refusal = &shortage->refusal;
    if (refusal->at_startup && percent_possible(shortage, 0) >= 10)
        finding_fix(finding, "if the model fits in what is free, start vLLM with --gpu-memory-utilization 0.%02d",
                    percent_possible(shortage, 0));
    if (refusal->longest_fit > 0)
        finding_fix(finding, "start vLLM with --max-model-len %ld, which its KV cache can hold", refusal->longest_fit);
    if (!refusal->at_startup)
        finding_fix(finding,
                    "leave more for the KV cache: use a quantized or smaller model, a lower --max-num-seqs, or "
                    "more GPUs with --tensor-parallel-size");
}

static void fix_limit(struct finding *finding, const struct shortage *shortage)
{
    const struct process *process = shortage->process;
    enum allocator by = shortage->refusal.by;
    int percent = percent_possible(shortage, by == JAX && !shortage->ledger ? jax_limit(shortage)
                                             : by == VLLM                   ? shortage->own
                                                                            : held_by(shortage, by));
    const char *settings = current_variable(process, allocator_variable(process));
    if (by == JAX)
        fix_variable(finding_fix(finding, "give JAX more of the GPU"), process, jax_fraction_variable(process),
                     format("0.%02d", percent));
    else if (by == PYTORCH && contains(settings, "per_process_memory_fraction"))
        fix_variable(finding_fix(finding, "give PyTorch more of the GPU"), process, allocator_variable(process),
                     with_setting(settings, "per_process_memory_fraction", "1.0"));
    else if (by == PYTORCH)
        finding_fix(finding, "raise the fraction in the program's call of torch.cuda.set_per_process_memory_fraction, "
                             "or remove that call");
    else if (by == CUPY && current_variable(process, "CUPY_GPU_MEMORY_LIMIT"))
        fix_variable(finding_fix(finding, "lift CuPy's limit"), process, "CUPY_GPU_MEMORY_LIMIT", NULL);
    else if (by == CUPY)
        finding_fix(finding,
                    "raise the limit in the program's call of the memory pool's set_limit, or remove that call");
    else if (by == ONNX_RUNTIME)
        finding_fix(finding, "raise gpu_mem_limit in the options of CUDAExecutionProvider, or remove it");
    else if (by == TENSORFLOW)
        finding_fix(finding, "raise the program's memory_limit in tf.config.set_logical_device_configuration, or its "
                             "per_process_gpu_memory_fraction");
    else
        finding_fix(finding, "start vLLM with --gpu-memory-utilization 0.%02d", percent);
}

struct finding *blame_own_limit(struct inquiry *inquiry, const struct shortage *shortage)
{
    const struct refusal *refusal = &shortage->refusal;
    bool is_stated = refusal->limit >= 0, is_jax = refusal->by == JAX;
    bool is_seen = is_jax && (shortage->ledger || room_of(shortage) == shortage->free);
    struct finding *finding =
        offer(inquiry, is_stated || is_seen ? CERTAIN : LIKELY,
              "%s has reached its own memory limit, while the GPU still has room", framework_name(refusal->by));
    finding_evidence(
        finding, "the driver refused nothing%s",
        is_jax                        ? format(": JAX keeps to a pool of %.0f%% of the GPU, which is %s, %s",
                                               jax_fraction(shortage->process) * 100, byte_size(jax_limit(shortage)),
                        current_variable(shortage->process, jax_fraction_variable(shortage->process))
                                                   ? format("as %s says", jax_fraction_variable(shortage->process))
                                                   : "by default")
        : refusal->by == ONNX_RUNTIME ? format(": %s of the arena's limit were left", byte_size(refusal->limit))
        : is_stated ? format(": %s is limited to %s", framework_name(refusal->by), byte_size(refusal->limit))
        : refusal->cache_room >= 0 ? format(": vLLM's share leaves %s for the KV cache", byte_size(refusal->cache_room))
                                   : "");
    struct shortage *shown = memcpy(NEW(struct shortage), shortage, sizeof *shown);
    shown->free = room_of(shortage);
    if (is_jax && !shortage->ledger && !shortage->own_is_measured) {
        shown->parts.count = 0;
        shown->remainder = 0;
    }
    struct growth growth = growth_of(shortage);
    if (growth.is_certain) {
        add_growth_evidence(finding, growth);
        fix_growth(finding, shortage, growth);
    }
    show_account(finding, shown);
    fix_limit(finding, shortage);
    if (!growth.is_certain && refusal->by != VLLM)
        finding_fix(finding, "if earlier steps worked, look for results that each step keeps, since a higher limit "
                             "then only delays this");
    if (refusal->by == VLLM)
        fix_vllm(finding, shortage);
    else
        finding_fix(finding, "if the limit is there to leave room for others, " USE_LESS);
    return finding;
}
