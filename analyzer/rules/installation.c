/* Libraries that load, but do not belong together. Each is the likely cause of a failure that nothing else explains,
 * and otherwise a warning. */
#include "rules/installation.h"

#include "rules/host.h"
#include "rules/knowledge.h"
#include "rules/packages.h"

const char *preload_with(const struct process *process, const char *path)
{
    strings kept = {0}, entries = split(variable_value(process->environment, "LD_PRELOAD"), ": ");
    each (entry, entries) {
        /* `cudatrace run` adds the shim itself, and its name for it may not last. */
        if (**entry && !(process->launched && contains(*entry, "libcudatrace")))
            *list_add(&kept) = *entry;
    }
    *list_add(&kept) = path;
    return join(kept, ":");
}

static bool is_version_of(const char *shorter, const char *longer)
{
    return equal(shorter, longer) || starts_with(longer, format("%s.", shorter));
}

/* The driver's files, and NVRTC's in CUDA 11, are named for a version that their SONAME does not start like. */
bool is_renamed(const struct library *library, const char *name)
{
    name = base_name(name);
    return library->kind == LIBRARY_NVIDIA && library->soname && contains(name, ".so.") &&
           contains(library->soname, ".so.") && equal(library_stem(name), library_stem(library->soname)) &&
           !is_version_of(name, library->soname) && !is_version_of(library->soname, name) &&
           !matches(name,
                    "libcuda.so.* libnvidia-* libnvcuvid* libcudadebugger* libnvrtc.so.11.*.* libcudart.so.11.*.*");
}

struct finding *add_renamed_library(struct inquiry *inquiry, const struct library *library, const char *name)
{
    struct finding *finding = finding_add(inquiry, "renamed-library", CERTAIN, "%s is really %s under another name",
                                          base_name(name), library->soname);
    finding_evidence(finding, "%s leads to a file whose own name for itself is %s", library->found_at, library->soname);
    finding_evidence(
        finding, "the versions differ in their data and error codes, so results can be wrong even if nothing fails");
    fix_by_installing(finding, inquiry->process, split(base_name(name), ""));
    finding->fixes.items->text = format("remove that link or copy, then %s", finding->fixes.items->text);
    return finding;
}

/* The owner to keep: the one for the CUDA in use, or the GPU build. */
static const struct package *wanted_owner(const struct process *process, packages owners)
{
    const char *suffix = format("*-cu%d *-gpu", cuda_major_for(process, ""));
    each (owner, owners) {
        if (matches(owner->name, suffix))
            return owner;
    }
    each (owner, owners) {
        if (!matches(owner->name, "*-cpu *-cu1[0-9]"))
            return owner;
    }
    return NULL;
}

struct finding *add_conflicting_wheels(struct inquiry *inquiry, enum confidence confidence, const char *path,
                                       packages owners)
{
    strings names = {0}, words = {0}, described = {0};
    each (owner, owners) {
        *list_add(&names) = owner->name;
        *list_add(&words) = shell_word(owner->name);
        *list_add(&described) = format("%s %s", owner->name, owner->version);
    }
    struct finding *finding = finding_add(inquiry, "conflicting-wheels", confidence,
                                          "%s have overwritten each other's files", in_words(names, 4));
    finding_evidence(finding, "%s belongs to both %s", path, in_words(described, 4));
    const struct package *wanted = wanted_owner(inquiry->process, owners);
    const char *installer = installer_for(owners.items);
    finding_fix(finding, "%s uninstall %s%s && %s install %s", installer, equal(installer, "uv pip") ? "" : "-y ",
                join(words, " "), installer,
                wanted ? shell_word(format("%s==%s", wanted->name, wanted->version))
                       : "THE-ONE-THAT-YOUR-FRAMEWORK-NEEDS");
    return finding;
}

/* Whether a fault of this library can be what went wrong. */
static bool is_implicated(const struct inquiry *inquiry, const char *path)
{
    const char *stem = format("%.8s", base_name(path)); /* covers the parts of cuDNN and of cuBLAS */
    const struct failure *calls[] = {inquiry->failure, inquiry->outer};
    if (has_error(inquiry))
        return false;
    for (size_t i = 0; i < 2; i++) {
        if (calls[i] && calls[i]->library && starts_with(base_name(calls[i]->library), stem) &&
            !equal(calls[i]->domain, "driver"))
            return true;
    }
    each (problem, inquiry->problems) {
        if (contains(problem->load->error, stem))
            return true;
    }
    each (frame, inquiry->process->end.stack.native) {
        if (frame->module && starts_with(base_name(frame->module), stem))
            return true;
    }
    return false;
}

static void weigh(struct inquiry *inquiry, struct finding *finding, bool is_cause)
{
    if (!is_cause) {
        as_obstacle(finding)->confidence = CERTAIN;
        return;
    }
    finding->confidence = LIKELY;
    finding_evidence(finding, "running again after the fix would confirm that this is the cause");
    if (inquiry->problems.count)
        about_load(finding, inquiry->problems.items->load);
    else if (!inquiry->failure)
        about_event(finding, inquiry->process->end.order, stack_location(&inquiry->process->end.stack));
}

static void renamed_library(struct inquiry *inquiry)
{
    each (library, inquiry->process->libraries) {
        if (is_renamed(library, library->found_at)) {
            bool is_cause = is_implicated(inquiry, library->found_at);
            weigh(inquiry, add_renamed_library(inquiry, library, library->found_at), is_cause);
            return;
        }
    }
}

static void conflicting_wheels(struct inquiry *inquiry)
{
    each (library, inquiry->process->libraries) {
        if (library->packages.count > 1 && !finding_with_id(inquiry, "conflicting-wheels")) {
            /* A CPU build that has overwritten the GPU one never asks for the driver. */
            bool ran_on_cpu = library->kind == LIBRARY_FRAMEWORK && !inquiry->run_started_driver &&
                              !has_error(inquiry) && !inquiry->failure && module_is_loaded(inquiry->process->machine);
            bool is_cause = ran_on_cpu || is_implicated(inquiry, library->found_at);
            weigh(inquiry, add_conflicting_wheels(inquiry, CERTAIN, library->path, library->packages), is_cause);
        }
    }
}

static const struct library *stray_cudnn_part(const struct inquiry *inquiry, const struct library *main)
{
    const char *pattern = format("libcudnn_*%s", strstr(main->soname, ".so."));
    each (part, inquiry->process->libraries) {
        if (part->kind == LIBRARY_NVIDIA && matches(part->soname, pattern) &&
            !equal(directory_of(part->path), directory_of(main->path)))
            return part;
    }
    each (problem, inquiry->problems) {
        each (need, problem->load->rivals) {
            if (need->file && matches(need->name, pattern) &&
                !equal(directory_of(need->file->path), directory_of(main->path)))
                return need->file;
        }
    }
    return NULL;
}

static void cudnn_sublibrary_mix(struct inquiry *inquiry)
{
    const struct library *main = loaded_library(inquiry->process, "libcudnn.so.[0-9] libcudnn.so.[0-9][0-9]");
    const struct library *stray = main && main->soname ? stray_cudnn_part(inquiry, main) : NULL;
    bool is_cause = stray && is_implicated(inquiry, main->found_at);
    bool same_version = stray && main->version && stray->version &&
                        (is_version_of(main->version, stray->version) || is_version_of(stray->version, main->version));
    if (!stray || (same_version && !is_cause))
        return;
    struct finding *finding =
        finding_add(inquiry, "cudnn-sublibrary-mix", CERTAIN, "cuDNN's parts come from different installations");
    finding_evidence(finding, "%s is version %s", main->path, main->version ? main->version : "unknown");
    finding_evidence(finding, "%s is version %s%s", stray->path, stray->version ? stray->version : "unknown",
                     stray->rule ? format(", found by %s", stray->rule) : "");
    if (equal(stray->rule, "LD_LIBRARY_PATH"))
        fix_set(finding_fix(finding, "take %s out of LD_LIBRARY_PATH", directory_of(stray->found_at)),
                "LD_LIBRARY_PATH", path_without(library_path(inquiry->process), directory_of(stray->found_at)));
    finding_fix(finding, "remove the cuDNN in %s, so that only one is visible", directory_of(stray->found_at));
    weigh(inquiry, finding, is_cause);
}

static bool has_package(const struct machine *machine, const char *patterns)
{
    each (package, machine->packages) {
        if (matches(*package, patterns))
            return true;
    }
    return false;
}

/* The package that has GPU support, if the framework that is loaded lacks it. */
static const char *gpu_build_for(const struct process *process, const struct library *library)
{
    const char *file = base_name(library->path),
               *owner = library->packages.count ? library->packages.items->name : NULL;
    int cuda = cuda_of_driver(process->machine->kernel_module) / 1000;
    if (equal(file, "libtorch_cpu.so") && !loaded_library(process, "libtorch_cuda*") &&
        !library_at(process, format("%s/libtorch_hip.so", directory_of(library->path))))
        return equal(installer_of(process), "conda") ? "-c conda-forge pytorch-gpu"
               : cuda == 12                          ? "torch --index-url https://download.pytorch.org/whl/cu126"
                                                     : "torch";
    if (equal(owner, "tensorflow-cpu"))
        return "'tensorflow[and-cuda]'";
    if (equal(owner, "onnxruntime"))
        return "'onnxruntime-gpu[cuda,cudnn]'";
    if (equal(owner, "jaxlib") && !has_package(process->machine, "jax_cuda* jax_rocm*") &&
        !equal(current_variable(process, "JAX_PLATFORMS"), "cpu"))
        return cuda == 12 ? "'jax[cuda12]'" : "'jax[cuda13]'";
    return NULL;
}

static void cpu_only_build(struct inquiry *inquiry)
{
    const struct process *process = inquiry->process;
    if (inquiry->run_started_driver || inquiry->failure || has_error(inquiry) ||
        !count_nodes(process->machine, GPU_NODES, true))
        return;
    each (library, process->libraries) {
        const char *build = library->kind == LIBRARY_FRAMEWORK ? gpu_build_for(process, library) : NULL;
        if (!build)
            continue;
        const struct package *owner = library->packages.items;
        struct finding *finding =
            finding_add(inquiry, "cpu-only-build", LIKELY, "%s is built without CUDA, so it runs on the CPU",
                        owner ? format("%s %s", owner->name, owner->version) : library->path);
        about_event(finding, library->order, NULL);
        finding_evidence(
            finding,
            "the machine has a GPU, and the program never looked for the driver; installing a toolkit changes nothing");
        finding_evidence(finding, "if it is meant to run on the CPU, nothing is wrong");
        const char *installer = installer_of(process);
        bool replaces = owner && !matches(owner->name, "jaxlib") && !equal(installer, "conda");
        finding_fix(finding, "%s%s install %s",
                    replaces ? format("%s uninstall %s%s && ", installer, equal(installer, "pip") ? "-y " : "",
                                      shell_word(owner->name))
                             : "",
                    installer, build);
        return;
    }
}

void explain_installation(struct inquiry *inquiry)
{
    conflicting_wheels(inquiry);
    cudnn_sublibrary_mix(inquiry);
    renamed_library(inquiry);
    cpu_only_build(inquiry);
}
