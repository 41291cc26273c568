/* Writes down the unfinished launches, once a kernel has faulted. Needs the recorder's lock; safe in a crash. */
#pragma once

#include "hooks/x86_64/frame.h"

/* Whether a code of the driver or the runtime means that a kernel has faulted and the context is lost. */
bool is_kernel_fault(const struct call *call);

/* Queues them, once in a trace. The launches of `culprit`, which may be NULL, are sure of a place and of their sites.
 */
void suspects_record(const char *culprit);

/* Puts the name of the kernel that a call launches, if it does. */
void launched_kernel_put(const struct call *call);
