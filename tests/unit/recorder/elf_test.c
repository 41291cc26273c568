#include "fuzz/binary.h"
#include "unit/samples.h"

#define RUNTIME ".deps/cuda-12.9/nvidia/cuda_runtime/lib/libcudart.so.12"

Test(elf, reads_a_real_library)
{
    struct elf_file elf;
    char name[64];
    elf_open(&elf, RUNTIME);
    cr_assert_eq(elf.defect, ELF_SOUND);
    cr_assert(elf_dynamic_string(&elf, DT_SONAME, 0, name, sizeof name));
    cr_assert_str_eq(name, "libcudart.so.12");
    cr_assert(elf_defines(&elf, "cudaMalloc"));
    cr_assert_not(elf_defines(&elf, "cudaMallo"));
    cr_assert_not(elf_defines(&elf, "dlopen"), "an import is no definition");
}

Test(elf, is_truncated_exactly_when_a_segment_is_cut)
{
    struct sample sample = sample_read(RUNTIME);
    struct elf_file elf;
    elf_parse(&elf, source_of(sample.bytes, sample.size));
    size_t needed = elf.needed_size;
    const size_t sizes[] = {0, 3, 63, 64, 200, needed - 1, needed};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        elf_parse(&elf, source_of(sample.bytes, sizes[i]));
        cr_assert_eq(elf.defect, sizes[i] < needed ? ELF_TRUNCATED : ELF_SOUND, "at %zu bytes", sizes[i]);
    }
}

Test(elf, tells_other_defects_apart)
{
    struct elf_file elf;
    elf_open(&elf, "no/such/file");
    cr_assert_eq(elf.defect, ELF_ABSENT);
    elf_open(&elf, "Makefile");
    cr_assert_eq(elf.defect, ELF_NOT_ELF);
    elf_open(&elf, "/dev/null");
    cr_assert_eq(elf.defect, ELF_NOT_ELF);
    elf_open(&elf, "build/programs/sum.cubin");
    cr_assert_eq(elf.defect, ELF_FOREIGN);
}

Test(elf, survives_damage)
{
    struct sample sample = sample_read(RUNTIME);
    for (unsigned seed = 1, round = 0; round < 1500; round++) {
        struct sample damaged = sample_damaged(sample, 2500, &seed);
        cr_assert(elf_reader_holds(damaged.bytes, damaged.size), "round %u", round);
        free(damaged.bytes);
    }
}
