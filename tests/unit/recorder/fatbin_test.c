/* The samples are written by the real nvcc 13.2. */
#include "fuzz/binary.h"
#include "unit/samples.h"

static const char *targets_of(const char *path)
{
    static char text[256];
    struct sample sample = sample_read(path);
    struct source source = source_of(sample.bytes, sample.size);
    struct image image;
    cr_assert(image_read(&source, &image));
    cr_assert_not(image.partial);
    size_t length = 0;
    for (const struct code_target *target = image.targets; target < image.targets + image.count; target++)
        length += snprintf(text + length, sizeof text - length, "%c%d%.1s/%d.%d ", target->kind, target->arch,
                           &target->variant, target->ptx_major, target->ptx_minor);
    return text;
}

Test(fatbin, lists_machine_code_variants_and_ptx)
{
    cr_assert_str_eq(targets_of("build/programs/mixed.fatbin"), "c80/0.0 c90a/0.0 c100f/0.0 p75/9.2 ");
}

Test(fatbin, reads_a_bare_cubin_and_ptx_text)
{
    cr_assert_str_eq(targets_of("build/programs/sum.cubin"), "c90/0.0 ");
    cr_assert_str_eq(targets_of("build/programs/sum.ptx"), "p90/9.2 ");
}

Test(fatbin, refuses_memory_that_is_not_there)
{
    struct image image;
    struct source source = source_at((const void *)4096);
    cr_assert_not(image_read(&source, &image));
}

Test(fatbin, survives_damage)
{
    const char *const paths[] = {"build/programs/mixed.fatbin", "build/programs/sum.cubin", "build/programs/sum.ptx"};
    for (unsigned seed = 1, i = 0; i < 3; i++) {
        struct sample sample = sample_read(paths[i]);
        for (int round = 0; round < 5000; round++) {
            struct sample damaged = sample_damaged(sample, 300, &seed);
            cr_assert(fatbin_reader_holds(damaged.bytes, damaged.size), "%s, round %d", paths[i], round);
            free(damaged.bytes);
        }
        free(sample.bytes);
    }
}
