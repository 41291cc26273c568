/* Calls fake_cuda.c. */
#include "trap.h"

#include <sys/wait.h>

struct handle {
    long words[8];
};

int cuIpcOpenMemHandle_v2(long *sum, struct handle handle, unsigned flags), cuInit(unsigned flags);
int cuTexRefSetMipmapLevelClamp(float *difference, float low, float high);
long cuFromTheFuture(long, long, long, long, long, long, long, long),
    cudaMalloc(long, long, long, long, long, long, long, long);

static void known(void)
{
    long sum = 0;
    float difference = 0;
    SHOW(cuTexRefSetMipmapLevelClamp(&difference, 1.5F, 100.5F));
    SHOW(errno);
    SHOW(difference);
    SHOW(cuIpcOpenMemHandle_v2(&sum, (struct handle){{1, 2, 3, 4, 5, 6, 7, 8}}, 9));
    SHOW(sum);
}

static void future(void)
{
    SHOW(cuInit(0));
    SHOW(cuFromTheFuture(1, 2, 3, 4, 5, 6, 7, 8));
    SHOW(cudaMalloc(1, 2, 3, 4, 5, 6, 7, 8));
}

/* One call site runs out of memory again and again, with work in between, until the program gives up. */
static void gives_up(void)
{
    int cuMemAlloc_v2(void *, unsigned long), cuGraphLaunch(void *, void *);
    cuInit(0);
    for (int round = 0; cuMemAlloc_v2(NULL, 2000 + round) && round < 100000; round++)
        cuGraphLaunch(NULL, NULL);
    exit(1);
}

/* A query goes untraced once it has succeeded, until the process forks. */
static void query(void)
{
    int cuCtxGetCurrent(long *);
    SHOW(cuCtxGetCurrent(&(long){999}));
    SHOW(cuCtxGetCurrent(&(long){0}));
    SHOW(cuCtxGetCurrent(&(long){100}));
    fflush(stdout);
    if (fork() == 0)
        SHOW(cuCtxGetCurrent(&(long){3}));
    wait(NULL);
}

TRAPS(TRAP(known), TRAP(query), TRAP(future), TRAP(gives_up))
