#include "rules/rules.h"
#include "cudatrace/format.h"

static const char *failure_location(const struct inquiry *inquiry)
{
    const struct failure *failure = inquiry->failure;
    const struct process *process = inquiry->process;
    bool is_probe = equal(base_name(process->executable), "cudatrace") && strings_have(process->command, PROBE_OPTION);
    const char *where = is_probe ? "the probe" : stack_location(&failure->stack), *what = failure_text(failure);
    const char *hidden_call = inquiry->outer ? NULL : static_runtime_call(&failure->stack);
    if (inquiry->outer)
        what = format("%s because %s", failure_text(inquiry->outer), what);
    else if (hidden_call)
        what = format("%s failed because %s", hidden_call, what);
    return where ? format("%s, %s", where, what) : what;
}

struct finding *finding_add(struct inquiry *inquiry, const char *id, enum confidence confidence, const char *summary,
                            ...)
{
    struct finding *finding = *list_add(&inquiry->findings) = NEW(struct finding);
    va_list values;
    va_start(values, summary);
    *finding = (struct finding){.id = id, .confidence = confidence, .summary = format_list(summary, values)};
    va_end(values);
    *list_add(&finding->processes) = (struct process *)inquiry->process;
    if (inquiry->failure) {
        finding->order = inquiry->failure->order;
        finding->location = failure_location(inquiry);
    }
    return finding;
}

struct finding *about_event(struct finding *finding, size_t order, const char *location)
{
    finding->order = order;
    finding->location = location;
    return finding;
}

struct finding *about_load(struct finding *finding, const struct failed_load *load)
{
    const char *where = load->stack.python.count ? stack_location(&load->stack) : NULL;
    const char *what = load->startup
                           ? format("the loader stopped %s before it started", base_name(load->name))
                           : format("%s could not load %s", asker_text(load, load->requester), base_name(load->name));
    return about_event(finding, load->order, where ? format("%s, %s", where, what) : what);
}

struct finding *as_obstacle(struct finding *finding)
{
    finding->severity = WARNING;
    return about_event(finding, SIZE_MAX, NULL);
}

struct finding *as_note(struct finding *finding)
{
    finding->severity = NOTE;
    return about_event(finding, SIZE_MAX, NULL);
}

bool failure_explained(const struct inquiry *inquiry)
{
    each (finding, inquiry->findings) {
        if (inquiry->failure && (*finding)->order == inquiry->failure->order)
            return true;
    }
    return false;
}

bool failed_with(const struct inquiry *inquiry, int code)
{
    const struct failure *failure = inquiry->failure;
    return failure && failure->code == code && !failure_explained(inquiry);
}

bool failed_as(const struct inquiry *inquiry, const char *names)
{
    return inquiry->failure && matches(inquiry->failure->name, names) && !failure_explained(inquiry);
}

const struct log_line *last_words_of_runtime(const struct inquiry *inquiry, const char *calls)
{
    const struct process *process = inquiry->process;
    const struct log_line *line = process->log.count ? &process->log.items[process->log.count - 1] : NULL;
    if (!line || inquiry->failure || has_error(inquiry) || !ended_badly(process) || process->last_launch > line->order)
        return NULL;
    /* Healthy runs log these, from calls that succeed. */
    bool is_routine = matches(line->text, "No?CUDA?context?is?current* Duplicate?entry*");
    return !is_routine && matches(static_runtime_call(&line->stack), calls) ? line : NULL;
}

bool init_failed_with(const struct inquiry *inquiry, int code)
{
    return failed_with(inquiry, code) && !inquiry->process->init_pid &&
           (equal(inquiry->failure->api, "cuInit") || equal(inquiry->failure->domain, "runtime"));
}

bool has_error(const struct inquiry *inquiry)
{
    each (finding, inquiry->findings) {
        if ((*finding)->severity == ERROR)
            return true;
    }
    return false;
}

struct finding *finding_with_id(const struct inquiry *inquiry, const char *id)
{
    each (finding, inquiry->findings) {
        if (equal((*finding)->id, id))
            return *finding;
    }
    return NULL;
}

const struct system_call *failed_system_call(const struct inquiry *inquiry, const char *call, const char *paths,
                                             int error)
{
    const struct system_call *last = NULL;
    if (!inquiry->failure)
        return NULL;
    each (system_call, inquiry->failure->system_calls) {
        if (matches(system_call->call, call) && system_call->error == error &&
            matches(system_call->path ? system_call->path : "", paths))
            last = system_call;
    }
    return last;
}

const char *library_path(const struct process *process)
{
    return variable_value(process->environment, "LD_LIBRARY_PATH");
}

bool fits_library_path(const char *directory)
{
    return *directory == '/' && !strpbrk(directory, ":;") && !contains(directory, "$ORIGIN") &&
           !contains(directory, "$LIB") && !contains(directory, "$PLATFORM");
}

const char *path_without(const char *list, const char *directory)
{
    strings kept = {0}, entries = split(list, ":;");
    each (entry, entries) {
        size_t length = strlen(*entry);
        while (length > 1 && (*entry)[length - 1] == '/')
            length--;
        if (!equal(format("%.*s", (int)length, *entry), directory))
            *list_add(&kept) = *entry;
    }
    const char *value = join(kept, ":");
    return *value ? value : NULL;
}

const char *path_with(const char *list, const char *directory, bool in_front)
{
    const char *rest = path_without(list, directory);
    return !rest ? directory : in_front ? format("%s:%s", directory, rest) : format("%s:%s", rest, directory);
}
