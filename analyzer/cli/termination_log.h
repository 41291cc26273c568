#pragma once

#include "model/findings.h"

/* Writes a report, which may be NULL, where Kubernetes takes a container's last words from. */
void write_termination_log(const char *path, const struct report *report);
