/* The one thing that analysis takes from the machine that it runs on, and only where build IDs match. */
#pragma once

#include "model/run.h"

/* Gives native frames their file and line. Returns whether any got one. */
bool add_source_lines(const struct run *run);
