/*
 * Records of failed calls. A failure is on disk before its call returns. Repeats, which have the same call, code and
 * first caller outside NVIDIA's libraries, are counted and written again only at powers of two and at the end.
 */
#pragma once

#include "core/calls.h"

/* These run on the program's stack, and take the lock unless a failure only repeats. */
void failures_note(const struct call *call);
void failures_note_success(const struct call *call);

/* Queues the counts that have changed since they were last written. Needs the lock. */
void failures_record_totals(void);
