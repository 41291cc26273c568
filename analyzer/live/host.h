#pragma once

#include <jansson.h>

/* A host record: this machine's GPUs and driver, and the settings of NVIDIA's container runtime. */
json_t *host_record(void);
