/* Reads a sample file, and damages copies of it in a repeatable way. */
#pragma once

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct sample {
    unsigned char *bytes;
    size_t size;
};

static inline struct sample sample_read(const char *path)
{
    FILE *file = fopen(path, "rb");
    cr_assert_not_null(file, "cannot open %s", path);
    struct sample sample = {malloc(4 << 20), 0};
    sample.size = fread(sample.bytes, 1, 4 << 20, file);
    fclose(file);
    return sample;
}

/* A copy of exactly its own size, so that the sanitizer sees any read past the end. Damage falls in the first `reach`
 * bytes and the last, where headers and tables lie. */
static inline struct sample sample_damaged(struct sample sample, size_t reach, unsigned *seed)
{
    size_t size = rand_r(seed) % 4 ? sample.size : 1 + rand_r(seed) % sample.size;
    struct sample copy = {memcpy(malloc(size), sample.bytes, size), size};
    for (int changes = 1 + rand_r(seed) % 8; changes > 0; changes--) {
        size_t at = rand_r(seed) % (reach < size ? reach : size);
        copy.bytes[rand_r(seed) % 2 ? at : size - 1 - at] = rand_r(seed) % 3 ? (unsigned char)rand_r(seed) : 0xff;
    }
    return copy;
}
