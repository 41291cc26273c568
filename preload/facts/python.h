/*
 * The calling thread's Python stack, on CPython 3.8 to 3.14. Only this thread changes its own frames, so they can be
 * read without the GIL. Every read is probed first. Needs the recorder's lock; safe in a crash.
 */
#pragma once

#include "facts/modules.h"

/* Notes a module if it is the interpreter. The loader's lock must be held. */
void python_notice(const struct module *module);

/* Puts "python_stack", or "python_unknown" for a version that cannot be read, or nothing without Python. */
void python_stack_put(void);

/* Tells one Python stack from another, or is 0 without one. It is quick because it neither locks nor probes, so it is
 * only for a thread that has called out of Python, whose frames are whole. */
uint64_t python_stack_hash(void);
