/* The environment variables that bear on CUDA. No other is ever recorded. Needs the recorder's lock. */
#pragma once

/* The value in a list such as `environ`, or NULL. */
const char *environment_find(char *const *list, const char *name);

/* Keeps the allowed variables of the process's first environment, before the program can change them. */
void environment_snapshot(char *const *list);

/* An allowed variable as it was at exec, or NULL. */
const char *environment_at_exec(const char *name);
char *const *environment_snapshot_list(void);

/* Puts the allowed variables of a list as an object. */
void environment_put(const char *key, char *const *list);
