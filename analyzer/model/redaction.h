/* Takes out what tells who ran a program, and where. The same name always gets the same stand-in, so that the rules
 * come to the same conclusions. */
#pragma once

#include "model/run.h"

struct redaction;

/* Learns the names from a run. `user` is one more user name, or NULL. */
struct redaction *redaction_for(const struct run *run, const char *user);

/* The text without user names, home directories, host names and GPU UUIDs. */
const char *redacted(struct redaction *redaction, const char *text);

/* The stand-in for a host, whatever its name. */
const char *redacted_host(struct redaction *redaction, const char *host);

/* The program, and an interpreter's script or module. */
strings without_arguments(strings command);
