/*
 * sum.cu for runtimes older than our nvcc. It registers the fat binary named by FATBIN by hand, the way that nvcc 11's
 * generated code does, and checks nothing.
 */
#include <stddef.h>
#include <stdio.h>

#ifndef FATBIN
#define FATBIN "/dev/null"
#endif

typedef struct {
    unsigned x, y, z;
} dim3;

void **__cudaRegisterFatBinary(const void *wrapper);
void __cudaRegisterFatBinaryEnd(void **handle);
void __cudaRegisterFunction(void **handle, const void *host, const char *device, const char *name, int limit, void *,
                            void *, void *, void *, void *);
int cudaMalloc(void *pointer, size_t size);
int cudaMemset(void *pointer, int value, size_t size);
int cudaMemcpy(void *to, const void *from, size_t size, int direction);
int cudaLaunchKernel(const void *host, dim3 grid, dim3 block, void **arguments, size_t shared, void *stream);

extern const char fatbin[];
__asm__(".pushsection .nv_fatbin, \"a\"\n.p2align 3\nfatbin: .incbin \"" FATBIN "\"\n.popsection");

static const struct {
    int magic, version;
    const void *data, *unused;
} wrapper = {0x466243b1, 1, fatbin, NULL};

static const char add;

int main(void)
{
    void **handle = __cudaRegisterFatBinary(&wrapper);
    __cudaRegisterFunction(handle, &add, "add", "add", -1, NULL, NULL, NULL, NULL, NULL);
    __cudaRegisterFatBinaryEnd(handle);

    int total = 0, *on_device = NULL;
    cudaMalloc((void *)&on_device, sizeof total);
    cudaMemset(on_device, 0, sizeof total);
    cudaLaunchKernel(&add, (dim3){1, 1, 1}, (dim3){256, 1, 1}, (void *[]){(void *)&on_device}, 0, NULL);
    cudaMemcpy(&total, on_device, sizeof total, 2);
    printf("sum = %d\n", total);
}
