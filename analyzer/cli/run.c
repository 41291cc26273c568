#include "cli/cli.h"

#include "cli/aftermath.h"

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                            {"try-fix", no_argument, NULL, 't'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *chosen = NULL;
    bool tries_fix = false;
    struct style style = {.colour = wants_colour(stderr)};
    for (int letter;
         (letter = next_option(&run_command, count, arguments, "+:o:vh", options, STATUS_LAUNCH_FAILED)) != -1;) {
        chosen = letter == 'o' ? optarg : chosen;
        style.verbose |= letter == 'v';
        tries_fix |= letter == 't';
    }
    if (optind == count) {
        complain("run needs a command, as in: cudatrace run -- python app.py");
        return STATUS_LAUNCH_FAILED;
    }
    struct launch launch = {.command = arguments + optind};
    if (!launch_prepare(&launch, chosen))
        return STATUS_LAUNCH_FAILED;
    struct outcome outcome = launch_and_wait(&launch);
    const struct report *report = outcome.started ? report_on(&launch, outcome, style) : NULL;
    return pass_on(tries_fix ? try_fix(&launch, report, outcome, style) : outcome);
}

const struct command run_command = {
    "run",
    "[-o DIR] [--try-fix] [--verbose] -- COMMAND...",
    "Traces a command and its children, then reports on standard error.",
    "  -o, --output DIR  where the traces go; by default the current directory\n"
    "  --try-fix         if changing the environment fixes the cause, run the command once more that way\n"
    "  --verbose         also the stacks, the recent calls and what was dismissed\n\n"
    "Exit status: the command's own; 125 if cudatrace fails, 126 if the command cannot be run, 127 if it is not "
    "found.\n",
    run,
};
