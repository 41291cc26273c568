/* Reads CUDA_VISIBLE_DEVICES as the driver does. */
#pragma once

#include "rules/rules.h"

/* Adds a finding if the mask hides every GPU or is refused. */
struct finding *visible_devices_mask(struct inquiry *inquiry);
