/* The version of a CUDA runtime, read from its code: the runtime holds no version string, and asking it could start
 * it. Safe in a crash. */
#pragma once

#include "facts/elf_file.h"

/* Looks for a runtime around an address, as the file counts. Returns 12090 for CUDA 12.9, or 0. */
int runtime_version_near(const struct elf_file *elf, uint64_t address);
