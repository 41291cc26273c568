#include "rules/addresses.h"

#include "rules/suspects.h"

#define NULL_BYTES (1 << 20) /* nothing is ever allocated so low */
#define ADDRESS_BITS 57
/* Small allocations share blocks of 2 MiB, so an overrun faults only where its block ends. */
#define NEAR_BYTES (4 << 20)
#define EXACT_BYTES (1 << 20)
#define FREES_EXAMINED 256

const char *allocation_text(const struct allocation *allocation)
{
    const char *kind = allocation->device < 0 ? "pinned host" : equal(allocation->kind, "managed") ? "managed" : "GPU";
    return format("%s of %s memory",
                  allocation->size < EXACT_BYTES ? format("%ld bytes", allocation->size) : byte_size(allocation->size),
                  kind);
}

void add_lifetime_evidence(struct finding *finding, const struct allocation *allocation, const struct stack *made,
                           const struct stack *released)
{
    const char *start = location_with_caller(made), *end = location_with_caller(released);
    finding_evidence(
        finding, "the allocation, %s at 0x%lx, was made %s", allocation_text(allocation), allocation->address,
        start                ? format("at %s", start)
        : allocation->module ? format("by %s, at a line that was not recorded", base_name(allocation->module))
                             : "at a line that was not recorded");
    if (allocation->with_context)
        finding_evidence(finding, "it was freed with its context, when that was reset or destroyed%s%s",
                         end ? " at " : "", end ? end : "");
    else if (allocation->is_freed)
        finding_evidence(finding, "it was freed at %s", end ? end : "a line that was not recorded");
}

static void add_lifetime(struct finding *finding, const struct address_map *map, const struct allocation *range)
{
    add_lifetime_evidence(finding, range, &map->sites[range->made_site], &map->sites[range->released_site]);
}

static bool is_hosts(const struct allocation *range)
{
    return equal(range->kind, "host");
}

static bool is_live(const struct allocation *range)
{
    return !range->is_freed && !is_hosts(range);
}

static bool is_freed(const struct allocation *range)
{
    return range->is_freed;
}

static const struct allocation *first_between(const struct address_map *map, int64_t start, int64_t end,
                                              bool (*is_wanted)(const struct allocation *))
{
    each (range, map->ranges) {
        if (is_wanted(range) && range->address < end && range->address + range->size > start)
            return range;
    }
    return NULL;
}

/* Overruns are far more common than negative indices, so an allocation below is taken before one above. */
static const struct allocation *neighbour_of(const struct address_map *map, int64_t address)
{
    const struct allocation *below = NULL, *above = NULL;
    each (range, map->ranges) {
        if (is_live(range) && range->address < address && (!below || range->address > below->address))
            below = range;
        if (is_live(range) && range->address > address && (!above || range->address < above->address))
            above = range;
    }
    if (below && address - (below->address + below->size) < NEAR_BYTES)
        return below;
    return above && above->address - address < NEAR_BYTES ? above : NULL;
}

static void describe_neighbour(struct finding *finding, const struct address_map *map, const struct allocation *range,
                               int64_t address, const char *also)
{
    int64_t past = address - (range->address + range->size);
    if (past < 0)
        finding_evidence(finding, "that address is %sabout %s before the start of an allocation", also,
                         byte_size(range->address - address));
    else
        finding_evidence(finding, "that address is %s%s past the end of an allocation", also,
                         past ? format("about %s", byte_size(past)) : "just");
    add_lifetime(finding, map, range);
}

static void fix_first(struct finding *finding, const char *text)
{
    finding_fix(finding, "%s", text);
    for (size_t i = finding->fixes.count - 1; i > 0; i--)
        finding->fixes.items[i] = finding->fixes.items[i - 1];
    finding->fixes.items[0] = (struct fix){text};
}

bool add_address_evidence(struct finding *finding, const struct process *process, uint64_t address, uint64_t granule)
{
    const struct address_map *map = process->address_map;
    if (address < NULL_BYTES) {
        finding_evidence(finding, "that address is a null pointer, or an offset from one");
        fix_first(finding, "check that every pointer that the kernel gets was allocated, and that this succeeded");
        return true;
    }
    if (!map || address >> ADDRESS_BITS)
        return false;
    int64_t start = (int64_t)address, end = start + (int64_t)granule;
    const struct allocation *live = first_between(map, start, end, is_live), *near = neighbour_of(map, start);
    const struct allocation *freed = first_between(map, start, end, is_freed);
    /* The GPU's addresses lie among the host's, so an overrun can end in anything. */
    bool follows_another = near && near->address < start;
    if (live) {
        finding_evidence(finding, "that address was allocated when the fault was noticed, though perhaps not yet when "
                                  "the kernel ran, or not for this GPU");
        add_lifetime(finding, map, live);
    } else if (!map->is_partial && first_between(map, start, end, is_hosts)) {
        finding_evidence(finding, "that address is in the host's memory, which this GPU cannot reach");
        if (follows_another) {
            describe_neighbour(finding, map, near, start, "also ");
            fix_first(finding, "check the kernel's indices against that allocation's size, as with if (i < n)");
        }
        fix_first(finding, format("%sgive the kernel memory on the GPU: copy the data there first, with cudaMemcpy or "
                                  "tensor.cuda(), and look for host pointers inside structures",
                                  follows_another ? "if it was given a host pointer, " : ""));
    } else if (!map->is_partial && freed) {
        finding_evidence(finding, "that address is in memory that had been freed");
        add_lifetime(finding, map, freed);
        if (follows_another)
            describe_neighbour(finding, map, near, start, "also ");
        fix_first(finding, follows_another ? "free that memory only after the last kernel that uses it; if the kernel "
                                             "was never given it, check its indices against the other allocation's size"
                                           : "free that memory only after the last kernel that uses it");
        if (launched_graph(process))
            fix_first(finding,
                      "if a CUDA graph reads or writes that memory, keep its tensor alive as long as the "
                      "graph, and copy new values into it: a graph uses the addresses that it was captured with");
    } else if (!map->is_partial && near) {
        describe_neighbour(finding, map, near, start, "");
        fix_first(finding, follows_another
                               ? "check the kernel's indices against that allocation's size, as with if (i < n)"
                               : "check the kernel for an index that is negative, or that has overflowed an int");
    } else {
        return false;
    }
    return true;
}

/* A framework's allocator frees only what no tensor uses, and a pool keeps what is freed into it. */
void add_recent_free_evidence(struct finding *finding, const struct process *process)
{
    const struct address_map *map = process->address_map;
    bool are_listed = !finding->launch && !(process->core && process->core->kernel);
    int64_t pending = 0;
    each (stream, process->pending_streams)
        pending += stream->launches & UINT32_MAX;
    for (size_t i = 0; map && !map->is_partial && i < map->ranges.count && i < FREES_EXAMINED; i++) {
        const struct allocation *range = &map->ranges.items[i];
        int64_t later = range->launches_since;
        if (!later || later > pending || range->by_framework ||
            first_between(map, range->address, range->address + range->size, is_live))
            continue;
        finding_evidence(finding, "memory was freed before %s; that is the cause only if %s still used it",
                         pending == 1                ? "this launch"
                         : !are_listed && later == 1 ? "the last launch"
                         : !are_listed               ? format("the last %ld launches", later)
                         : later == pending          ? "these launches"
                         : later == 1                ? "the last of these launches"
                                                     : format("the last %ld of these launches", later),
                         later == 1 ? "it" : "one of them");
        add_lifetime(finding, map, range);
        finding_fix(finding, "if the kernel was given the memory that was freed, free it only after the kernel");
        return;
    }
}
