/* What `cudatrace run` does once the command has ended. */
#pragma once

#include "cli/launch.h"
#include "report/report.h"

/* Completes the command's traces, and prints their report. Returns NULL if there is no trace. */
const struct report *report_on(const struct launch *launch, struct outcome outcome, struct style style);

/* Runs the command once more, if changing its environment is all that the fix takes. Returns the last run's outcome. */
struct outcome try_fix(struct launch *launch, const struct report *report, struct outcome first, struct style style);
