#include "cli/cli.h"

#include "rules/diagnose.h"

bool is_known_format(const char *form)
{
    strings forms = split("text json", " ");
    if (!strings_have(forms, form))
        complain("no format is named %s; there are %s", form, in_words(forms, 8));
    return strings_have(forms, form);
}

int print_report(const struct run *run, const char *form, struct style style)
{
    struct report report = diagnose(run);
    if (equal(form, "json"))
        render_json(stdout, &report);
    else
        render_text(stdout, &report, style);
    return report.verdict == HEALTHY ? STATUS_HEALTHY : report.verdict == FAILED ? STATUS_FAILED : STATUS_INCONCLUSIVE;
}

static int analyze(int count, char **arguments)
{
    static const struct option options[] = {
        {"format", required_argument, NULL, 'f'},
        {"verbose", no_argument, NULL, 'v'},
        {"all", no_argument, NULL, 'a'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    const char *form = "text";
    struct style style = {.colour = wants_colour(stdout)};
    bool all = false;
    for (int letter; (letter = next_option(&analyze_command, count, arguments, ":hv", options, STATUS_USAGE)) != -1;) {
        form = letter == 'f' ? optarg : form;
        style.verbose |= letter == 'v';
        all |= letter == 'a';
    }
    struct run run;
    if (!is_known_format(form) || !load_operands(count, arguments, all, &run))
        return STATUS_USAGE;
    return print_report(&run, form, style);
}

const struct command analyze_command = {
    "analyze",
    "[--format text|json] [--verbose] [--all] [PATH...]",
    "Diagnoses trace files or directories, by default the current directory.",
    "  --format FORM  text or json\n"
    "  --verbose      also the stacks, the recent calls and what was dismissed\n"
    "  --all          every run in a directory, not only the newest\n\n"
    "Exit status: 0 healthy, 1 failed, 2 bad usage or no readable trace, 3 inconclusive.\n",
    analyze,
};
