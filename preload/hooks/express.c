#include "hooks/express.h"

#include "cudatrace/format.h"

#define SHAPE(words, work) {words, work},

static const struct {
    uint8_t stack_words, work;
} shapes[] = {EXPRESS_THUNKS(SHAPE)};

struct slot *express_slots[COUNT(shapes)];

/* A library that is loaded again finds its own thunks. */
void express_assign(struct slot *slot)
{
    if (has_shadow_stack()) /* on which every return must match a call */
        return;
    for (size_t i = 0; i < COUNT(shapes) && !slot->express; i++) {
        if (shapes[i].stack_words == slot->stack_words && shapes[i].work == slot->work &&
            (!express_slots[i] || express_slots[i] == slot)) {
            express_slots[i] = slot;
            slot->express = (uint8_t)(i + 1);
        }
    }
}

void *express_thunk(const struct slot *slot)
{
    return (void *)(express_thunks + (size_t)(slot->express - 1) * EXPRESS_THUNK_BYTES);
}

const struct slot *slot_of_express_thunk(const void *address)
{
    size_t index = ((uintptr_t)address - (uintptr_t)express_thunks) / EXPRESS_THUNK_BYTES;
    return index < COUNT(shapes) ? express_slots[index] : NULL;
}
