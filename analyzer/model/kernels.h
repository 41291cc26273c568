/* Kernels and their launches, put into words. */
#pragma once

#include "model/process.h"

/* Demangled, and without its return type and parameters. `most` bytes of it. */
const char *kernel_text(const char *name, int most);

/* "(3, 0, 0)" */
const char *triple_text(const int64_t values[3]);

/* "fill<<<8, (16, 16, 1)>>> x20, from libapp.so" */
const char *suspect_text(const struct suspect *suspect, int most);

/* "the default stream", or "stream 0x5591" */
const char *stream_text(const struct process *process, int number);

/* What a core's exception means, or NULL. */
const char *exception_text(int exception);
