// Adds the numbers from 1 to 256 on the GPU. With --no-checks it ignores every error, as many programs do.
#include <cstdio>
#include <cstdlib>
#include <cstring>

extern "C" __global__ void add(int *total)
{
    atomicAdd(total, threadIdx.x + 1);
}

namespace demo
{
bool checking = true;

void check(cudaError_t result, const char *call)
{
    if (checking && result != cudaSuccess) {
        fprintf(stderr, "%s: %s\n", call, cudaGetErrorString(result));
        exit(1);
    }
}

__attribute__((noinline)) int sum_on_gpu(int count)
{
    int devices = 0, total = 0, *on_device = nullptr;
    check(cudaGetDeviceCount(&devices), "cudaGetDeviceCount");
    check(cudaMalloc(&on_device, sizeof total), "cudaMalloc");
    check(cudaMemset(on_device, 0, sizeof total), "cudaMemset");
    add<<<1, count>>>(on_device);
    check(cudaMemcpy(&total, on_device, sizeof total, cudaMemcpyDeviceToHost), "cudaMemcpy");
    check(cudaGetLastError(), "cudaGetLastError");
    check(cudaFree(on_device), "cudaFree");
    return total;
}
} // namespace demo

int main(int count, char **arguments)
{
    demo::checking = count < 2 || strcmp(arguments[1], "--no-checks") != 0;
    printf("sum = %d\n", demo::sum_on_gpu(256));
}
