/* The slots that have a stub in x86_64/queries.S. May run anywhere, except as noted. */
#pragma once

#include "hooks/provider.h"

/* Gives a slot a stub, if one is left. Needs the recorder's lock. */
void query_assign(struct slot *slot);

/* Lets a slot's calls take the shorter way, or sends them through its thunk until one succeeds again. */
void query_shorten(struct slot *slot, bool shortened);

/* For the child of a fork, where what succeeded in its parent fails. */
void queries_watch_again(void);
void *query_stub(const struct slot *slot);
const struct slot *slot_of_query_stub(const void *address);
