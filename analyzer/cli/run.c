#include "cli/cli.h"

#include "cli/aftermath.h"
#include "cudatrace/format.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static const char *setting(const char *name)
{
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

/* Returns the absolute path, or NULL with errno set. */
static const char *usable_directory(const char *path)
{
    char real[PATH_MAX];
    for (const char *slash = path; slash;) {
        slash = *slash ? strchr(slash + 1, '/') : NULL;
        mkdir(slash ? format("%.*s", (int)(slash - path), path) : path, 0777);
    }
    return realpath(path, real) && access(format("%s/.", real), W_OK) == 0 ? format("%s", real) : NULL;
}

static const char *trace_directory(const char *chosen)
{
    const char *directory = usable_directory(chosen ? chosen : ".");
    if (!directory && !chosen)
        directory = usable_directory(setting("TMPDIR") ? setting("TMPDIR") : "/tmp");
    if (!directory)
        complain("cannot write traces to %s: %s", chosen ? chosen : "the working or the temporary directory",
                 strerror(errno));
    return directory;
}

static const char *new_run_id(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return format("run-%lx%08lx-%x", now.tv_sec, now.tv_nsec, getpid());
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                            {"try-fix", no_argument, NULL, 't'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *chosen = setting(SETTING_DIR);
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
    struct launch launch = {.command = arguments + optind,
                            .shim = find_shim(),
                            .directory = trace_directory(chosen),
                            .run_id = setting(SETTING_RUN_ID) ? setting(SETTING_RUN_ID) : new_run_id()};
    if (!launch.shim || !launch.directory)
        return STATUS_LAUNCH_FAILED;
    launch.shim_directory = open(directory_of(launch.shim), O_PATH | O_CLOEXEC);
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
