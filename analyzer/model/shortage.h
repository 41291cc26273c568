/* Where a GPU's memory was when a process ran short: one account from the driver's figures, the ledgers of the run,
 * NVML's list and the framework's message, whichever of them there are. */
#pragma once

#include "model/allocators.h"
#include "model/ledger.h"
#include "model/run.h"

#define MIB (1L << 20)
#define GIB (1L << 30)

/* What a context and its code take, seldom more: 796 MiB after a training step on an H200. */
#define CONTEXT_BYTES GIB

enum part_kind {
    PART_LIBRARY,     /* of this process */
    PART_CONTEXT,     /* NVML's figure for this process, less its libraries */
    PART_RUN_PROCESS, /* with its context only if `is_from_nvml` */
    PART_STRANGER,
    PART_REMAINDER, /* the driver's figure, less all the others; negative if they were taken at different moments */
};

struct memory_part {
    enum part_kind kind;
    const char *name;
    int64_t bytes, pid;
    enum allocator allocator;
    bool is_from_nvml;
    const struct process *process; /* one of the run, if it has a trace */
    const struct ledger *ledger;   /* and its figures at that time */
    const struct gpu_user *user;
};

struct shortage {
    const struct process *process;
    const struct gpu *gpu;
    const struct failure *failure; /* NULL if the driver refused nothing */
    size_t order;
    struct refusal refusal;
    const struct ledger *ledger;
    int64_t asked, total, free; /* `asked` is 0 and `free` -1 if unknown */
    bool free_is_estimated;     /* from what was free earlier, and what this process took since */
    bool own_is_measured;       /* by NVML */
    int64_t own;                /* this process's parts together */
    int64_t remainder;
    int64_t in_run, strangers;      /* what other processes hold at least, as far as that can be told */
    LIST(struct memory_part) parts; /* by kind, and then the largest first */
};

/* At a failed call, or else at the record with this `order`. `gpu` is used unless the framework names another. */
struct shortage *shortage_at(const struct run *run, const struct process *process, const struct gpu *gpu,
                             const struct failure *failure, size_t order);

/* The last ledger of a device from before a place in the trace, or NULL. */
const struct ledger *ledger_before(const struct process *process, int device, size_t order);

/* The one of a shortage on that device, or else the last, with a history if any has one. Takes NULL. */
const struct ledger *telling_ledger(const struct process *process, int device, const struct shortage *shortage);

/* A ledger's sites, with those of one line taken together, the largest first. */
struct memory_line {
    const char *location, *holder;
    int64_t bytes, count;
};
typedef LIST(struct memory_line) memory_lines;
memory_lines lines_of(const struct ledger *ledger);

bool shares_host_memory(const struct process *process, const struct gpu *gpu);

/* The driver's pools are only asked at a failure. */
int64_t unused_in_pools(const struct shortage *shortage);

/* What a ledger holds beyond its lines. Only its largest stacks are in the trace. */
#define SMALLER_SHARES "in smaller shares, at these or other lines"
