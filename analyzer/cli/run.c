#include "cli/cli.h"

#include "cli/launch.h"
#include "cli/loader_check.h"
#include "cudatrace/format.h"
#include "report/report.h"
#include "rules/diagnose.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <signal.h>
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

/* A run ID that the user chose may have been used before. */
static struct run traces_since(const struct launch *launch, int64_t start_ns)
{
    struct run run = run_load(split(launch->directory, ""), (struct selection){.run = launch->run_id});
    size_t kept = 0;
    each (process, run.processes) {
        if ((*process)->start_ns >= start_ns || !setting(SETTING_RUN_ID))
            run.processes.items[kept++] = *process;
    }
    run.processes.count = kept;
    return run;
}

static struct process *command_in(const struct run *run, int pid)
{
    struct process *command = NULL;
    each (process, run->processes) {
        if ((*process)->launched && (*process)->pid == pid)
            command = *process;
    }
    return command;
}

/* The loader exits with 1 or 127, and gives the shim no chance to record an end. Returns the PID that recorded why. */
static int record_loader_error(const struct launch *launch, const struct process *command, int wait_status)
{
    bool is_loaders =
        WIFEXITED(wait_status) && (WEXITSTATUS(wait_status) == 1 || WEXITSTATUS(wait_status) == STATUS_NOT_FOUND);
    bool is_unexplained =
        !command || (command->end.how == END_UNSEEN && command->libraries.count && WEXITSTATUS(wait_status) != 1);
    const char *complaint =
        is_loaders && is_unexplained && !launch->changes.count ? loader_complaint(launch->command[0]) : NULL;
    if (!complaint)
        return 0;
    struct launch examination = *launch;
    *list_add(&examination.changes) = (struct variable){SETTING_LOADER_ERROR, complaint};
    return launch_and_wait(&examination).pid;
}

/* Returns NULL if there is no trace. */
static const struct report *report_on(const struct launch *launch, struct outcome outcome, struct style style)
{
    struct run run = traces_since(launch, outcome.start_ns);
    struct process *command = command_in(&run, outcome.pid);
    int examiner = record_loader_error(launch, command, outcome.wait_status);
    if (examiner) {
        run = traces_since(launch, outcome.start_ns);
        command = command_in(&run, command ? outcome.pid : examiner);
    }
    if (command) {
        record_end(command, outcome.wait_status);
        remove_passages(&run, command);
    }
    if (!run.processes.count) {
        complain("inconclusive: %s left no trace. It may be linked statically, be set-user-ID, or have been stopped by "
                 "the loader",
                 launch->command[0]);
        return NULL;
    }
    struct report *report = NEW(struct report);
    *report = diagnose(memcpy(NEW(struct run), &run, sizeof run));
    fputc('\n', stderr);
    render_text(stderr, report, style);
    fprintf(stderr, "trace: %s\n",
            printable(run.processes.count == 1 ? run.processes.items[0]->file
                                               : format("%zu files in %s", run.processes.count, launch->directory)));
    return report;
}

static const struct fix *environment_fix(const struct finding *cause)
{
    each (fix, cause->fixes) {
        if (fix->environment.count && !fix->needs_more)
            return fix;
    }
    return NULL;
}

static const char *result_of_fix(const struct finding *cause, const struct report *report, struct outcome outcome)
{
    if (!report)
        return "the second run left no trace, so nothing is proven";
    each (finding, report->findings) {
        if (equal((*finding)->id, cause->id) && (*finding)->severity == ERROR)
            return format("the fix did not work: %s is still there", cause->id);
    }
    if (report->verdict == FAILED)
        return format("%s is gone, but the program now meets %s", cause->id, report->findings.items[0]->id);
    return format(outcome.wait_status ? "%s is gone, but the command still ended badly" : "the fix works: %s is gone",
                  cause->id);
}

/* Changes only the environment of one more run. Returns the outcome of the last run. */
static struct outcome try_fix(struct launch *launch, const struct report *report, struct outcome first,
                              struct style style)
{
    if (!report || report->verdict != FAILED)
        return first;
    const struct finding *cause = report->findings.items[0];
    const struct fix *fix = environment_fix(cause);
    bool interrupted = WIFSIGNALED(first.wait_status) &&
                       (WTERMSIG(first.wait_status) == SIGINT || WTERMSIG(first.wait_status) == SIGTERM);
    if (!fix || interrupted) {
        complain("not trying a fix: %s",
                 fix ? "the command was stopped" : "no change to the environment alone cures this");
        return first;
    }
    complain("running the command once more, with this change to its environment:");
    each (variable, fix->environment)
        fprintf(stderr, "    %s\n", printable(shell_assignment(variable)));
    launch->changes = fix->environment;
    launch->run_id = format("%s-fixed", launch->run_id);
    struct outcome second = launch_and_wait(launch);
    if (second.started)
        complain("%s", result_of_fix(cause, report_on(launch, second, style), second));
    return second;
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
