/* Kernels and their launches, put into words. */
#pragma once

#include "model/process.h"

/* Demangled, and without its return type and parameters. `most` bytes of it. */
const char *kernel_text(const char *name, int most);

/* For a location: a long name loses its template arguments. */
const char *brief_kernel_text(const char *name);

/* "(3, 0, 0)" */
const char *triple_text(const int64_t values[3]);

/* "fill<<<8, (16, 16, 1)>>> x20, from libapp.so" */
const char *suspect_text(const struct suspect *suspect, int most);

/* "the default stream", or "stream 0x5591" */
const char *stream_text(const struct process *process, int number);

#define EXCEPTION_ASSERT 12

/* What the thread in a core did: "used an illegal address". NULL if its exception is not known. */
const char *core_deed(const struct gpu_core *core);

/* What to do about that, where it is more than checking indices; or NULL. */
const char *core_fix(const struct gpu_core *core);

#define ALIGNMENT_FIX                                                                                                  \
    "align the pointer to the type that is read or written through it: a float4 needs a multiple of 16 bytes, which "  \
    "an offset into an array or a slice of a tensor may not be"

bool overflowed_stack(const struct gpu_core *core);

/* The innermost of its lines that is not in the toolkit's headers or an installed package. It must have one. */
const struct python_frame *users_source_line(const struct gpu_core *core);

/* "load.cuh:2, inlined at sum.cu:11", or NULL. */
const char *kernel_source_text(const struct gpu_core *core);
