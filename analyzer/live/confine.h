/* Gives this process no more privilege than a target has. Each returns NULL, or what is missing. */
#pragma once

#include "live/target.h"

/* These two come before its namespaces are entered. */
void confine_limits(const struct target *target);
const char *confine_label(const struct target *target);

/* Before its user namespace is entered, which may forbid it, and again after. */
bool confine_groups(const struct target *target);

/* Last: its user, capabilities and a system call filter. */
const char *confine_credentials(const struct target *target);
