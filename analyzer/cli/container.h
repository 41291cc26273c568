/* Traces containers that an engine starts for us, with a kit mounted into them. */
#pragma once

#include "cli/launch.h"
#include "live/engine.h"
#include "report/report.h"

/* `cudatrace run -- docker run ...`. The report is NULL if there is none. */
struct outcome run_container(const struct launch *launch, const struct engine_run *run, struct style style,
                             const struct report **report);

/* Runs the probe in an image. `engine` may be NULL. Returns the paths of its traces, with the host's
 * side added, or none after complaining. */
strings probe_image(const struct launch *launch, const char *image, const char *engine, strings options,
                    bool host_works);
