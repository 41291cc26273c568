#include "observers/outside_caller.h"

#include "trace/memory.h"
#include "trace/text.h"

#define PATHS 64

/* A walk takes tens of microseconds. So the way from a call to its outside caller is kept, and afterwards recognised by
 * the return addresses on it. */
static struct call_path paths[PATHS];

static bool is_nvidias(uintptr_t address)
{
    const struct module *module = module_at(address);
    return module && module->kind == LIBRARY_NVIDIA;
}

static uint64_t key_of(const struct call *call)
{
    uint64_t unloads = __atomic_load_n(&modules_unloads, __ATOMIC_RELAXED);
    return hash_word(hash_word(hash_word(unloads, (uintptr_t)call), call->caller), (uintptr_t)call->outer);
}

/* Innermost first, so that a word is read only where the frames below it are the known ones. */
bool call_came_by(const struct call *call, const struct call_path *path)
{
    uint64_t key = key_of(call);
    if (!path->count || path->key != key)
        return false;
    for (size_t i = 0; i < path->count; i++) {
        /* A signal handler may have put the path of another stack here, so the key is read again. */
        const uintptr_t *slot = __atomic_load_n(&path->returns[i].slot, __ATOMIC_ACQUIRE);
        if (path->key != key || !memory_known((uintptr_t)slot, sizeof *slot) ||
            plain_return_address(*slot) != path->returns[i].address)
            return false;
    }
    return true;
}

const struct call_path *call_path_kept(const struct call *call)
{
    const struct call_path *path = &paths[key_of(call) % PATHS];
    return call_came_by(call, path) ? path : NULL;
}

static void keep(struct call_path *path, uint64_t key, const struct stack *stack, size_t count)
{
    if (count > PATH_FRAMES)
        return;
    *path = (struct call_path){key, count};
    for (size_t i = 0; i < count; i++) {
        path->returns[i].slot = stack->return_slots[i];
        path->returns[i].address = stack->addresses[i] + 1;
    }
}

uintptr_t first_outside_caller(struct call *call, struct stack *stack)
{
    uint64_t key = key_of(call);
    struct call_path *path = &paths[key % PATHS];
    stack->count = 0;
    if (call_came_by(call, path))
        return path->returns[path->count - 1].address;

    bool is_outside = !is_nvidias(call->caller);
    if (is_outside && !call->outer) {
        *path = (struct call_path){key, 1, {{&call->caller, call->caller}}};
        return call->caller;
    }
    stack_capture(stack, NULL);
    bool was_abandoned = call->outer && stack->outside_calls;
    if (was_abandoned)
        call->outer = call->thread->current = NULL;
    for (size_t i = 0; !is_outside && i < stack->count; i++) {
        if (is_nvidias(stack->addresses[i]))
            continue;
        if (!was_abandoned)
            keep(path, key, stack, i + 1);
        return stack->addresses[i] + 1;
    }
    return call->caller;
}
