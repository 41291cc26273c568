#include "fuzz/binary.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!elf_reader_holds(bytes, size))
        __builtin_trap();
    return 0;
}
