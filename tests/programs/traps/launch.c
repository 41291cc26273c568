/* Looks at a launch from inside fake_gpu.c, and then unwinds out of it. */
#include <dlfcn.h>
#include <execinfo.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

int cuLaunchKernel(long function, int x, int y, int z, int block_x, int block_y, int block_z, int shared, long stream,
                   long parameters, long extra);
extern void (*during_launch)(void);

static void leave(void)
{
    void *frames[8];
    Dl_info info;
    for (int i = 0, count = backtrace(frames, 8); i < count; i++) {
        if (dladdr(frames[i], &info) && info.dli_sname && strcmp(info.dli_sname, "launch_often") == 0)
            puts("unwound to launch_often");
    }
    pthread_exit(NULL);
}

static void clean_up(const int *launches)
{
    printf("cleaned up after %d\n", *launches);
}

void *launch_often(void *unused)
{
    __attribute__((cleanup(clean_up))) int launches = 0;
    while (cuLaunchKernel(8, 2, 3, 4, 5, 6, 7, 8, 0, 9, 10) == 0) {
        if (++launches == 4)
            during_launch = leave;
    }
    return unused;
}

int main(void)
{
    Dl_info info;
    pthread_t thread;
    if (dladdr((void *)cuLaunchKernel, &info) && info.dli_saddr == (void *)cuLaunchKernel)
        puts(info.dli_sname);
    pthread_create(&thread, NULL, launch_often, NULL);
    return pthread_join(thread, NULL);
}
