/*
 * The driver calls whose success is evidence, and the few questions that we put to the driver ourselves.
 *
 * The recorder never starts CUDA. It asks the version at any time, and registers for the log just before the program's
 * own cuInit. Its other questions are read-only, wait for that cuInit to succeed, and are never asked after a fork or
 * during stream capture. Only when kernel faults are asked for does it
 * change a setting. All are asked outside the recorder's lock.
 */
#pragma once

#include "hooks/provider.h"

void driver_before(const struct call *call);
void driver_after(const struct call *call);

/* The current context's device and its memory. `total` is 0 where that is not known. */
struct memory_state {
    int device;
    uint64_t free, total;
};

/* Asks only after a call that ran out of memory. */
struct memory_state driver_memory_state(const struct call *call);

/* These need the lock. */
void memory_state_put(const struct memory_state *memory);

/* Queues what an earlier trace of this process, or of its parent, was told of the driver. */
void driver_retell(void);

/* Queues the runtimes inside NVIDIA's own libraries, if the driver was never started. Healthy runs are spared that. */
void driver_examine_callers(void);
