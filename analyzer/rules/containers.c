/* A container beside its host, where cudatrace has seen both. */
#include <string.h>

#include "model/describe.h"
#include "rules/host.h"
#include "rules/rules.h"

static const char *side_text(const struct machine *machine, const struct library *driver, bool usable_only)
{
    size_t gpus = count_nodes(machine, GPU_NODES, usable_only);
    const char *version = driver && contains(driver->version, ".") ? driver->version : NULL;
    return format("%s and %s", gpus ? format("%zu GPU%s", gpus, gpus == 1 ? "" : "s") : "no GPU",
                  !driver   ? "no driver library"
                  : version ? format("driver %s", version)
                            : "a driver library");
}

static void describe_runtime(struct finding *finding, const struct host_side *host)
{
    strings settings = {0};
    each (setting, host->settings)
        *list_add(&settings) = format("%s = %s", setting->name, setting->value);
    finding_evidence(finding, "the NVIDIA Container Toolkit is %s on the host",
                     host->toolkit ? "installed" : "not installed");
    if (settings.count)
        finding_evidence(finding, "its settings: %s", join(settings, ", "));
    if (host->cdi.count)
        finding_evidence(finding, "CDI describes the GPUs in %s", in_words(host->cdi, 3));
}

static void lead_with_fix(struct finding *finding, const char *text)
{
    finding_fix(finding, "%s", text);
    list_move_to_front(&finding->fixes, finding->fixes.count - 1);
}

/* Asking for a GPU cannot work until the host is set up to pass one. */
static void refine_causes(struct inquiry *inquiry, const struct host_side *host)
{
    const char *container = inquiry->process->machine->container;
    struct finding *absent = finding_with_id(inquiry, "container-gpu-not-injected");
    const char *set_up = equal(container, "podman")
                             ? "sudo nvidia-ctk cdi generate --output=/etc/cdi/nvidia.yaml"
                             : "sudo nvidia-ctk runtime configure --runtime=docker, and restart docker";
    if (absent && host->refused)
        finding_evidence(absent, "the engine refused %s", host->refused);
    if (absent && (host->refused || (!host->toolkit && !host->cdi.count && matches(container, "docker podman")))) {
        const char *then = absent->fixes.count ? absent->fixes.items->text : "start the container with a GPU";
        absent->fixes.count = 0;
        finding_fix(absent, "on the host, %srun %s; then %.*s",
                    host->toolkit ? "" : "install the NVIDIA Container Toolkit, ", set_up, (int)strcspn(then, ";"),
                    then);
    }

    struct finding *denied = finding_with_id(inquiry, "cgroup-device-denied");
    if (denied && equal(variable_value(host->settings, "no-cgroups"), "true")) {
        finding_evidence(denied, "the host's NVIDIA container runtime has no-cgroups = true, so it grants no device");
        lead_with_fix(denied, "set no-cgroups = false in the host's /etc/nvidia-container-runtime/config.toml, and "
                              "recreate the container");
    }
}

void compare_with_host(struct inquiry *inquiry)
{
    const struct process *process = inquiry->process;
    const struct host_side *host = process->host_side;
    if (!host || !process->machine || (process->is_snapshot && process->no_probe))
        return;
    refine_causes(inquiry, host);

    const struct library *driver = loaded_library(process, "libcuda.so.1 libcuda.so.*.*");
    if (!driver && !has_error(inquiry))
        return;
    struct finding *note =
        as_note(finding_add(inquiry, "host-comparison", CERTAIN, "the host has %s; the container %s %s",
                            side_text(host->machine, host->driver, false), driver ? "has" : "found",
                            side_text(process->machine, driver, true)));
    if (host->probe)
        finding_evidence(note, "the same probe %s on the host", host->probe);
    if (host->machine->kernel_module)
        finding_evidence(note, "the host's kernel module is %s", host->machine->kernel_module);
    if (module_is_loaded(host->machine) && (host->probe || has_error(inquiry)))
        describe_runtime(note, host);
}
