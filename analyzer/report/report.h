/* The renderers. All show the same findings. Whatever came from a trace is escaped for the place that it goes to. */
#pragma once

#include "model/findings.h"

#include <stdio.h>

struct style {
    bool colour, verbose;
};

void render_text(FILE *out, const struct report *report, struct style style);
void render_json(FILE *out, const struct report *report);

/* The GPU libraries of each process, as a table. */
void render_libraries(FILE *out, const struct run *run);

/* Whether a stream is a terminal whose user wants colour. */
bool wants_colour(FILE *stream);

/* "export NAME=value" or "unset NAME" */
const char *shell_assignment(const struct variable *variable);
