/* Findings about an installation that both a failed load and a loaded library can show. */
#pragma once

#include "rules/rules.h"

/* Whether a file is another version than the name that it goes by. */
bool is_renamed(const struct library *library, const char *name);
struct finding *add_renamed_library(struct inquiry *inquiry, const struct library *library, const char *name);

struct finding *add_conflicting_wheels(struct inquiry *inquiry, enum confidence confidence, const char *path,
                                       packages owners);

/* LD_PRELOAD with one more library at its end. */
const char *preload_with(const struct process *process, const char *path);
