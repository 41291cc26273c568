#include "rules/ranks.h"

#include "rules/rules.h"

#define WORLD_MAX 1000000

void fold_lost_peers(struct report *report)
{
    struct finding *cause = NULL;
    each (finding, report->findings)
        cause = !cause && (*finding)->severity == ERROR && !(*finding)->lost_a_peer ? *finding : cause;
    if (!cause)
        return;
    processes followers = {0};
    size_t kept = 0;
    each (finding, report->findings) {
        if (!(*finding)->lost_a_peer) {
            report->findings.items[kept++] = *finding;
            continue;
        }
        each (process, (*finding)->processes)
            *list_add(&followers) = *process;
    }
    report->findings.count = kept;
    if (followers.count)
        finding_evidence(cause, "NCCL lost a peer in %s, which follows from this", processes_text(followers));
}

void note_missing_ranks(struct report *report)
{
    long world = 0;
    each (process, report->run->processes)
        world = process_world_size(*process) > world ? process_world_size(*process) : world;
    if (world < 2 || world > WORLD_MAX)
        return;
    bool *seen = allocate(world);
    each (process, report->run->processes) {
        if (process_rank(*process) >= 0 && process_rank(*process) < world)
            seen[process_rank(*process)] = true;
    }
    numbers missing = {0};
    for (long rank = 0; rank < world; rank++) {
        if (!seen[rank])
            *list_add(&missing) = rank;
    }
    if (!missing.count)
        return;
    struct inquiry inquiry = {report->run};
    struct finding *note = as_note(
        finding_add(&inquiry, "ranks-missing", CERTAIN, "%s of %ld left no trace here", ranks_text(missing), world));
    note->processes.count = 0;
    *list_add(&report->findings) = note;
}
