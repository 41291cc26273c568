#include "rules/suspects.h"

#include <stdlib.h>

#include "cudatrace/kernels.h"
#include "model/kernels.h"
#include "model/picture.h"

#define SUSPECTS_NAMED 10
#define LIKELIEST_NAMED 24
#define STREAMS_NAMED 6
#define LINES_NAMED 12
#define KERNEL_NAME_SHOWN 90

suspects all_suspects(const struct process *process)
{
    suspects all = {0};
    const struct picture *picture = process->has_suspects ? NULL : latest_picture(process);
    each (suspect, process->suspects)
        *list_add(&all) = suspect;
    for (size_t i = 0; picture && i < picture->unfinished.count; i++) {
        const struct unfinished_launch *launch = &picture->unfinished.items[i];
        struct suspect *suspect = NEW(struct suspect);
        *suspect = (struct suspect){launch->stream, launch->kernel, .is_graph = launch->is_graph, .site = launch->site};
        *list_add(&all) = suspect;
    }
    return all;
}

bool has_lost_launches(const struct process *process)
{
    each (stream, process->pending_streams) {
        if (stream->overflowed)
            return true;
    }
    return process->untracked_launches != 0;
}

bool launched_graph(const struct process *process)
{
    each (suspect, process->suspects) {
        if (suspect->is_graph)
            return true;
    }
    return false;
}

enum odds { LIKELIEST, ORDINARY, UNLIKELY, ODDS };

static enum odds odds_of(const struct suspect *suspect)
{
    if (suspect->is_graph || often_faults(suspect->kernel, suspect->library))
        return LIKELIEST;
    return text_matches(suspect->library, NVIDIA_LAUNCHERS) || contains(suspect->kernel, "elementwise_") ? UNLIKELY
                                                                                                         : ORDINARY;
}

struct entry {
    const struct suspect *suspect;
    enum odds odds;
    size_t age; /* how many of the same odds came later on its stream */
};

/* A fault soon stops its stream, so later launches are likelier. The streams take turns. */
static int by_claim(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return (int)a->odds - (int)b->odds ?: (int)a->age - (int)b->age ?: (int)(a->suspect - b->suspect);
}

static int by_odds_and_order(const void *left, const void *right)
{
    const struct entry *a = left, *b = right;
    return (int)a->odds - (int)b->odds ?: (int)(a->suspect - b->suspect);
}

static bool is_first_of_stream(const struct entry *entries, size_t index)
{
    size_t first = 0;
    while (entries[first].suspect->stream != entries[index].suspect->stream)
        first++;
    return first == index;
}

/* Returns how many of the entries, which it fills, are to be shown. */
static size_t choose_entries(const struct process *process, struct entry *entries)
{
    size_t count = process->suspects.count, later[ODDS] = {0}, likeliest = 0;
    for (size_t i = count; i-- > 0;) {
        const struct suspect *suspect = &process->suspects.items[i];
        if (i + 1 < count && suspect[1].stream != suspect->stream)
            memset(later, 0, sizeof later);
        enum odds odds = odds_of(suspect);
        entries[i] = (struct entry){suspect, odds, later[odds]++};
        likeliest += odds == LIKELIEST;
    }
    size_t room = likeliest > LIKELIEST_NAMED  ? LIKELIEST_NAMED
                  : likeliest > SUSPECTS_NAMED ? likeliest
                                               : SUSPECTS_NAMED;
    size_t shown = count < room ? count : room;
    qsort(entries, count, sizeof *entries, by_claim);
    for (size_t i = 0, streams = 0; i < shown; i++) {
        streams += is_first_of_stream(entries, i);
        shown = streams > STREAMS_NAMED ? i : shown;
    }
    qsort(entries, shown, sizeof *entries, by_odds_and_order);
    return shown;
}

static void list_stream(struct finding *finding, const struct process *process, const struct entry *entries,
                        size_t count)
{
    int number = entries->suspect->stream;
    int64_t launches = 0;
    each (stream, process->pending_streams)
        launches = stream->number == number ? stream->launches : launches;
    finding_evidence(finding, "suspects on %s, %ld launch%s since its last synchronisation that succeeded%s:",
                     stream_text(process, number), launches, launches == 1 ? "" : "es",
                     entries->odds != entries[count - 1].odds ? ", the likeliest first" : "");
    for (const struct entry *entry = entries; entry < entries + count; entry++) {
        if (entry->suspect->stream == number)
            *list_add(&finding->evidence) = format("  %s", suspect_text(entry->suspect, KERNEL_NAME_SHOWN));
    }
}

void list_suspects(struct finding *finding, const struct process *process)
{
    size_t count = process->suspects.count;
    struct entry *entries = allocate((count + 1) * sizeof *entries);
    size_t shown = choose_entries(process, entries);
    if (!process->pending_streams.count && !process->untracked_launches)
        finding_evidence(finding, "no launch was seen since the last synchronisation that succeeded");
    for (size_t i = 0; i < shown; i++) {
        if (is_first_of_stream(entries, i))
            list_stream(finding, process, entries + i, shown - i);
    }
    if (shown < count)
        finding_evidence(finding, "and %zu more, %s, which --verbose lists", count - shown,
                         entries[shown].odds == LIKELIEST ? "some as likely"
                                                          : "none of them yours or an indexing kernel");
    if (has_lost_launches(process))
        finding_evidence(finding, "the list has overflowed, so the kernel at fault may be missing from it");
}

static const char *launch_text(const struct suspect *suspect, const char *place)
{
    return format("%s %s", place ? place : "a line that was not recorded",
                  suspect->captured ? "captured it into a CUDA graph" : "launched it");
}

static bool ran_unknown_graph(const struct process *process)
{
    each (suspect, process->suspects) {
        bool is_last = suspect + 1 == process->suspects.items + process->suspects.count;
        if (suspect->is_graph && (is_last || !suspect[1].captured))
            return true;
    }
    return false;
}

static void admit_doubts(struct finding *finding, const struct process *process, bool is_named)
{
    if (finding->launch && (!is_named || ran_unknown_graph(process))) {
        finding_evidence(finding, "%s; CUDA_LAUNCH_BLOCKING=1 would decide it",
                         is_named ? "a graph whose kernels are not known ran too"
                                  : "that launch fits, but its kernel's name was not seen");
        finding->confidence = LIKELY;
    }
    if (has_lost_launches(process)) {
        finding_evidence(finding, "the list of launches has overflowed, so an earlier line may have launched it too");
        finding->confidence = finding->launch ? LIKELY : finding->confidence;
    }
}

void blame_launches(struct finding *finding, const struct process *process, suspects launches, const char *kernel)
{
    const struct suspect *culprit = launches.items[launches.count - 1];
    strings lines = {0}, places = {0}, names = {0}, callers = {0};
    each (launch, launches) {
        strings_add_once(&lines, launch_text(*launch, stack_location(&(*launch)->site)));
        strings_add_once(&places, launch_text(*launch, full_location(&(*launch)->site)));
        strings_add_once(&names, kernel ? kernel : brief_kernel_text((*launch)->kernel));
        if (library_line(&(*launch)->site))
            strings_add_once(&callers, library_line(&(*launch)->site));
    }
    const char *name = names.count == 1 ? names.items[0] : format("one of %s", in_words(names, 3));
    if (stack_location(&culprit->site) && lines.count == 1) {
        finding->location = format("%s: %s", places.count == 1 ? places.items[0] : lines.items[0], name);
        finding->launch = &culprit->site;
        if (callers.count)
            finding_evidence(finding, "the call came through %s%s", callers.count > 1 ? "one of " : "",
                             in_words(callers, 4));
    } else {
        finding->location = format("the kernel is %s", name);
    }
    if (process->has_suspects)
        finding_evidence(finding, "it ran on %s%s", stream_text(process, culprit->stream),
                         culprit->library ? format(", from %s", base_name(culprit->library)) : "");
    if (lines.count > 1)
        finding_evidence(finding,
                         "it was launched from %zu lines, and the evidence cannot choose between them:", places.count);
    for (size_t i = 0; lines.count > 1 && i < places.count && i < LINES_NAMED; i++)
        finding_evidence(finding, "  %s", places.items[i]);
    if (lines.count > 1 && places.count > LINES_NAMED)
        finding_evidence(finding, "  and %zu more, which --verbose lists", places.count - LINES_NAMED);
    admit_doubts(finding, process, culprit->kernel);
}
