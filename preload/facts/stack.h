/* Native stacks, through LLVM's libunwind. Needs the recorder's lock; safe in a crash. */
#pragma once

#include <stddef.h>
#include <stdint.h>
#include <ucontext.h>

#define STACK_FRAMES_MAX 64

struct stack {
    size_t count;
    uintptr_t addresses[STACK_FRAMES_MAX]; /* inside the instruction that called or faulted, innermost first */
    const uintptr_t *return_slots[STACK_FRAMES_MAX]; /* where a call leaves its return address */
};

/* Walks from a signal's context, or from here if it is NULL. The shim's own frames are left out. */
void stack_capture(struct stack *stack, const ucontext_t *interrupted);

/* Drops the frames from the first on whose return address is not in its slot, as after a signal. */
void stack_keep_returns(struct stack *stack);

/* Leaves a walk that has faulted or that libunwind gave up on, keeping the frames so far. Returns if none is under
 * way. */
void stack_abandon(void);

/* Puts the frames, with their modules and function names. */
void stack_put(const char *key, const struct stack *stack);
