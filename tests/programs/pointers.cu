// Makes the mistake with a pointer that its argument names, or with "fixed" after it, the same calls without it.
#include <cstdio>
#include <cstdlib>
#include <string>

#define BYTES (64 << 20)
#define ODD_BYTES (62 << 20) // so that nothing is mapped just after it

__global__ void clear(int *values)
{
    values[threadIdx.x] = 0;
}

static void check(cudaError_t result)
{
    if (result != cudaSuccess) {
        fprintf(stderr, "%s\n", cudaGetErrorString(result));
        exit(1);
    }
}

int main(int count, char **arguments)
{
    std::string mistake = count == 2 ? arguments[1] : "";
    int *values, *kept, *odd, first;
    check(cudaMalloc(&values, BYTES));
    check(cudaMalloc(&kept, 2 * BYTES));
    check(cudaMalloc(&odd, ODD_BYTES));
    check(cudaMemcpy(values, kept, BYTES + (mistake == "overrun"), cudaMemcpyDeviceToDevice));
    if (mistake == "host-read")
        printf("%d\n", *values);
    if (mistake == "reset")
        check(cudaDeviceReset());
    check(cudaFree(values + (mistake == "interior")));
    if (mistake == "double-free")
        check(cudaFree(values));
    int *past_end = odd + ODD_BYTES / sizeof *odd;
    clear<<<1, 32>>>(mistake == "kernel-after-free" ? values : mistake == "kernel-past-end" ? past_end : kept);
    check(cudaDeviceSynchronize());
    check(cudaMemcpy(&first, kept, sizeof first, cudaMemcpyDeviceToHost));
    return first;
}
