/* With CUDATRACE_KERNEL_FAULTS, has the driver dump a light core when a kernel faults, and puts what that says into the
 * trace. */
#pragma once

#include "hooks/provider.h"
#include "hooks/x86_64/frame.h"

extern bool core_dumps_watched;

/* These run outside the recorder's lock: after the program's cuInit, before it chooses settings of its own, and after a
 * watched or failed call. */
void core_dumps_start(const struct provider *driver);
void core_dumps_give_way(void);
void core_dumps_after(struct call *call);

/* These need the lock. The first queues all that is known of a fault that a call has reported. The second does so only
 * if there is a core, for a process that ends without having noticed. */
void core_dumps_record_fault(void);
void core_dumps_record_unnoticed(void);
