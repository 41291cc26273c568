#include "output/output.h"

#include "base/options.h"
#include "diagnosis/diagnose.h"
#include "model/describe.h"
#include "output/source_lines.h"

#include <stdlib.h>

bool is_known_format(const char *form)
{
    strings forms = split("text json markdown html", " ");
    if (!strings_have(forms, form))
        complain("no format is named %s; there are %s%s", form, in_words(forms, 8), suggestion(form, forms));
    return strings_have(forms, form);
}

/* These are mended in the source, so the line matters. Python's lines need no debug information. */
static void mention_missing_lines(const struct report *report)
{
    each (finding, report->findings) {
        const char *location = (*finding)->location;
        if (matches((*finding)->id, "invalid-pointer kernel-fault") && location && !matches(location, "*:[0-9]*") &&
            !runs_python((*finding)->processes.items[0]))
            finding_evidence(*finding, "for files and lines, build with -g, and run cudatrace where the program is%s",
                             missed_libdw() ? "; also install libdw (libdw1, or elfutils-libs)" : "");
    }
}

/* Looking for debug information takes time, so a healthy run is spared it. */
struct report full_report(const struct run *run)
{
    struct report report = diagnose(run);
    if (report.verdict != HEALTHY && add_source_lines(run))
        report = diagnose(run);
    mention_missing_lines(&report);
    return report;
}

enum depth depth_for(const char *form, struct style style)
{
    return equal(form, "markdown") && !style.shows_names ? READ_AND_KEEP_LINES : READ_ALL;
}

static const char *diagnosis_of(const struct report *report)
{
    strings ids = {0};
    each (finding, report->findings) {
        if ((*finding)->severity != NOTE)
            *list_add(&ids) = (*finding)->id;
    }
    return ids.count ? in_words(ids, SIZE_MAX) : verdict_name(report->verdict);
}

bool redact_run(const struct run *run, struct redacted_run *traces, struct report *report)
{
    struct report own = diagnose(run);
    char *diagnosis = or_die(strdup(diagnosis_of(&own)));
    bool has_lines = own.verdict != HEALTHY && add_source_lines(run);
    *traces = redacted_run_of(run, getenv("USER"), has_lines ? frame_with_source : NULL);
    memory_release();

    struct run *redacted = NEW(struct run);
    *redacted = redacted_run_read(traces);
    if (redacted->unreadable.count) {
        complain("a trace cannot be read once it is redacted: %s", redacted->unreadable.items->reason);
    } else {
        *report = diagnose(redacted);
        if (!equal(diagnosis, diagnosis_of(report)))
            complain("the redacted traces give %s, where yours give %s: say so when you share them",
                     diagnosis_of(report), diagnosis);
    }
    free(diagnosis);
    return !redacted->unreadable.count;
}

int print_report(FILE *out, const struct run *run, const char *form, struct style style)
{
    struct report report;
    struct redacted_run traces = {0};
    bool is_made = true;
    if (depth_for(form, style) == READ_AND_KEEP_LINES)
        is_made = redact_run(run, &traces, &report);
    else
        report = full_report(run);
    redacted_run_free(&traces);
    if (!is_made)
        return STATUS_USAGE;
    if (equal(form, "json"))
        render_json(out, &report);
    else if (equal(form, "html"))
        render_html(out, &report);
    else
        (equal(form, "markdown") ? render_markdown : render_text)(out, &report, style);
    return report.verdict == HEALTHY ? STATUS_HEALTHY : report.verdict == FAILED ? STATUS_FAILED : STATUS_INCONCLUSIVE;
}

const struct report *show_report(const struct run *run, const char *directory, struct style style)
{
    struct report *report = NEW(struct report);
    *report = full_report(memcpy(NEW(struct run), run, sizeof *run));
    fputc('\n', stderr);
    render_text(stderr, report, style);
    fputs(place_text(run, directory), stderr);
    return report;
}

const char *place_text(const struct run *run, const char *directory)
{
    return format("trace: %s\n",
                  printable(run->processes.count == 1 ? run->processes.items[0]->file
                                                      : format("%zu files in %s", run->processes.count, directory)));
}
