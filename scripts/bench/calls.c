/*
 * What a thunk adds to a successful call of the real driver, which needs no GPU. Each thread alternates between the
 * function as dlsym hands it out and the same function reached directly, and takes the best of its rounds.
 * usage: bench-calls THREADS
 * Prints the direct and the handed-out time in ns (the median thread's), and the resident KiB with all threads alive.
 */
#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define THREADS_MAX 256
#define CALLS 100000

typedef int function(int code, const char **name);

static function *routes[2];
static double best[2][THREADS_MAX];
static pthread_barrier_t barrier;
static int rounds;

static double thread_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    return (double)now.tv_sec * 1e9 + (double)now.tv_nsec;
}

static void *measure(void *index)
{
    const char *name;
    pthread_barrier_wait(&barrier);
    for (int round = 0; round < 2 * rounds; round++) {
        function *route = routes[round % 2];
        double start = thread_ns(), *record = &best[round % 2][(long)index];
        for (int i = 0; i < CALLS; i++)
            route(0, &name);
        double each = (thread_ns() - start) / CALLS;
        *record = round < 2 || each < *record ? each : *record;
    }
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    return NULL;
}

static int by_value(const void *left, const void *right)
{
    return (*(const double *)left > *(const double *)right) - (*(const double *)left < *(const double *)right);
}

static long resident_kib(void)
{
    char line[256];
    long size = 0;
    FILE *file = fopen("/proc/self/smaps", "r");
    while (file && fgets(line, sizeof line, file))
        size += strncmp(line, "Rss:", 4) == 0 ? strtol(line + 4, NULL, 10) : 0;
    if (file)
        fclose(file);
    return size;
}

int main(int count, char **arguments)
{
    long threads = count > 1 ? strtol(arguments[1], NULL, 10) : 1;
    const Elf64_Sym *symbol;
    Dl_info info;
    routes[1] = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuGetErrorName");
    if (threads < 1 || threads > THREADS_MAX || !routes[1] ||
        !dladdr1(routes[1], &info, (void **)&symbol, RTLD_DL_SYMENT))
        return 1;
    routes[0] = (function *)((char *)info.dli_fbase + symbol->st_value);
    rounds = threads > 16 ? 1 : 40;

    pthread_t workers[THREADS_MAX];
    pthread_barrier_init(&barrier, NULL, threads + 1);
    for (long i = 0; i < threads; i++)
        pthread_create(&workers[i], NULL, measure, (void *)i);
    pthread_barrier_wait(&barrier);
    pthread_barrier_wait(&barrier);
    for (int route = 0; route < 2; route++)
        qsort(best[route], threads, sizeof(double), by_value);
    printf("%f %f %ld\n", best[0][threads / 2], best[1][threads / 2], resident_kib());
}
