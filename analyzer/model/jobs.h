/* A job on several hosts, or with `cudatrace run` around each rank, leaves several runs. This finds those that are one.
 */
#pragma once

#include "model/process.h"

/* The IDs of the runs that belong with `newest`, its own included, in order. `headers` are sorted by run. */
strings runs_of_job(processes headers, const char *newest);
