/* Starts /bin/true without the shim and with it, in turn, and prints each pair of times in ms.
 * usage: bench-startup LD_PRELOAD=SHIM */
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>

static double run_ms(char *setting)
{
    struct timespec start, end;
    int child;
    clock_gettime(CLOCK_MONOTONIC, &start);
    if (posix_spawn(&child, "/bin/true", NULL, NULL, (char *[]){"true", NULL}, (char *[]){setting, NULL}) == 0)
        waitpid(child, NULL, 0);
    clock_gettime(CLOCK_MONOTONIC, &end);
    return (double)(end.tv_sec - start.tv_sec) * 1e3 + (double)(end.tv_nsec - start.tv_nsec) / 1e6;
}

int main(int count, char **arguments)
{
    for (int pair = 0; count > 1 && pair < 1000; pair++) {
        double plain = run_ms("A=");
        printf("%f %f\n", plain, run_ms(arguments[1]));
    }
}
