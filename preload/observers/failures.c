#include "observers/failures.h"

#include "core/lock.h"
#include "core/tracing.h"
#include "facts/python.h"
#include "facts/stack.h"
#include "observers/addresses.h"
#include "observers/call_context.h"
#include "observers/capture_origins.h"
#include "observers/compiler_log.h"
#include "observers/destroyed.h"
#include "observers/gpu_memory.h"
#include "observers/images.h"
#include "observers/list.h"
#include "observers/load_failures.h"
#include "observers/outside_caller.h"
#include "observers/progress.h"
#include "observers/suspects.h"
#include "trace/memory.h"
#include "trace/record.h"
#include "trace/text.h"

#define INVALID_CONTEXT 201

#define FAILURES_MAX 1024
#define CALLERS_MAX 64 /* for one call and code; further callers count as one */
#define RECURRENCES_IN_FULL                                                                                            \
    16                    /* how often running out of memory again, after a recovery or a launch, is written in full */
#define WORDS_COMPARED 12 /* of the arguments */
#define SUCCESSES_TO_CHECK 1024
#define CODES_TRACKED 16381 /* pairs of a call and a code, by hash */

struct failure {
    const struct slot *slot;
    int code, id;
    uintptr_t caller;
    uint64_t count; /* count_repeat changes it without the lock */
    uint64_t written_count, recurrences;
    uint64_t progress;           /* as it stood at its latest occurrence */
    uint32_t successes_to_check; /* before its recovery is given up on */
    bool recovered, written_recovered;
    uint64_t words[WORDS_COMPARED]; /* of its latest occurrence */
};

static struct {
    unsigned written_in;
    int last_id;
    size_t added;
    bool code_written[CODES_TRACKED];
    struct failure failures[FAILURES_MAX];
} table;

struct occurrence {
    const struct call *call;
    struct memory_state memory;
    struct compiler_log log;
    struct stack stack;
};

static struct failure *failures_end(void)
{
    return table.failures + (table.added < FAILURES_MAX ? table.added : FAILURES_MAX);
}

static bool is_power_of_two(uint64_t number)
{
    return (number & (number - 1)) == 0;
}

static void record_update(struct failure *failure)
{
    failure->written_count = failure->count;
    failure->written_recovered = failure->recovered;
    if (!failure->id)
        return;
    record_begin("update");
    put_number("id", failure->id);
    put_number("count", (int64_t)failure->written_count);
    put_flag("recovered", failure->recovered);
    put_flag("standing", failure->progress == progress_count());
    record_end(budget_spent(BUDGET_FAILURES) ? BUDGET_FACTS : BUDGET_FAILURES);
}

static void put_code(const struct call *call)
{
    const struct provider *provider = call->slot->provider;
    int code = call->result;
    char name[80];
    const char *domain = domains[provider->domain].name;
    put_string("domain", domain);
    put_number("code", code);
    if (!error_name(provider->numbering, code, name))
        return;
    put_string("name", name);
    if (provider->domain == DOMAIN_runtime && !equal(provider->numbering, domain))
        put_number("current_code", call_code(call));
}

static bool concerns_driver_choice(const struct call *call)
{
    return error_matches(call->slot->provider->numbering, call->result,
                         "*STUB_LIBRARY *StubLibrary *InsufficientDriver *PTX_VERSION *PtxVersion *INVALID_IMAGE "
                         "*_MISMATCH *COMPAT_NOT_SUPPORTED* *NO_DEVICE");
}

static void record_failure(struct failure *failure, struct occurrence *occurrence)
{
    const struct call *call = occurrence->call;
    const struct thread *thread = call->thread;
    bool *code_written =
        &table.code_written[((uintptr_t)call->slot / sizeof *call->slot * 1021 + call->result) % CODES_TRACKED];
    bool crowded = budget_spent(BUDGET_FAILURES);
    if (crowded && *code_written) {
        tracing_note_gap(GAP_FULL);
        return;
    }
    *code_written = true;
    failure->id = ++table.last_id;
    failure->written_count = failure->count = 1;
    failure->written_recovered = false;
    if (!occurrence->stack.count)
        stack_capture(&occurrence->stack, NULL);
    providers_record();
    NOTIFY_OBSERVERS(before_failure_record, call);
    if (concerns_driver_choice(call))
        load_record_driver_choices();
    images_record_candidates(call, &occurrence->stack);

    record_begin("failure");
    put_number("id", failure->id);
    call_name_put("api", call->slot);
    put_code(call);
    put_string("library", call->slot->provider->module->name);
    put_number("thread", sys(gettid));
    arguments_put(call);
    launched_kernel_put(call);
    call_name_put("within", call->outer);
    if (thread->inner_failure && (int32_t)(thread->inner_failure_head - call->head) > 0)
        put_number("cause", thread->inner_failure);
    memory_state_put(&occurrence->memory);
    images_put(call);
    compiler_log_put(&occurrence->log);
    compile_options_put(call);
    capture_origin_put(call);
    destroyed_argument_put(call);
    put_flag("never_had_context",
             call_code(call) == INVALID_CONTEXT && thread == this_thread && !thread->had_context && !thread->context);
    notes_put(thread, call->head);
    recent_calls_put(thread, thread->head - 1);
    python_stack_put();
    stack_put("stack", &occurrence->stack);
    bad_pointer_put(call);
    record_end(crowded ? BUDGET_NEW_CODES : BUDGET_FAILURES);
}

static struct failure *find_or_add(const struct call *call, uintptr_t caller)
{
    size_t callers = 0;
    for (struct failure *failure = table.failures; failure < failures_end(); failure++) {
        if (failure->slot == call->slot && failure->code == call->result &&
            (failure->caller == caller || ++callers > CALLERS_MAX))
            return failure;
    }
    /* When the table is full, the oldest entry makes room, so a late failure always finds a place. */
    struct failure *failure = &table.failures[table.added++ % FAILURES_MAX];
    if (table.added > FAILURES_MAX && failure->count != failure->written_count)
        record_update(failure);
    *failure = (struct failure){.slot = call->slot, .code = call->result, .caller = caller};
    return failure;
}

static void forget_if_new_trace(void)
{
    if (!first_time_in_trace(&table.written_in))
        return;
    table.added = 0;
    memset(table.code_written, 0, sizeof table.code_written);
}

static void watch_for_recovery(struct failure *failure, const struct call *call)
{
    for (int word = 0; word < WORDS_COMPARED && word < ARGUMENT_REGISTERS + call->slot->stack_words; word++)
        failure->words[word] = ARGUMENT(call, word);
    failure->recovered = false;
    failure->successes_to_check = SUCCESSES_TO_CHECK;
    __atomic_or_fetch(&call->slot->watch_after, WATCH_RECOVERY, __ATOMIC_RELAXED);
}

static bool is_out_of_memory(const struct call *call)
{
    return error_matches(call->slot->provider->numbering, call->result, "*OUT_OF_MEMORY *MemoryAllocation");
}

static struct last_failure *last_failure_like(const struct call *call)
{
    return &call->thread->last_failures[call->outer != NULL];
}

static void note_if_inner(const struct call *call, int id)
{
    if (!call->outer)
        return;
    call->thread->inner_failure = id;
    call->thread->inner_failure_head = call->thread->head;
}

struct note_request {
    const struct call *call;
    struct memory_state memory;
    struct compiler_log log;
};

static void note(void *context)
{
    const struct note_request *request = context;
    const struct call *call = request->call;
    struct occurrence occurrence;
    occurrence.call = call;
    occurrence.memory = request->memory;
    occurrence.log = request->log;
    uintptr_t caller = first_outside_caller((struct call *)call, &occurrence.stack);
    forget_if_new_trace();
    struct failure *failure = find_or_add(call, caller);
    bool recurred = failure->recovered || (failure->count && failure->progress != progress_count());
    failure->recurrences += recurred;
    uint64_t count = __atomic_add_fetch(&failure->count, 1, __ATOMIC_RELAXED);
    bool in_full = count == 1 || (recurred && failure->recurrences < RECURRENCES_IN_FULL && is_out_of_memory(call));
    bool to_write = in_full || is_power_of_two(recurred ? failure->recurrences : count);
    if (to_write) {
        tracing_begin();
        if (table.written_in != tracing_generation()) { /* the file has just gone out of reach */
            forget_if_new_trace();
            failure = find_or_add(call, caller);
            in_full = true;
        }
    }
    watch_for_recovery(failure, call);
    failure->progress = progress_count();
    progress_watch_next_launch(to_write);
    if (in_full)
        record_failure(failure, &occurrence);
    else if (to_write)
        record_update(failure);
    if (to_write)
        tracing_commit();
    note_if_inner(call, failure->id);
    const struct call_path *path = call_path_kept(call);
    if (path && call->thread == this_thread)
        *last_failure_like(call) = (struct last_failure){failure, failure->id, table.written_in, *path};
}

/* The same operation has the same inputs, and is no smaller. */
static bool is_same_operation(const struct call *call, const struct failure *failure, bool may_be_larger)
{
    struct argument argument;
    for (const char *cursor = row_arguments(call->slot->row); argument_next(&cursor, &argument);) {
        if (argument.kind == 'o' || argument.word >= WORDS_COMPARED)
            continue;
        uint64_t now = ARGUMENT(call, argument.word), then = failure->words[argument.word];
        bool narrow = argument.kind == 'i' || argument.kind == 'u';
        if (narrow ? (uint32_t)now != (uint32_t)then : argument.kind == 'z' && may_be_larger ? now < then : now != then)
            return false;
    }
    return true;
}

/* The lock costs four system calls, so a repeat that changes only its count goes without. What it reads may be changing
 * under another thread's lock. At worst, the repeat then counts as having come just before that change. A child of
 * vfork that repeats its parent's failure is counted with it. */
static bool count_repeat(const struct call *call)
{
    const struct last_failure *last = last_failure_like(call);
    struct failure *failure = last->failure;
    if (!failure || !last->id || last->trace != tracing_generation())
        return false;
    uint64_t count = __atomic_load_n(&failure->count, __ATOMIC_RELAXED);
    bool is_unchanged = failure->id == last->id && failure->slot == call->slot && failure->code == call->result &&
                        failure->successes_to_check == SUCCESSES_TO_CHECK && failure->progress == progress_count();
    if (!is_unchanged || is_power_of_two(count + 1) || !call_came_by(call, &last->path) ||
        !is_same_operation(call, failure, false) ||
        !__atomic_compare_exchange_n(&failure->count, &count, count + 1, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
        return false;
    note_if_inner(call, last->id);
    return true;
}

/* NCCL's codes say little, and its last message says the rest. Reading it leaves it in place. */
static void note_nccl_message(const struct call *call)
{
    const struct provider *provider = call->slot->provider;
    if (provider->domain != DOMAIN_nccl || !in_own_process())
        return;
    const char *(*last_error)(void *) = symbol_address(provider->module->map, "ncclGetLastError");
    const char *message = last_error ? last_error(NULL) : NULL;
    struct note *kept = message && *message ? thread_note() : NULL;
    if (kept) {
        kept->in_call = true;
        kept->head = call->head; /* the ring has moved on, and the next call would take it for its own */
        memory_argument_string(message, kept->text, sizeof kept->text);
    }
}

void failures_note(const struct call *call)
{
    note_nccl_message(call);
    if (count_repeat(call) || !in_own_process())
        return;
    struct note_request request = {call, memory_state_after(call), compiler_log_after(call)};
    run_locked(note, &request);
    compiler_log_free(&request.log);
}

static void note_success(void *context)
{
    const struct call *call = context;
    bool waiting = false, written = false;
    forget_if_new_trace();
    for (struct failure *failure = table.failures; failure < failures_end(); failure++) {
        if (failure->slot != call->slot || failure->recovered)
            continue;
        failure->recovered = is_same_operation(call, failure, true);
        failure->successes_to_check -= failure->successes_to_check != 0;
        waiting |= !failure->recovered && failure->successes_to_check;
        if (failure->recovered && !failure->written_recovered) {
            record_update(failure);
            written = true;
        }
    }
    if (written)
        tracing_commit();
    if (!waiting)
        __atomic_and_fetch(&call->slot->watch_after, ~WATCH_RECOVERY, __ATOMIC_RELAXED);
}

void failures_note_success(const struct call *call)
{
    if (in_own_process())
        run_locked(note_success, (void *)call);
}

void failures_record_totals(void)
{
    forget_if_new_trace();
    for (struct failure *failure = table.failures; failure < failures_end(); failure++) {
        if (failure->count != failure->written_count || failure->recovered != failure->written_recovered)
            record_update(failure);
    }
}
