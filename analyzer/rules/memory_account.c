/* Where the GPU's memory is, in words. */
#include "rules/memory.h"

#include <sys/param.h>

#define PARTS_SHOWN 4 /* of each kind */
#define LINES_SHOWN 3

static void row(struct finding *finding, int64_t bytes, const char *what)
{
    finding_evidence(finding, "  %10s  %s", byte_size(bytes), what);
}

static const char *library_text(const struct shortage *shortage, const struct memory_part *part)
{
    const struct refusal *refusal = &shortage->refusal;
    const char *text = format("this process: %s", part->name);
    if (part->allocator != PYTORCH || refusal->unused <= 0)
        return text;
    text = format("%s, of which %s hold no tensor", text, byte_size(refusal->unused));
    return refusal->in_private_pools > 0
               ? format("%s and %s are set aside for CUDA graphs", text, byte_size(refusal->in_private_pools))
               : text;
}

static const char *remainder_text(const struct shortage *shortage)
{
    strings holders = {0};
    bool has_unmeasured = false;
    each (part, shortage->parts)
        has_unmeasured |= part->kind == PART_RUN_PROCESS && !part->is_from_nvml;
    if (!shortage->own_is_measured && shortage->process->contexts.count)
        *list_add(&holders) = !shortage->ledger || shortage->ledger->untracked ? "the rest of this process"
                              : shortage->ledger->managed ? "this process's context, code and managed memory"
                                                          : "this process's context and code";
    if (has_unmeasured)
        *list_add(&holders) = "the contexts of the run's other processes";
    *list_add(&holders) = shares_host_memory(shortage->process, shortage->gpu) ? "the host's programs and file cache"
                          : shortage->own_is_measured                          ? "processes that are not listed here"
                                                                               : "any unlisted process";
    return format("the remainder: %s", join(holders, ", plus "));
}

static const char *part_text(const struct shortage *shortage, const struct memory_part *part)
{
    switch (part->kind) {
    case PART_LIBRARY:
        return library_text(shortage, part);
    case PART_CONTEXT:
        return format("this process: its %s (the rest of NVML's figure for it)", part->name);
    case PART_RUN_PROCESS:
        return format("%s, of this run%s", part->name, part->is_from_nvml ? "" : ", without its context");
    case PART_STRANGER:
        return format("%s%s%s", part->name, part->user ? ", not of this run" : "",
                      part->user && part->user->started_after ? ", started after this one" : "");
    default:
        return remainder_text(shortage);
    }
}

static void show_parts(struct finding *finding, const struct shortage *shortage)
{
    static const char *const others[] = {"more libraries of this process", "", "more processes of this run",
                                         "more processes", ""};
    for (enum part_kind kind = PART_LIBRARY; kind <= PART_REMAINDER; kind++) {
        size_t shown = 0, folded = 0;
        int64_t folded_bytes = 0;
        each (part, shortage->parts) {
            if (part->kind != kind || part->bytes <= 0 ||
                (kind == PART_REMAINDER && part->bytes < shortage->total / 500))
                continue;
            if (shown++ < PARTS_SHOWN) {
                row(finding, part->bytes, part_text(shortage, part));
            } else {
                folded++;
                folded_bytes += part->bytes;
            }
        }
        if (folded)
            row(finding, folded_bytes, format("%zu %s", folded, others[kind]));
    }
    if (shortage->free >= 0 && -shortage->remainder > shortage->total / 100)
        finding_evidence(finding, "these add up to %s more than was in use, since they are not all of the same moment",
                         byte_size(-shortage->remainder));
}

static void show_lines(struct finding *finding, const struct shortage *shortage)
{
    memory_lines lines = shortage->ledger ? lines_of(shortage->ledger) : (memory_lines){0};
    int64_t shown = 0;
    for (size_t i = 0; i < lines.count && i < LINES_SHOWN && lines.items[i].bytes > shortage->total / 50; i++) {
        const struct memory_line *line = &lines.items[i];
        shown += line->bytes;
        if (!i)
            finding_evidence(finding, "this process took most at:");
        row(finding, line->bytes,
            format("%s, in %ld allocation%s by %s", line->location, line->count, line->count == 1 ? "" : "s",
                   line->holder));
    }
    if (shown && shortage->ledger->total - shown > shortage->total / 20)
        row(finding, shortage->ledger->total - shown, SMALLER_SHARES);
}

void show_account(struct finding *finding, const struct shortage *shortage)
{
    const struct process *process = shortage->process;
    int64_t before = held_before(process, shortage->gpu);
    bool has_parts = false, names_others = false;
    each (part, shortage->parts) {
        has_parts |= part->kind != PART_REMAINDER && part->bytes > 0;
        names_others |= (part->kind == PART_STRANGER || part->kind == PART_RUN_PROCESS) && part->bytes > before / 4;
    }
    bool is_shared = shares_host_memory(process, shortage->gpu), is_beyond = shortage->asked > shortage->total;
    finding->shortage = shortage;
    if (shortage->asked)
        finding_evidence(finding, "the program asked for %s", byte_size(shortage->asked));
    if (shortage->refusal.at_once > shortage->asked)
        finding_evidence(finding, "that computation needs %s at once, with its inputs and outputs",
                         byte_size(shortage->refusal.at_once));
    finding_evidence(finding, "%s %s %s%s%s%s", gpu_text(process, shortage->gpu),
                     is_shared ? "shares the host's" : "has", byte_size(shortage->total),
                     shortage->free < 0            ? ""
                     : shortage->free_is_estimated ? ", of which about "
                                                   : ", of which ",
                     shortage->free < 0 ? "" : format("%s were free", byte_size(shortage->free)),
                     has_parts && !is_beyond ? "; in use:" : "");
    if (is_beyond)
        return;
    if (has_parts)
        show_parts(finding, shortage);
    if (shortage->failure && matches(shortage->failure->api, "*Alloc*Async* *Malloc*Async*") &&
        unused_in_pools(shortage) > shortage->total / 20)
        finding_evidence(finding, "a pool grows until the GPU is full before it refuses, so its unused part may have "
                                  "been free before this request");
    if (shortage->free < 0 && shortage->failure)
        finding_evidence(finding, "free memory could not be asked at that moment; %s during the run would confirm it",
                         is_shared ? "free -h" : "nvidia-smi");
    if (before > 2 * CONTEXT_BYTES && before > shortage->total / 10 && !names_others)
        finding_evidence(finding, "%s already held about %s when this one began",
                         is_shared ? "the host's other programs and its file cache" : "other processes",
                         byte_size(shortage->own_is_measured && shortage->remainder > before - CONTEXT_BYTES
                                       ? MIN(before, shortage->remainder)
                                       : before));
    if (!has_parts && before >= 0 && shortage->free >= 0 && shortage->remainder - before > CONTEXT_BYTES)
        finding_evidence(finding, "about %s more was taken since, by this process unless the others grew",
                         byte_size(shortage->remainder - before));
    if (shortage->ledger && shortage->ledger->managed > shortage->total / 50)
        finding_evidence(finding, "this process also has %s of managed memory, of which any part may be on the GPU",
                         byte_size(shortage->ledger->managed));
    show_lines(finding, shortage);
}
