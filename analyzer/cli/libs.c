#include "cli/cli.h"

#include "report/report.h"

static int libs(int count, char **arguments)
{
    static const struct option options[] = {{"all", no_argument, NULL, 'a'}, {"help", no_argument, NULL, 'h'}, {0}};
    bool all = false;
    while (next_option(&libs_command, count, arguments, ":h", options, STATUS_USAGE) != -1)
        all = true;
    struct run run;
    if (!load_paths(operands(count, arguments), (struct selection){.all = all}, &run))
        return STATUS_USAGE;
    render_libraries(stdout, &run);
    return 0;
}

const struct command libs_command = {
    "libs",
    "[--all] [PATH...]",
    "Lists the GPU libraries that were loaded, with their versions and origins.",
    "  --all  every run in a directory, not only the newest\n",
    libs,
};
