/* The GPUs as the kernel shows them, and their device nodes. Opens no node. Needs the recorder's lock. */
#pragma once

void devices_put(void);
