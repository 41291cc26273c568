/* The one thing that analysis takes from the machine that it runs on, and only where build IDs match. */
#pragma once

#include "model/run.h"

/* Gives native frames their file and line. Returns whether any got one. */
bool add_source_lines(const struct run *run);

/* Whether it had a file to read, and no libdw to read it with. */
bool missed_libdw(void);

/* A frame at that place to which it gave a line, or NULL. */
const struct frame *frame_with_source(const char *build_id, const char *offset);
