/* Records which architectures the program's device code is built for. Needs the recorder's lock. */
#pragma once

#include "facts/fatbin.h"
#include "facts/modules.h"

void image_put(const char *key, const struct image *image);

/* Queues a summary of a module's embedded fat binaries, once. */
void device_code_record(struct module *module);

/* Queues what is known of the runtime linked into the module at `caller`, once. Returns its version, or 0. */
int static_runtime_record(uintptr_t caller);
