// Faults in one thread of one kernel, among several streams. Its argument says how; by default it writes out of bounds.
#include <cassert>
#include <cstdio>
#include <cstring>

enum mistake { NONE, WRITE, LAST_WRITE, MISALIGNED, SHARED, ASSERT, TRAP, MISTAKES };
static const char *const names[] = {"none", "write", "last-write", "misaligned", "shared", "assert", "trap"};

__device__ void pause(long long cycles)
{
    for (const long long start = clock64(); clock64() - start < cycles;) {
    }
}

__global__ void wait_a_while()
{
    pause(50000000);
}

__global__ void finished(int *values)
{
    values[threadIdx.x] = 0;
}

__global__ void innocent(int *values)
{
    values[threadIdx.x] = 1;
}

__global__ void scatter(volatile int *values, size_t far, mistake kind)
{
    __shared__ volatile int cache[64];
    const mistake own = blockIdx.x == 3 && threadIdx.x == 37 ? kind : NONE;
    cache[own == SHARED ? far >> 20 : threadIdx.x] = 2;
    assert(own != ASSERT);
    if (own == TRAP)
        __trap();
    if (own == MISALIGNED)
        values = (volatile int *)((volatile char *)values + 1);
    values[own == WRITE || own == LAST_WRITE ? far : threadIdx.x] = cache[0];
    if (kind != LAST_WRITE)
        pause(1000000);
}

static void launch_scatter(int *values, mistake kind, cudaStream_t stream)
{
    scatter<<<8, 64, 0, stream>>>(values, size_t{1} << 40, kind); // streams
}

int main(int count, char **arguments)
{
    int kind = count > 1 ? NONE : WRITE;
    while (count > 1 && kind < MISTAKES && strcmp(arguments[1], names[kind]) != 0)
        kind++;

    int *values = nullptr;
    cudaStream_t streams[3];
    cudaMalloc(&values, 4096);
    for (cudaStream_t &stream : streams)
        cudaStreamCreate(&stream);

    // A kernel's first launch loads it, and waits for the GPU.
    innocent<<<1, 1>>>(values);
    launch_scatter(values, NONE, nullptr);
    cudaDeviceSynchronize();

    finished<<<1, 32, 0, streams[0]>>>(values);
    cudaStreamSynchronize(streams[0]);
    wait_a_while<<<1, 1, 0, streams[1]>>>();
    innocent<<<2, 32, 0, streams[2]>>>(values);
    launch_scatter(values, static_cast<mistake>(kind), streams[1]);
    innocent<<<4, 32, 0, streams[1]>>>(values);
    const cudaError_t result = cudaDeviceSynchronize();
    printf("%s, then %d and %d\n", cudaGetErrorString(result), cudaGetLastError(), cudaFree(values));
    return result == cudaSuccess ? 0 : 7;
}
