#include "model/describe.h"

#include <stdlib.h>

#define HOSTS_NAMED 4
#define RANKS_SPELLED 4

const char *failure_text(const struct failure *failure)
{
    const char *result = format("%s returned %d", failure->api, failure->returned_code);
    return failure->name ? format("%s (%s)", result, failure->name) : result;
}

const char *call_text(const struct failure *failure)
{
    strings arguments = {0};
    each (argument, failure->arguments)
        *list_add(&arguments) = format("%s=%s", argument->name, argument->text);
    return format("%s(%s)", failure->api, join(arguments, ", "));
}

const char *calls_text(recent_calls calls, size_t most)
{
    strings names = {0};
    for (size_t i = calls.count > most ? calls.count - most : 0; i < calls.count; i++)
        *list_add(&names) =
            calls.items[i].times > 1 ? format("%s x%ld", calls.items[i].api, calls.items[i].times) : calls.items[i].api;
    return names.count ? join(names, ", ") : "none";
}

const char *origin_text(const struct library *library)
{
    if (equal(library->rule, "path"))
        return "its full path";
    if (matches(library->rule, "RPATH RUNPATH") && library->requester)
        return format("the %s of %s%s", library->rule, base_name(library->requester),
                      equal(library->rule, "RPATH") ? " or of what loaded it" : "");
    if (equal(library->rule, "default"))
        return "the system's directories";
    return library->rule;
}

const char *owner_text(const struct library *library)
{
    const struct package *package = library->packages.items;
    return package ? format("%s %s (%s)", package->name, package->version, package->manager) : NULL;
}

const char *driver_text(const struct process *process)
{
    const struct library *driver = loaded_library(process, "libcuda.so.1");
    const char *name = driver && contains(driver->version, ".") && !equal(driver->version, "1.1") /* any Jetson's */
                           ? format("driver %s", driver->version)
                           : "the driver";
    return process->driver_version ? format("%s (CUDA %s)", name, cuda_version_text(process->driver_version)) : name;
}

static bool may_open_gpu(const struct machine *machine, const struct host_gpu *gpu)
{
    const char *path = format("/dev/nvidia%d", gpu->minor);
    each (node, machine->nodes) {
        if (equal(node->path, path))
            return !node->error;
    }
    return false;
}

int smi_index(const struct process *process, const struct gpu *gpu)
{
    int earlier = 0;
    bool listed = false;
    if (!process->machine || !gpu->bus)
        return -1;
    each (other, process->machine->gpus) {
        int order = other->bus ? strcasecmp(other->bus, gpu->bus) : 1;
        listed |= order == 0;
        earlier += order < 0 && may_open_gpu(process->machine, other);
    }
    return listed ? earlier : -1;
}

const char *gpu_text(const struct process *process, const struct gpu *gpu)
{
    int index = smi_index(process, gpu);
    return format("GPU %td (%s%s)", gpu - process->gpus.items, gpu->name,
                  index < 0 ? "" : format(", index %d in nvidia-smi", index));
}

int64_t held_before(const struct process *process, const struct gpu *gpu)
{
    each (context, process->contexts) {
        if (context->device == gpu - process->gpus.items && context->total >= context->free)
            return context->total - context->free;
    }
    return -1;
}

static int by_value(const void *left, const void *right)
{
    return (*(const int64_t *)left > *(const int64_t *)right) - (*(const int64_t *)left < *(const int64_t *)right);
}

const char *ranks_text(numbers ranks)
{
    strings ranges = {0};
    if (!ranks.count)
        return "no rank";
    qsort(ranks.items, ranks.count, sizeof *ranks.items, by_value);
    size_t distinct = 1;
    for (size_t i = 1; i < ranks.count; i++)
        distinct += ranks.items[i] != ranks.items[i - 1];
    for (size_t first = 0, last = 0; first < ranks.count; first = ++last) {
        while (last + 1 < ranks.count && ranks.items[last + 1] <= ranks.items[last] + (distinct > RANKS_SPELLED))
            last++;
        int64_t low = ranks.items[first], high = ranks.items[last];
        *list_add(&ranges) = high < 0 ? "?" : low == high ? format("%ld", low) : format("%ld-%ld", low, high);
    }
    return format("rank%s %s", ranks.items[0] == ranks.items[ranks.count - 1] ? "" : "s", in_words(ranges, 12));
}

const char *processes_text(processes list)
{
    numbers ranks = {0};
    strings labels = {0}, hosts = {0};
    each (process, list) {
        if (process_rank(*process) < 0) {
            *list_add(&labels) =
                (*process)->label ? (*process)->label : format("%s (pid %ld)", process_name(*process), (*process)->pid);
            continue;
        }
        *list_add(&ranks) = process_rank(*process);
        if (hosts.count <= HOSTS_NAMED)
            strings_add_once(&hosts, (*process)->host);
    }
    if (!ranks.count)
        return in_words(labels, 4);
    strings_sort(hosts);
    const char *ranked = format("%s on %s", ranks_text(ranks),
                                hosts.count > HOSTS_NAMED ? "several hosts" : in_words(hosts, HOSTS_NAMED));
    return labels.count ? format("%s, and %s", ranked, in_words(labels, 3)) : ranked;
}

const char *process_text(const struct process *process)
{
    return processes_text((processes){(struct process **)&process, 1});
}

bool runs_python(const struct process *process)
{
    return starts_with(base_name(process->executable), "python");
}
