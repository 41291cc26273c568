/* Every entry point of the runtime, for scripts/generate_tables.py. */
#include "graphics.h"

#include <cuda_egl_interop.h>
#include <cuda_gl_interop.h>
#include <cuda_runtime_api.h>
#include <cuda_vdpau_interop.h>

/* Exported, but declared by none of the headers above. */
cudaError_t cudaProfilerInitialize(const char *configFile, const char *outputFile, int outputMode);
cudaError_t cudaProfilerStart(void);
cudaError_t cudaProfilerStop(void);

#if CUDART_VERSION < 12000
/* The launch sequence that CUDA 10.0 still exports. */
cudaError_t cudaConfigureCall(dim3 gridDim, dim3 blockDim, size_t sharedMem, cudaStream_t stream);
cudaError_t cudaSetupArgument(const void *arg, size_t size, size_t offset);
cudaError_t cudaLaunch(const void *func);
cudaError_t cudaLaunch_ptsz(const void *func);
#else
/* What nvcc makes of <<<...>>>. */
cudaError_t __cudaGetKernel(void **kernel, const void *func);
cudaError_t __cudaLaunchKernel(const void *kernel, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                               cudaStream_t stream);
cudaError_t __cudaLaunchKernel_ptsz(const void *kernel, dim3 gridDim, dim3 blockDim, void **args, size_t sharedMem,
                                    cudaStream_t stream);
#endif
