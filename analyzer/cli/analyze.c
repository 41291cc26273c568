#include "cli/cli.h"

#include <stdlib.h>

#include "cli/source_lines.h"
#include "cudatrace/format.h"
#include "rules/diagnose.h"

bool is_known_format(const char *form)
{
    strings forms = split("text json markdown html", " ");
    if (!strings_have(forms, form))
        complain("no format is named %s; there are %s%s", form, in_words(forms, 8), suggestion(form, forms));
    return strings_have(forms, form);
}

/* Looking for debug information takes time, so a healthy run is spared it. */
struct report full_report(const struct run *run)
{
    struct report report = diagnose(run);
    return report.verdict != HEALTHY && add_source_lines(run) ? diagnose(run) : report;
}

struct redaction *prepare_redaction(const struct run *run)
{
    struct redaction *redaction = redaction_for(run, getenv("USER"));
    each (process, run->processes) {
        (*process)->command = without_arguments((*process)->command);
        (*process)->host = redacted_host(redaction, (*process)->host);
        (*process)->file = TRACE_PREFIX "..." TRACE_SUFFIX;
    }
    each (file, run->unreadable)
        file->path = "a file";
    return redaction;
}

int print_report(const struct run *run, const char *form, struct style style)
{
    if (equal(form, "markdown") && !style.shows_names)
        style.redaction = prepare_redaction(run);
    struct report report = full_report(run);
    if (equal(form, "json"))
        render_json(stdout, &report);
    else if (equal(form, "html"))
        render_html(stdout, &report);
    else
        (equal(form, "markdown") ? render_markdown : render_text)(stdout, &report, style);
    return report.verdict == HEALTHY ? STATUS_HEALTHY : report.verdict == FAILED ? STATUS_FAILED : STATUS_INCONCLUSIVE;
}

static int analyze(int count, char **arguments)
{
    static const struct option options[] = {
        {"format", required_argument, NULL, 'f'}, {"verbose", no_argument, NULL, 'v'}, {"all", no_argument, NULL, 'a'},
        {"no-redact", no_argument, NULL, 'n'},    {"help", no_argument, NULL, 'h'},    {0},
    };
    const char *form = "text";
    struct style style = {.colour = wants_colour(stdout)};
    bool all = false;
    for (int letter; (letter = next_option(&analyze_command, count, arguments, ":hv", options, STATUS_USAGE)) != -1;) {
        form = letter == 'f' ? optarg : form;
        style.verbose |= letter == 'v';
        all |= letter == 'a';
        style.shows_names |= letter == 'n';
    }
    struct run run;
    if (!is_known_format(form) || !load_paths(operands(count, arguments), (struct selection){.all = all}, &run))
        return STATUS_USAGE;
    return print_report(&run, form, style);
}

const struct command analyze_command = {
    "analyze",
    "[--format text|json|markdown|html] [--verbose] [--all] [PATH...]",
    "Diagnoses trace files, archives or directories, by default the current directory.",
    "  --format FORM  text, json, markdown for a bug report, or html for one page with everything\n"
    "  --no-redact    leave user names, host names and the like in Markdown\n"
    "  --verbose      also the stacks, the recent calls and what was dismissed\n"
    "  --all          every run in a directory, not only the newest\n\n"
    "Exit status: 0 healthy, 1 failed, 2 bad usage or no readable trace, 3 inconclusive.\n",
    analyze,
};
