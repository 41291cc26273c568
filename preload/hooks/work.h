/*
 * The work that the GPU has been given and is not known to have finished: for each stream, the launches since the last
 * synchronisation that succeeded. This runs on the program's threads at every launch, so it takes no lock and makes no
 * system call, except to meet a new stream. Where it cannot tell, it keeps a launch rather than drop it.
 */
#pragma once

#include "hooks/provider.h"
#include "hooks/x86_64/frame.h"
#include "trace/ring.h"

struct site;

struct launch {
    uint64_t function; /* or the graph */
    uintptr_t caller;
    const struct site *site; /* NULL unless kernel faults were asked for */
    uint32_t grid[3];
    uint32_t capture; /* that it is part of */
    uint16_t block[3];
    bool is_graph;
};

struct stream {
    uint64_t handle, context;
    const struct thread *owner; /* of a per-thread default stream */
    uint32_t launched, finished;
    uint32_t capture; /* that its launches go to instead, or 0 */
    uint32_t mask;    /* of positions in the ring */
    struct launch *ring;
};

extern struct stream streams[STREAMS_MAX];
extern uint32_t stream_count;
extern uint32_t launches_untracked; /* for want of room for their streams */

#define STREAM_LEGACY 1
#define STREAM_PER_THREAD 2

void work_before(const struct call *call);
void work_after(const struct call *call);

/* The short way for a launch that has succeeded. */
void work_note_launch(const struct call *call);

/* The function that a call launches, or 0. */
uint64_t work_function(const struct call *call);
