/* What only the whole of a job can show. Clocks differ between hosts, so nothing here compares times. */
#pragma once

#include "model/findings.h"

/* Folds the errors of ranks that only lost a peer into the cause, if another process shows one. */
void fold_lost_peers(struct report *report);

/* Adds a note for the ranks that left no trace. */
void note_missing_ranks(struct report *report);
