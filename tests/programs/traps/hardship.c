/* Cases in which the trace is hard to write, or is flooded. */
#include "trap.h"

#include <fcntl.h>
#include <sys/resource.h>

static void plain(void)
{
    SHOW(driver_function("cuInit")(0));
}

static void vanished_directory(void)
{
    driver_call *init = driver_function("cuInit");
    SHOW(system("rm -rf \"$CUDATRACE_DIR\""));
    SHOW(init(0));
}

static void size_limit(void)
{
    driver_call *init = driver_function("cuInit");
    SHOW(setrlimit(RLIMIT_FSIZE, &(struct rlimit){1500, 1500}));
    SHOW(init(0));
}

static void no_descriptor(void)
{
    driver_call *count = driver_function("cuDeviceGet");
    int last = -1;
    setrlimit(RLIMIT_NOFILE, &(struct rlimit){32, 32});
    for (int file; (file = open("/dev/null", O_RDONLY)) >= 0;)
        last = file;
    errno = 0;
    SHOW(count(0));
    SHOW(errno);
    close(last);
}

static void repeats(void)
{
    driver_call *synchronise = driver_function("cuCtxSynchronize");
    for (int i = 0; i < 5000000; i++)
        synchronise(0);
}

/* A failure and its recovery, over and over. */
static void relapses(void)
{
    int (*name_of)(int, const char **) = (void *)driver_function("cuGetErrorName");
    int (*version)(int *) = (void *)driver_function("cuDriverGetVersion");
    const char *name;
    for (int i = 0; i < 200000; i++) {
        version(i % 2 ? &(int){0} : NULL);
        name_of(0, &name);
    }
}

#define TIMES_4(call) (call, call, call, call)
#define TIMES_64(call) TIMES_4(TIMES_4(TIMES_4(call)))
#define TIMES_4096(call) TIMES_64(TIMES_64(call))

/* Harmless failures from thousands of places, and failed loads of thousands of names, before the one that matters. */
static void flood(void)
{
    int (*look_up)(const char *, void *, int, long, void *) = (void *)driver_function("cuGetProcAddress_v2");
    driver_call *init = driver_function("cuInit");
    char name[900];
    TIMES_4096(look_up("cuInit", name, 99999, 0, NULL));
    for (int i = 0; i < 30000; i++) {
        snprintf(name, sizeof name, "libabsent%0200d.so", i);
        dlopen(name, RTLD_NOW);
    }
    SHOW(init(0));
}

TRAPS(TRAP(plain), TRAP(vanished_directory), TRAP(size_limit), TRAP(no_descriptor), TRAP(repeats), TRAP(relapses),
      TRAP(flood))
