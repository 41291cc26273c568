/* The command line, without the values that could be secrets. May run anywhere. */
#pragma once

#include <stdbool.h>
#include <stddef.h>

struct command {
    size_t size;
    char words[16 << 10]; /* each ends with a null byte */
};

/* Keeps the program, its script or module, and the names of options. With `whole`, keeps everything that fits. */
void command_copy(struct command *command, char *const *arguments, bool whole);

void command_put(const char *key, const struct command *command);
