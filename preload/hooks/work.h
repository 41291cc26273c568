/*
 * The work that the GPU has been given and is not known to have finished: for each stream, the launches since the last
 * synchronisation that succeeded. This runs on the program's threads at every launch, so it takes no lock and makes no
 * system call, except to meet a new stream. Where it cannot tell, it keeps a launch rather than drop it.
 */
#pragma once

#include "hooks/streams.h"

struct launch {
    uint64_t function; /* or the graph */
    uintptr_t caller;
    const struct site *site; /* NULL unless kernel faults were asked for */
    uint32_t grid[3];
    uint32_t capture; /* that it is part of */
    uint16_t block[3];
    bool is_graph;
};

extern uint32_t launches_untracked; /* for want of room for their streams */

void work_before(const struct call *call);
void work_after(const struct call *call);

/* The short way for a launch that has succeeded. Keeps errno. */
void work_note_launch(const struct call *call);

struct launch work_launch_at(const struct stream *stream, uint32_t position);

/* The function that a call launches, or 0. */
uint64_t work_function(const struct call *call);
