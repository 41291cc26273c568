#include "cli/cli.h"

#include "cli/launch.h"
#include "cudatrace/format.h"
#include "report/report.h"
#include "rules/diagnose.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>
#include <zstd.h>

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

/* Only the parent learns of SIGKILL and the like, so it adds the end to the command's trace. */
static void record_end(struct process *process, int wait_status)
{
    struct ending end = WIFSIGNALED(wait_status) ? (struct ending){END_SIGNAL, .signal = WTERMSIG(wait_status)}
                                                 : (struct ending){END_EXIT, .status = WEXITSTATUS(wait_status)};
    if (end.how == process->end.how && end.status == process->end.status && end.signal == process->end.signal)
        return;
    process->end = end;
    const char *line = end.how == END_SIGNAL
                           ? format("{\"type\":\"end\",\"how\":\"signal\",\"signal\":%d}\n", end.signal)
                           : format("{\"type\":\"end\",\"how\":\"exit\",\"status\":%d}\n", end.status);
    char frame[256];
    size_t size = ZSTD_compress(frame, sizeof frame, line, strlen(line), 1);
    int file =
        process->damage || ZSTD_isError(size) ? -1 : open(process->file, O_WRONLY | O_APPEND | O_CLOEXEC | O_NOFOLLOW);
    if (file >= 0 && write(file, frame, size) != (ssize_t)size)
        complain("cannot add the end to %s", process->file);
    if (file >= 0)
        close(file);
}

/* A command may pass through env, shells and version managers, each of which leaves a trace with nothing in it. */
static void remove_passages(struct run *run, const struct process *command)
{
    size_t kept = 0;
    each (entry, run->processes) {
        struct process *process = *entry;
        bool is_empty = !process->failed_loads.count && !loaded_library(process, "*");
        if (process == command || !process->launched || process->end.how != END_EXEC || !is_empty ||
            unlink(process->file) != 0)
            run->processes.items[kept++] = process;
    }
    run->processes.count = kept;
}

static void report_on(const struct launch *launch, struct outcome outcome, struct style style)
{
    struct run run = run_load(split(launch->directory, ""), (struct selection){.run = launch->run_id});
    struct process *command = NULL;
    each (process, run.processes) {
        if ((*process)->launched && (*process)->pid == outcome.pid)
            command = *process;
    }
    if (command) {
        record_end(command, outcome.wait_status);
        remove_passages(&run, command);
    }
    if (!run.processes.count) {
        complain("inconclusive: %s left no trace. It may be linked statically, be set-user-ID, or have been stopped by "
                 "the loader",
                 launch->command[0]);
        return;
    }
    struct report report = diagnose(&run);
    fputc('\n', stderr);
    render_text(stderr, &report, style);
    fprintf(stderr, "trace: %s\n",
            printable(run.processes.count == 1 ? run.processes.items[0]->file
                                               : format("%zu files in %s", run.processes.count, launch->directory)));
}

static int run(int count, char **arguments)
{
    static const struct option options[] = {{"output", required_argument, NULL, 'o'},
                                            {"verbose", no_argument, NULL, 'v'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    const char *chosen = setting(SETTING_DIR);
    struct style style = {.colour = wants_colour(stderr)};
    for (int letter;
         (letter = next_option(&run_command, count, arguments, "+:o:vh", options, STATUS_LAUNCH_FAILED)) != -1;) {
        chosen = letter == 'o' ? optarg : chosen;
        style.verbose |= letter == 'v';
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
    if (outcome.started)
        report_on(&launch, outcome, style);
    return pass_on(outcome);
}

const struct command run_command = {
    "run",
    "[-o DIR] [--verbose] -- COMMAND...",
    "Traces a command and its children, then reports on standard error.",
    "  -o, --output DIR  where the traces go; by default the current directory\n"
    "  --verbose         also the stacks, the recent calls and what was dismissed\n\n"
    "Exit status: the command's own; 125 if cudatrace fails, 126 if the command cannot be run, 127 if it is not "
    "found.\n",
    run,
};
