/* The traces that one report is about. */
#pragma once

#include "model/process.h"
#include "model/reader.h"

struct unreadable {
    const char *path, *reason;
};

struct run {
    processes processes; /* in the order of their start */
    LIST(struct unreadable) unreadable;
    size_t other_runs; /* left out of a directory */
};

struct selection {
    bool all;                                                      /* every run of a directory, not only the newest */
    const char *run;                                               /* or only this one */
    void (*progress)(const char *step, size_t done, size_t total); /* may be NULL */
    enum depth depth;
};

/* Reads files, archives, directories, and "-" for standard input. */
struct run run_load(strings paths, struct selection selection);

/* Sorts the processes and makes their ids unique. run_load ends with this. */
void run_arrange(struct run *run);
