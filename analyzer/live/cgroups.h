#pragma once

#include "live/target.h"

/* Moves this process into a target's control groups. Returns false if the one that rules devices was not joined. */
bool cgroups_join(const struct target *target);
