#include "cli/cli.h"

#include "cli/aftermath.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* A health check runs every few seconds, so by default it leaves nothing behind. */
static const char *scratch_directory(void)
{
    const char *const places[] = {getenv("TMPDIR"), "/tmp", "/dev/shm"};
    for (size_t i = 0; i < sizeof places / sizeof *places; i++) {
        const char *directory = places[i] && *places[i] ? mkdtemp(format("%s/cudatrace-XXXXXX", places[i])) : NULL;
        if (directory)
            return directory;
    }
    complain("cannot make a temporary directory: %s; name a writable one with -o", strerror(errno));
    return NULL;
}

static int check(int count, char **arguments)
{
    static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                            {"format", required_argument, NULL, 'f'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *kept = NULL, *form = "text";
    struct style style = {.colour = wants_colour(stdout)};
    for (int letter; (letter = next_option(&check_command, count, arguments, ":o:vh", options, STATUS_USAGE)) != -1;) {
        kept = letter == 'o' ? optarg : kept;
        form = letter == 'f' ? optarg : form;
        style.verbose |= letter == 'v';
    }
    if (optind < count) {
        complain("check takes no command; to trace one, use cudatrace run");
        return STATUS_USAGE;
    }
    if (!is_known_format(form) || !find_shim())
        return STATUS_USAGE;
    const char *directory = kept ? kept : scratch_directory();
    struct launch launch = {.command = (char *[]){format("%s", own_path()), PROBE_OPTION, NULL}};
    if (!directory || !launch_prepare(&launch, directory))
        return STATUS_USAGE;
    *list_add(&launch.changes) = (struct variable){"CUDA_CACHE_DISABLE", "1"};

    struct run run = completed_traces(&launch, launch_and_wait(&launch));
    each (process, run.processes) {
        if (!kept)
            unlink((*process)->file);
    }
    if (!kept)
        rmdir(directory);
    if (!run.processes.count) {
        complain("the probe left no trace");
        return STATUS_USAGE;
    }
    return print_report(&run, form, style);
}

const struct command check_command = {
    "check",
    "[-o DIR] [--format text|json] [--verbose]",
    "Says whether CUDA works here: starts the driver and runs a kernel on each GPU.",
    "  -o, --output DIR  keep the trace there\n"
    "  --format FORM     text or json\n"
    "  --verbose         also the stacks, the recent calls and what was dismissed\n\n"
    "Exit status: 0 healthy, 1 failed, 2 bad usage, 3 inconclusive.\n",
    check,
};
