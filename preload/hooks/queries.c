#include "hooks/queries.h"

void *query_targets[QUERIES_MAX];
static struct slot *query_slots[QUERIES_MAX];

/* A library that is loaded again finds its own stubs. */
void query_assign(struct slot *slot)
{
    for (size_t i = 0; i < QUERIES_MAX && !slot->query; i++) {
        if (!query_slots[i] || query_slots[i] == slot) {
            query_slots[i] = slot;
            slot->query = (uint8_t)(i + 1);
        }
    }
    query_shorten(slot, false);
}

void query_shorten(struct slot *slot, bool shortened)
{
    if (!slot->query)
        return;
    __atomic_store_n(&query_targets[slot->query - 1], shortened ? slot->real : slot_full_thunk(slot), __ATOMIC_RELAXED);
    if (shortened)
        __atomic_and_fetch(&slot->watch_after, ~WATCH_QUERY, __ATOMIC_RELAXED);
    else
        __atomic_or_fetch(&slot->watch_after, WATCH_QUERY, __ATOMIC_RELAXED);
}

void queries_watch_again(void)
{
    for (size_t i = 0; i < QUERIES_MAX && query_slots[i]; i++)
        query_shorten(query_slots[i], false);
}

void *query_stub(const struct slot *slot)
{
    return (void *)(query_stubs + (size_t)(slot->query - 1) * QUERY_STUB_BYTES);
}

const struct slot *slot_of_query_stub(const void *address)
{
    size_t index = ((uintptr_t)address - (uintptr_t)query_stubs) / QUERY_STUB_BYTES;
    return index < QUERIES_MAX ? query_slots[index] : NULL;
}
