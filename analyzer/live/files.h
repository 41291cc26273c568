/* Whole files in memory, and trace files that the CLI itself writes. */
#pragma once

#include <jansson.h>
#include <stdbool.h>

#include "model/memory.h"

/* A null byte follows the data, which is NULL after a failure. */
struct bytes {
    const char *data;
    size_t size;
};

/* Reads to the end. Fails past the analyzer's size limit, or after `seconds` of silence; -1 waits for ever. */
struct bytes read_all(int descriptor, int seconds);

/* A regular file, relative to a directory's descriptor or AT_FDCWD. `flags` are added to those for reading. */
struct bytes file_bytes(int directory, const char *path, int flags);

bool write_all(int descriptor, struct bytes bytes);

/* For the kernel's own files, which exist already. */
bool write_setting(const char *path, const char *value);

/* A new directory of mode 0700 from which programs may run, or NULL after complaining. */
const char *temporary_directory(void);

/* Removes a directory and all below it, following no link. */
void remove_tree(const char *path);

/* Lines of JSON as one zstd frame. */
struct bytes frame_of(const char *lines);

/* A record as a line. Takes the reference. */
const char *line_of(json_t *record);

/* Writes a new trace for the invoking user, under another name if this one is taken. Returns its path, or NULL after
 * complaining. */
const char *trace_save(const char *directory, const char *name, struct bytes frames);

/* Adds lines to a whole trace, or complains. */
void trace_append(const char *path, const char *lines);
