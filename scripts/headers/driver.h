/* Every entry point of the driver, for scripts/generate_tables.py. */
#include "graphics.h"

#include <cuda.h>
#include <cudaEGL.h>
#include <cudaGL.h>
#include <cudaVDPAU.h>

/* Exported, but declared by none of the headers above. */
CUresult cuProfilerInitialize(const char *configFile, const char *outputFile, int outputMode);
CUresult cuProfilerStart(void);
CUresult cuProfilerStop(void);
