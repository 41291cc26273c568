/* The slots that have a thunk in x86_64/express.S. May run anywhere, except as noted. */
#pragma once

#include "hooks/provider.h"

/* Gives a launch's slot a thunk of its shape, if one is left. Needs the recorder's lock. */
void express_assign(struct slot *slot);

void *express_thunk(const struct slot *slot);
const struct slot *slot_of_express_thunk(const void *address);
