/* CPython's three formats of line table, as its Objects/lnotab_notes.txt and locations.md describe them. */
#pragma once

#include <stddef.h>

/* How many lines after a function's first the instruction at byte `offset` lies. */
int python_line_delta(int minor_version, const unsigned char *table, size_t size, long offset);
