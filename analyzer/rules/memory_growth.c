/* Memory that grows from step to step. A model that is being loaded, or one pass through its layers, also gives a
 * straight line. So the stacks have to show a loop outside the model, or the growth has to outlast any single step. */
#include "rules/memory.h"

#include "model/picture.h"

#include <sys/param.h>

#define ALLOCATIONS_AT_LEAST 8
#define FROM_ONE_LINE_AT_LEAST 16
#define LONGER_THAN_A_STEP_US 30000000
#define MORE_THAN_LAYERS 128
#define SHARED_SEGMENT_BYTES (20 * MIB) /* PyTorch's for smaller tensors, and a piece of an expandable one */
#define STRETCHES 8
#define RISING_AT_LEAST 5

#define LOADING_FUNCTIONS                                                                                              \
    "__init__ _apply load load_* _load* *_load from_pretrained from_config build* init_* _init_* initialize* "         \
    "materialize* deepcopy"

static bool passes_through(const struct stack *stack, size_t from, const char *functions)
{
    for (size_t i = from; i < stack->python.count; i++) {
        if (matches(stack->python.items[i].function, functions))
            return true;
    }
    return false;
}

bool is_users_frame(const struct python_frame *frame)
{
    return has_users_line(&(struct stack){.python = {(struct python_frame *)frame, 1}});
}

static bool is_loading(const struct stack *stack)
{
    each (frame, stack->native) {
        if (!stack->python.count && matches(frame->function, "*load_model* *model_load* *load_tensors* *load_weights*"))
            return true;
    }
    return passes_through(stack, 0, LOADING_FUNCTIONS) && !passes_through(stack, 0, MODEL_FUNCTIONS);
}

bool ran_out_while_loading(const struct shortage *shortage)
{
    const struct stack *stack = shortage->failure ? &shortage->failure->stack : NULL;
    return stack && passes_through(stack, 0, "_apply from_pretrained load_model load_weights load_state_dict") &&
           is_loading(stack);
}

static int64_t total_at(const struct ledger *ledger, int64_t us)
{
    int64_t total = 0;
    each (point, ledger->history)
        total = point->us <= us ? point->total : total;
    return total;
}

/* The first step takes much at once, and may take long, so the first tenth is left out: of the time and of the bytes.
 */
static int64_t after_first_step(const struct ledger *ledger, int64_t start, int64_t end)
{
    int64_t level = total_at(ledger, start) + (total_at(ledger, end) - total_at(ledger, start)) / 10;
    each (point, ledger->history) {
        if (point->us >= start && point->total >= level)
            return MAX(point->us, start + (end - start) / 10);
    }
    return end;
}

/* By a tenth of the whole or more, in most stretches of that time, and without levelling off. */
static struct growth steady_between(const struct ledger *ledger, int64_t start, int64_t end)
{
    struct growth growth = {total_at(ledger, start), total_at(ledger, end), end - start};
    int64_t grown = growth.to - growth.from, stretch = growth.us / STRETCHES, rising = 0;
    for (int i = 0; i < STRETCHES; i++)
        rising +=
            total_at(ledger, start + (i + 1) * stretch) - total_at(ledger, start + i * stretch) > grown / STRETCHES / 4;
    bool is_steady = grown > ledger->total / 10 && rising >= RISING_AT_LEAST &&
                     growth.to - total_at(ledger, end - growth.us / 2) > grown / 8;
    return is_steady ? growth : (struct growth){0};
}

static bool keeps_allocating(const struct allocation_site *site, int64_t end)
{
    return site->count >= ALLOCATIONS_AT_LEAST && end - site->last_us < (end - site->first_us) / 2 &&
           !is_loading(&site->stack);
}

/* What weights and an optimizer's state took in that time. In a short one, any line that has stopped counts too. */
static int64_t taken_once(const struct ledger *ledger, int64_t start, int64_t end)
{
    int64_t bytes = 0;
    each (site, ledger->sites) {
        bool has_stopped =
            end - start < LONGER_THAN_A_STEP_US && site->first_us > start && !keeps_allocating(site, end);
        bytes += has_stopped || (site->last_us > start && is_loading(&site->stack)) ? site->bytes : 0;
    }
    return bytes;
}

enum parting { NOT_IN_A_LOOP, ON_ONE_LINE, AT_TWO_LINES };

/* How two stacks part in a function of the user's, which no model has called. On one line, they are two calls, as in
 * criterion(model(x), y). */
static enum parting parting_of(const struct stack *a, const struct stack *b)
{
    const struct python_frame *shared = NULL; /* the innermost, but for those through which any module is called */
    size_t i = a->python.count, j = b->python.count;
    bool parted = false, at_two_lines = false;
    for (; i > 0 && j > 0 && !parted; i--, j--) {
        const struct python_frame *left = &a->python.items[i - 1], *right = &b->python.items[j - 1];
        bool is_same_function = equal(left->file, right->file) && equal(left->function, right->function);
        parted = !is_same_function || left->line != right->line;
        if (is_same_function && !matches(left->function, "_wrapped_call_impl _call_impl"))
            shared = left, at_two_lines = parted;
    }
    bool is_users = (parted || i != j) && shared && is_users_frame(shared) &&
                    !passes_through(a, (size_t)(shared - a->python.items), MODEL_FUNCTIONS);
    return !is_users ? NOT_IN_A_LOOP : at_two_lines ? AT_TWO_LINES : ON_ONE_LINE;
}

/* Over many turns of a loop, nearly all of the growth falls between both sites' first and last allocations. */
static enum parting take_turns(const struct ledger *ledger, const struct allocation_site *a,
                               const struct allocation_site *b)
{
    int64_t shared = total_at(ledger, MIN(a->last_us, b->last_us)) - total_at(ledger, MAX(a->first_us, b->first_us));
    int64_t whole = ledger->total - total_at(ledger, MIN(a->first_us, b->first_us));
    return shared > whole / 4 * 3 ? parting_of(&a->stack, &b->stack) : NOT_IN_A_LOOP;
}

/* How many tensors of one size it holds, or 0 if that cannot be told. */
static int64_t equal_tensors(const struct allocation_site *site)
{
    return site->largest > SHARED_SEGMENT_BYTES && site->bytes / site->largest > site->count / 10 * 9 ? site->count : 0;
}

/* Growth that is over too soon for the history, or comes from one line. One pass through a model reaches a stack once
 * for each layer at most, and code outside the model as often as a single layer's. */
static struct growth counted_growth(const struct ledger *ledger, const struct allocation_site *most, int64_t end)
{
    if (!most || !passes_through(&most->stack, 0, "forward _call_impl"))
        return (struct growth){0};
    struct growth growth = {ledger->total, ledger->total, end - most->first_us, most};
    bool is_repeated = false;
    each (site, ledger->sites) {
        if (!keeps_allocating(site, end))
            continue;
        growth.from -= MIN(site->bytes, growth.from);
        if (passes_through(&site->stack, 0, MODEL_FUNCTIONS) || !has_users_line(&site->stack) ||
            end - site->first_us < growth.us / 2)
            continue;
        growth.is_certain |= equal_tensors(site) > MORE_THAN_LAYERS;
        is_repeated |= site->count >= FROM_ONE_LINE_AT_LEAST && equal_tensors(most) / 3 >= site->count;
    }
    growth.may_be_one_pass = !is_repeated && !growth.is_certain;
    is_repeated |= equal_tensors(most) > 2 * MORE_THAN_LAYERS;
    return (is_repeated || growth.is_certain) && growth.from < growth.to / 2 ? growth : (struct growth){0};
}

struct growth growth_of(const struct shortage *shortage)
{
    const struct ledger *ledger = shortage->ledger;
    if (!ledger || !ledger->history.count || !shortage->process->last_launch ||
        (shortage->failure && is_loading(&shortage->failure->stack)))
        return (struct growth){0};
    int64_t birth = ledger->history.items[0].us, end = ledger->history.items[ledger->history.count - 1].us;
    const struct allocation_site *most = NULL;
    each (site, ledger->sites)
        most = keeps_allocating(site, end) && (!most || site->bytes > most->bytes) ? site : most;

    int64_t start = after_first_step(ledger, most ? most->first_us : birth + (end - birth) / 4, end);
    struct growth growth = steady_between(ledger, start, end);
    if (!growth.us || taken_once(ledger, start, end) > (growth.to - growth.from) / 4)
        return counted_growth(ledger, most, end);
    growth.site = most;
    growth.is_certain = growth.us >= LONGER_THAN_A_STEP_US;
    /* A loop of one line is as often over layers, as in x = relu(layer(x)), so it needs more turns than those. */
    bool is_short_loop = false;
    each (site, ledger->sites) {
        enum parting parting = most && keeps_allocating(site, end) ? take_turns(ledger, most, site) : NOT_IN_A_LOOP;
        growth.is_certain |= parting == AT_TWO_LINES;
        is_short_loop |= parting == ON_ONE_LINE && MIN(site->count, most->count) > MORE_THAN_LAYERS;
    }
    /* An expandable segment makes many allocations of one request. */
    bool is_one_line = most && most->count >= FROM_ONE_LINE_AT_LEAST && most->bytes > ledger->total / 2 &&
                       ledger->virtual < most->bytes && !passes_through(&most->stack, 0, MODEL_FUNCTIONS " adam sgd");
    if (growth.is_certain || is_one_line)
        return growth;
    struct growth counted = counted_growth(ledger, most, end);
    return is_short_loop && !counted.is_certain ? growth : counted;
}

void add_growth_evidence(struct finding *finding, struct growth growth)
{
    const char *location = growth.site ? stack_location(&growth.site->stack) : NULL;
    finding_evidence(finding, "it went from %s to %s in %s%s", byte_size(growth.from), byte_size(growth.to),
                     duration_text(growth.us / 1000),
                     location ? format(", and what is allocated at %s keeps adding up", location) : "");
    if (growth.may_be_one_pass && growth.site)
        finding_evidence(finding,
                         "that is %ld equal tensors from one place inside the model: either steps keep their "
                         "results, or one pass has that many layers or time steps",
                         growth.site->count);
}

void fix_growth(struct finding *finding, const struct shortage *shortage, struct growth growth)
{
    const struct allocation_site *site = growth.site;
    if (site && passes_through(&site->stack, 0, "generate"))
        finding_fix(finding, "if it grew within one call of generate(), that is the KV cache: lower max_new_tokens or "
                             "the batch size. Otherwise, stop keeping each call's results on the GPU");
    else if (shortage->refusal.by == PYTORCH || (site && allocator_of(site->module) == PYTORCH))
        finding_fix(finding, "find what each step keeps, such as a loss or an output that goes into a list or a sum: "
                             "it holds that step's whole graph. Unless you will call backward() on it, keep "
                             "loss.item() or output.detach().cpu() instead, and evaluate under torch.no_grad()");
    else
        finding_fix(finding, "free what each step allocates, or allocate it once, before the loop");
}

struct finding *blame_growth(struct inquiry *inquiry, const struct shortage *shortage, struct growth growth)
{
    struct finding *finding =
        offer(inquiry, growth.is_certain ? CERTAIN : LIKELY, "the program's GPU memory grew steadily until it ran out");
    add_growth_evidence(finding, growth);
    show_account(finding, shortage);
    fix_growth(finding, shortage, growth);
    finding_fix(finding, "if all of it is needed at once, as in one pass over layers or time steps, " USE_LESS);
    return finding;
}
