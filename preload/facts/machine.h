/* The surroundings that decide whether the driver can start. Needs the recorder's lock. */
#pragma once

/* Queues a machine record. `environment` is the current one, which the program may have changed since exec. */
void machine_record(const char *moment, char *const *environment);
