#include "model/shortage.h"

#include "model/describe.h"

#include <stdlib.h>
#include <sys/param.h>

#define NEIGHBOURS_MAX 1024
#define PAGE_BYTES (2 * MIB)

const struct ledger *ledger_before(const struct process *process, int device, size_t order)
{
    const struct ledger *last = NULL;
    each (ledger, process->ledgers)
        last = (*ledger)->device == device && (*ledger)->order < order ? *ledger : last;
    return last;
}

const struct ledger *telling_ledger(const struct process *process, int device, const struct shortage *shortage)
{
    if (shortage && shortage->ledger && shortage->ledger->device == device && shortage->ledger->history.count)
        return shortage->ledger;
    const struct ledger *last = NULL;
    each (ledger, process->ledgers) {
        if ((*ledger)->device == device && ((*ledger)->history.count || !last || !last->history.count))
            last = *ledger;
    }
    return last;
}

static int largest_line_first(const void *left, const void *right)
{
    const struct memory_line *a = left, *b = right;
    return (a->bytes < b->bytes) - (a->bytes > b->bytes) ?: strcmp(a->location, b->location);
}

memory_lines lines_of(const struct ledger *ledger)
{
    memory_lines lines = {0};
    each (site, ledger->sites) {
        struct memory_line own = {stack_location(&site->stack), holder_name(site->module)}, *line = NULL;
        each (known, lines)
            line = equal(known->location, own.location) && equal(known->holder, own.holder) ? known : line;
        if (!line && own.location)
            *(line = list_add(&lines)) = own;
        if (line) {
            line->bytes += site->bytes;
            line->count += site->count;
        }
    }
    if (lines.count)
        qsort(lines.items, lines.count, sizeof *lines.items, largest_line_first);
    return lines;
}

/* Older traces lack the attribute. */
bool shares_host_memory(const struct process *process, const struct gpu *gpu)
{
    return gpu->is_integrated || matches(gpu->name, "*GB10") ||
           (process->machine && process->machine->tegra && process->gpus.count == 1);
}

static int device_of(const struct shortage *shortage)
{
    return (int)(shortage->gpu - shortage->process->gpus.items);
}

/* The last one that was written at that failure or a retry of it, or else at the exception. */
static const struct ledger *ledger_of(const struct shortage *shortage)
{
    const struct process *process = shortage->process;
    const struct failure *failure = shortage->failure;
    const struct ledger *chosen = ledger_before(process, device_of(shortage), shortage->order);
    each (entry, process->ledgers) {
        const struct ledger *ledger = *entry;
        bool is_retry = failure && ledger->at == LEDGER_AT_FAILURE && ledger->order < failure->last_order;
        bool goes_with_message = ledger->at == LEDGER_AT_EXCEPTION && (!failure || shortage->refusal.free >= 0) &&
                                 ledger->order > process->last_launch;
        if (ledger->device == device_of(shortage) && (is_retry || goes_with_message) &&
            (!chosen || ledger->order > chosen->order))
            chosen = ledger;
    }
    return chosen;
}

static const struct gpu_census *census_of(const struct shortage *shortage)
{
    const struct gpu_census *last = NEW(struct gpu_census);
    each (census, shortage->process->censuses)
        last = equal((*census)->gpu, shortage->gpu->uuid) ? *census : last;
    return last;
}

int64_t unused_in_pools(const struct shortage *shortage)
{
    int64_t reserved = 0;
    each (ledger, shortage->process->ledgers) {
        if ((*ledger)->device == device_of(shortage) && (*ledger)->at == LEDGER_AT_FAILURE && shortage->failure &&
            (*ledger)->order <= shortage->ledger->order)
            reserved = (*ledger)->pool_reserved;
    }
    return MAX(reserved - shortage->ledger->pooled, 0);
}

static struct memory_part *library_part(struct shortage *shortage, const char *name, enum allocator allocator)
{
    each (part, shortage->parts) {
        if (equal(part->name, name))
            return part;
    }
    struct memory_part *part = list_add(&shortage->parts);
    *part = (struct memory_part){PART_LIBRARY, name, .allocator = allocator};
    return part;
}

static void add_libraries(struct shortage *shortage)
{
    const struct refusal *refusal = &shortage->refusal;
    const struct ledger *ledger = shortage->ledger ? shortage->ledger : NEW(struct ledger);
    int64_t named = 0;
    each (library, ledger->libraries) {
        int64_t bytes = MIN(library->bytes, ledger->total - named);
        named += bytes;
        if (bytes)
            library_part(shortage, holder_name(library->module), allocator_of(library->module))->bytes += bytes;
    }
    if (ledger->total > named)
        library_part(shortage, holder_name(NULL), OTHER_ALLOCATOR)->bytes += ledger->total - named;
    if (shortage->ledger && unused_in_pools(shortage))
        library_part(shortage, "graphs, and what is unused in the driver's pools", OTHER_ALLOCATOR)->bytes =
            unused_in_pools(shortage);
    /* PyTorch's figures are from after it has given back the pieces of an expandable segment that it could not finish.
     */
    bool is_better = !shortage->ledger || ledger->at == LEDGER_AT_GROWTH ||
                     (refusal->free >= 0 && ledger->at != LEDGER_AT_EXCEPTION);
    if (refusal->reserved >= 0 && is_better)
        library_part(shortage, holder_name(refusal->by == PYTORCH ? "libc10_cuda.so" : "/cupy/"), refusal->by)->bytes =
            MIN(refusal->reserved, shortage->total);
    each (part, shortage->parts)
        shortage->own += part->bytes;
}

/* In a container, PyTorch lists itself under its PID on the host: it is the nearest above what it has allocated. */
static const struct listed_process *listed_as_itself(const struct shortage *shortage)
{
    const struct listed_process *nearest = NULL;
    each (listed, shortage->refusal.listed) {
        if (listed->bytes >= shortage->own && (!nearest || listed->bytes < nearest->bytes))
            nearest = listed;
    }
    return shortage->refusal.in_process < 0 ? nearest : NULL;
}

static void add_context(struct shortage *shortage, const struct gpu_census *census, const struct listed_process *itself)
{
    int64_t whole = itself ? itself->bytes : shortage->refusal.in_process;
    each (user, census->users)
        whole = whole < 0 && user->is_own ? user->bytes : whole;
    /* A sample from before the process grew says nothing of its context. */
    shortage->own_is_measured = whole > 0 && whole >= shortage->own;
    if (!shortage->own_is_measured)
        return;
    *list_add(&shortage->parts) =
        (struct memory_part){PART_CONTEXT, shortage->ledger ? "context and code" : "context, code and other libraries",
                             whole - shortage->own, .is_from_nvml = true};
    shortage->own = whole;
}

/* The ordinal under which another process had a context on this GPU at that moment, or -1. */
static int device_in(const struct process *other, const struct shortage *shortage, int64_t now)
{
    if (other == shortage->process || !equal(other->host, shortage->process->host) || other->start_ns / 1000 > now ||
        (other->end.how != END_UNSEEN && wall_clock_us(other, other->end.order) < now))
        return -1;
    each (context, other->contexts) {
        if ((size_t)context->device < other->gpus.count &&
            equal(other->gpus.items[context->device].uuid, shortage->gpu->uuid) &&
            (other->contexts.count > 1 || wall_clock_us(other, other->last_context) <= now))
            return context->device;
    }
    return -1;
}

static struct memory_part *part_of_pid(struct shortage *shortage, int64_t pid)
{
    each (part, shortage->parts) {
        if (part->pid == pid && part->kind >= PART_RUN_PROCESS && !part->process)
            return part;
    }
    return NULL;
}

static void add_listed(struct shortage *shortage, const struct gpu_census *census, const struct listed_process *itself)
{
    each (user, census->users) {
        if (!user->is_own && user->bytes)
            *list_add(&shortage->parts) = (struct memory_part){
                user->in_run ? PART_RUN_PROCESS : PART_STRANGER,
                user->name ? format("%s (pid %ld)", user->name, user->pid) : format("process %ld", user->pid),
                user->bytes,
                user->pid,
                .is_from_nvml = true,
                .user = user};
    }
    each (listed, shortage->refusal.listed) {
        struct memory_part *known = part_of_pid(shortage, listed->pid);
        if (known)
            known->bytes = listed->bytes;
        else if (listed != itself && (itself || shortage->refusal.in_process >= 0) && !(itself && census->users.count))
            *list_add(&shortage->parts) = (struct memory_part){PART_STRANGER, format("process %ld", listed->pid),
                                                               listed->bytes, listed->pid, .is_from_nvml = true};
    }
}

/* Under another namespace's PIDs, only its size tells which entry is a process of the run. */
static struct memory_part *part_of_size(struct shortage *shortage, int64_t bytes)
{
    each (part, shortage->parts) {
        if (part->kind == PART_STRANGER && !part->user && part->bytes >= bytes - bytes / 8 &&
            part->bytes <= bytes + bytes / 8 + 2 * CONTEXT_BYTES)
            return part;
    }
    return NULL;
}

static void add_run(struct shortage *shortage, const struct run *run, bool has_host_pids)
{
    int64_t now = wall_clock_us(shortage->process, shortage->order);
    bool all_are_listed = shortage->parts.count && shortage->parts.items[shortage->parts.count - 1].is_from_nvml;
    each (entry, run->processes) {
        const struct process *other = *entry;
        int device = shortage->parts.count < NEIGHBOURS_MAX ? device_in(other, shortage, now) : -1;
        if (device < 0)
            continue;
        const struct ledger *ledger = NULL;
        each (known, other->ledgers)
            ledger = (*known)->device == device && wall_clock_us(other, (*known)->order) <= now ? *known : ledger;
        int64_t bytes = ledger ? ledger->total + MAX(ledger->pool_reserved - ledger->pooled, 0) : 0;
        struct memory_part *part = part_of_pid(shortage, other->pid);
        part = part || !has_host_pids ? part : part_of_size(shortage, bytes);
        /* One without an end may have been killed long before. */
        if (!part && all_are_listed && other->end.how == END_UNSEEN)
            continue;
        if (!part)
            *(part = list_add(&shortage->parts)) = (struct memory_part){.bytes = bytes, .pid = other->pid};
        part->kind = PART_RUN_PROCESS;
        part->name = process_text(other);
        part->process = other;
        part->ledger = ledger;
    }
}

static void find_free(struct shortage *shortage, const struct gpu_census *census)
{
    const struct process *process = shortage->process;
    const struct memory_query *query = process->last_memory_query;
    int64_t before = held_before(process, shortage->gpu), taken = shortage->own;
    if (shortage->refusal.free >= 0) {
        shortage->free = shortage->refusal.free;
    } else if (shortage->failure && shortage->failure->memory.total) {
        const struct ledger *first = ledger_before(process, device_of(shortage), shortage->order);
        int64_t given_back = first ? first->total - shortage->ledger->total : 0;
        shortage->free = MAX(MIN(shortage->failure->memory.free, shortage->total) + given_back, 0);
    } else if (census->total && (shortage->own_is_measured || !shortage->own)) {
        shortage->free = MAX(census->total - census->reserved - census->used, 0);
    } else if (!shortage->failure && before >= 0) {
        each (part, shortage->parts)
            taken += part->kind == PART_RUN_PROCESS && part->process && part->process->start_ns > process->start_ns
                         ? part->bytes
                         : 0;
        shortage->free = MAX(shortage->total - before - taken, 0);
        if (query && process->contexts.count == 1 && (query->free < shortage->free || !taken))
            shortage->free = query->free;
        shortage->free_is_estimated = !query || process->last_launch > query->order || shortage->free != query->free;
    }
    shortage->free = MIN(shortage->free, shortage->total);
}

/* The driver rounds an allocation of over 1 MiB up to whole pages, which frameworks do themselves. */
static int64_t rounding_at_most(const struct ledger *ledger)
{
    int64_t bytes = 0;
    each (library, ledger->libraries) {
        if (library->bytes % PAGE_BYTES)
            bytes += MIN(MIN(library->count, library->bytes / PAGE_BYTES + 1) * PAGE_BYTES, library->bytes);
    }
    return MIN(bytes, ledger->plain);
}

/* The remainder is other processes' only as far as it exceeds what this one and the run may hold unseen. */
static void share_out_remainder(struct shortage *shortage)
{
    const struct process *process = shortage->process;
    const struct ledger *ledger = shortage->ledger;
    int64_t rest = shortage->total - MAX(shortage->free, 0) - shortage->own, contexts = 0, doubt = 0;
    each (part, shortage->parts) {
        *(part->kind == PART_STRANGER ? &shortage->strangers : &shortage->in_run) +=
            part->kind >= PART_RUN_PROCESS ? part->bytes : 0;
        if (part->kind == PART_RUN_PROCESS && !part->is_from_nvml) {
            contexts += CONTEXT_BYTES;
            doubt += part->bytes / 8;
        }
    }
    shortage->remainder = rest -= shortage->in_run + shortage->strangers;
    if (shortage->free >= 0)
        *list_add(&shortage->parts) = (struct memory_part){PART_REMAINDER, "the remainder", rest};
    if (!shortage->own_is_measured && process->contexts.count) {
        bool is_complete = ledger && ledger->at != LEDGER_AT_GROWTH && !ledger->untracked && !ledger->managed;
        if (!is_complete || shortage->free < 0)
            rest = MIN(rest, held_before(process, shortage->gpu) - shortage->in_run - shortage->strangers);
        else
            rest -= MIN(rounding_at_most(ledger), MAX(rest - held_before(process, shortage->gpu), 0));
        rest = MAX(rest, 0) - CONTEXT_BYTES;
    }
    shortage->in_run += MAX(MIN(rest, contexts), 0);
    shortage->strangers += MAX(rest - contexts - doubt, 0);
}

static int by_kind_and_size(const void *left, const void *right)
{
    const struct memory_part *a = left, *b = right;
    return (int)a->kind - (int)b->kind ?: (a->bytes < b->bytes) - (a->bytes > b->bytes) ?: strcmp(a->name, b->name);
}

struct shortage *shortage_at(const struct run *run, const struct process *process, const struct gpu *gpu,
                             const struct failure *failure, size_t order)
{
    struct shortage *shortage = NEW(struct shortage);
    struct refusal refusal = refusal_after(process, failure ? failure->order : MIN(process->last_launch, order - 1));
    if (!(failure && failure->memory.total) && (uint64_t)refusal.device < process->gpus.count)
        gpu = &process->gpus.items[refusal.device];
    const struct argument *size = failure ? failure_argument(failure, "bytesize size") : NULL;
    *shortage = (struct shortage){process, gpu, failure, failure ? failure->order : order, refusal, .free = -1};
    shortage->asked = refusal.asked > 0 ? refusal.asked : size ? MAX(size->numbers[0], 0) : 0;
    shortage->total = MIN(gpu->memory, LEDGER_BYTES_MAX);
    shortage->ledger = ledger_of(shortage);

    const struct gpu_census *census = census_of(shortage);
    add_libraries(shortage);
    const struct listed_process *itself = listed_as_itself(shortage);
    add_context(shortage, census, itself);
    add_listed(shortage, census, itself);
    add_run(shortage, run, itself != NULL);
    find_free(shortage, census);
    share_out_remainder(shortage);
    if (shortage->parts.count)
        qsort(shortage->parts.items, shortage->parts.count, sizeof *shortage->parts.items, by_kind_and_size);
    return shortage;
}
