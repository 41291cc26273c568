/* Reads traces, which may come from strangers. A cut or damaged trace gives what it holds, and says so in `damage`. */
#pragma once

#include "model/process.h"

#include <stdio.h>

#define NESTING_LIMIT 32
#define RECORDS_LIMIT 500000

struct read_result {
    const char *error; /* why nothing could be taken from the file, or NULL */
    bool foreign;      /* it does not begin like a trace */
};

/* Appends the file's process, or its processes if traces were joined. With `header_only`, stops after the first line.
 */
struct read_result read_trace(FILE *file, const char *name, bool header_only, processes *found);
