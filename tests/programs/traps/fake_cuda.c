/* A FAKE CUDA library, for what the real ones cannot show without a GPU: that arguments arrive whole, what follows a
 * launch, and how a version from the future is treated. */
#include <errno.h>

struct handle {
    long words[8];
};

int cuIpcOpenMemHandle_v2(long *sum, struct handle handle, unsigned flags)
{
    *sum = flags;
    for (int i = 0; i < 8; i++)
        *sum = *sum * 10 + handle.words[i];
    return 0;
}

int cuTexRefSetMipmapLevelClamp(float *difference, float low, float high)
{
    *difference = high - low;
    errno = EDOM;
    return 1;
}

int cuInit(unsigned flags)
{
    return (int)flags;
}

int cuMemAlloc_v2(void *pointer, unsigned long size)
{
    (void)pointer;
    return size > 1000 ? 2 : 0;
}

int cuCtxGetCurrent(long *result)
{
    return (int)*result;
}

int cuGraphLaunch(void *graph, void *stream)
{
    return graph == stream ? 0 : 1;
}

long cuFromTheFuture(long a, long b, long c, long d, long e, long f, long g, long h)
{
    return a + b + c + d + e + f + g + (h << 40);
}

/* A later runtime could give an old name more arguments. */
long cudaMalloc(long a, long b, long c, long d, long e, long f, long g, long h)
{
    return cuFromTheFuture(a, b, c, d, e, f, g, h);
}
