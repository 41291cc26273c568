/* Strings that last for one piece of work. Needs the recorder's lock. */
#pragma once

#include "trace/text.h"

struct scratch {
    size_t used;
    char bytes[128 << 10];
};

/* Returns NULL when there is no room. */
static inline const char *scratch_keep(struct scratch *scratch, const char *string)
{
    size_t size = strlen(string) + 1;
    if (size > sizeof scratch->bytes - scratch->used)
        return NULL;
    scratch->used += size;
    return memcpy(scratch->bytes + scratch->used - size, string, size);
}
