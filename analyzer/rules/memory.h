/* The causes of a shortage of GPU memory. A `blame` offers a finding, or returns NULL if it does not apply. */
#pragma once

#include "model/shortage.h"
#include "rules/witness.h"

#define DROP_CACHES "`sync; echo 3 | sudo tee /proc/sys/vm/drop_caches`"

#define USE_LESS "use less: a smaller batch or model, a shorter context, or lower precision"
#define MODEL_FUNCTIONS "forward _call_impl backward _engine_run_backward"

/* In memory_account.c: the request, the GPU, its parts, and the lines that took most. */
void show_account(struct finding *finding, const struct shortage *shortage);

/* In memory_growth.c. */
struct growth {
    int64_t from, to, us; /* all 0 if it did not grow steadily */
    const struct allocation_site *site;
    bool is_certain;      /* the program went round a loop of its own, or took longer than any one step does */
    bool may_be_one_pass; /* only the number of a model's tensors speaks for a loop */
};
struct growth growth_of(const struct shortage *shortage);
void add_growth_evidence(struct finding *finding, struct growth growth);
void fix_growth(struct finding *finding, const struct shortage *shortage, struct growth growth);
struct finding *blame_growth(struct inquiry *inquiry, const struct shortage *shortage, struct growth growth);
bool ran_out_while_loading(const struct shortage *shortage);
bool is_users_frame(const struct python_frame *frame);

/* In memory_phases.c. */
struct phase {
    enum { PHASE_CHECKPOINT, PHASE_PREDICTIONS, PHASE_OPTIMIZER } kind;
    const char *files, *functions; /* of a frame that shows it */
    const char *summary, *evidence, *fix, *other_fix;
};
const struct phase *phase_of(const struct shortage *shortage); /* or NULL */
struct finding *blame_phase(struct inquiry *inquiry, const struct shortage *shortage, const struct phase *phase);

/* In memory_neighbours.c. */
int64_t others_hold(const struct shortage *shortage);
bool is_mostly_contexts(const struct shortage *shortage);
struct finding *blame_neighbours(struct inquiry *inquiry, const struct shortage *shortage);
void fix_neighbours(struct finding *finding, const struct shortage *shortage);

/* In memory_frameworks.c. */
struct finding *blame_preallocation(struct inquiry *inquiry, const struct shortage *shortage);
struct finding *blame_fragmentation(struct inquiry *inquiry, const struct shortage *shortage);
void fix_preallocation(struct finding *finding, const struct process *holder, enum allocator allocator);
void fix_caches(struct finding *finding, const struct shortage *shortage);
void fix_variable(struct fix *fix, const struct process *process, const char *name, const char *value);
int64_t held_by(const struct shortage *shortage, enum allocator allocator);

/* The variable that configures this PyTorch's allocator, and its value with one setting changed. */
const char *allocator_variable(const struct process *process);
const char *with_setting(const char *settings, const char *key, const char *value);

/* JAX or TensorFlow, if a process has taken a large pool of theirs at once. `ledger` may be NULL. */
enum allocator preallocator_in(const struct process *process, const struct ledger *ledger, int64_t held, int64_t total);

/* In memory_limits.c. */
bool is_at_own_limit(const struct shortage *shortage);
struct finding *blame_own_limit(struct inquiry *inquiry, const struct shortage *shortage);
void fix_vllm(struct finding *finding, const struct shortage *shortage);
