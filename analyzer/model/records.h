/* Turns records into the model. A field of the wrong type counts as left out, and an unknown record is skipped. */
#pragma once

#include "model/process.h"

#include <jansson.h>

void read_header(struct process *process, const json_t *record);
void read_record(struct process *process, const json_t *record, size_t order);
