/* Ties a failure to load device code to the image at fault. Needs the recorder's lock. */
#pragma once

#include "facts/stack.h"
#include "hooks/provider.h"

/* Remembers the image of a successful cuLibraryLoadData: the driver compiles it, and fails, only when it is used. */
void images_remember(void *call);

/* Puts the image that a failed call names or was given, if there is one. */
void images_put(const struct call *call);

/* If a call failed to load code and names no image, queues the device code of the modules that could be meant. */
void images_record_candidates(const struct call *call, const struct stack *stack);

/* The module that holds the image of a CUlibrary, or NULL. */
const struct module *images_owner(uint64_t handle);
