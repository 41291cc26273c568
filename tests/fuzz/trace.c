#include "fuzz/trace.h"

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    if (!analyzer_holds(bytes, size))
        __builtin_trap();
    return 0;
}
