/* Who, outside NVIDIA's libraries, is behind a call. */
#pragma once

#include "core/calls.h"
#include "core/thread.h"
#include "facts/stack.h"

/* Returns that return address. `stack` is left empty unless it had to be walked. It also corrects the call around this
 * one, since a longjmp or an exception can leave a call without its thunk knowing. Needs the recorder's lock. */
uintptr_t first_outside_caller(struct call *call, struct stack *stack);

/* The path that first_outside_caller has kept for this call, or NULL. Needs the lock. */
const struct call_path *call_path_kept(const struct call *call);

/* Needs no lock, for a path that only this thread and its signal handlers change. */
bool call_came_by(const struct call *call, const struct call_path *path);
