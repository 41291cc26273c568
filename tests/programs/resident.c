/* A process to attach to, or to run in a container. Each argument is one thing to do. */
#include <dlfcn.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#define MEBIBYTE (1 << 20)

static sigset_t nudges;

static void show(const char *path)
{
    FILE *file = fopen(path, "r");
    for (int letter; file && (letter = getc(file)) != EOF;)
        putchar(letter);
    if (file)
        fclose(file);
}

static void call(const char *library, const char *name)
{
    int (*function)(long) = dlsym(dlopen(library, RTLD_NOW), name);
    if (!function)
        exit(3);
    function(0);
}

static void fill_shared_memory(const char *how)
{
    int file = open("/dev/shm/resident", O_RDWR | O_CREAT, 0600);
    if (strcmp(how, "allocate") == 0 && posix_fallocate(file, 0, 4 * MEBIBYTE) != 0)
        exit(1);
    if (strcmp(how, "try") == 0)
        printf("%d\n", fallocate(file, 0, 0, 4 * MEBIBYTE));
    if (strcmp(how, "touch") == 0 && ftruncate(file, 4 * MEBIBYTE) == 0)
        memset(mmap(NULL, 4 * MEBIBYTE, PROT_WRITE, MAP_SHARED, file, 0), 1, 4 * MEBIBYTE);
}

static void act(const char *name, char *value)
{
    const char *traces = getenv("CUDATRACE_DIR");
    if (strcmp(name, "load") == 0)
        dlopen(value, RTLD_NOW);
    else if (strcmp(name, "call") == 0)
        call(strncmp(value, "nccl", 4) == 0 ? "libnccl.so.2" : "libcuda.so.1", value);
    else if (strcmp(name, "show") == 0)
        show(value);
    else if (strcmp(name, "env") == 0)
        printf("%s=%s\n", value, getenv(value) ? getenv(value) : "");
    else if (strcmp(name, "pid") == 0)
        printf("pid %d\n", getpid());
    else if (strcmp(name, "unshare") == 0)
        printf("unshare %ld\n", syscall(SYS_unshare, 0));
    else if (strcmp(name, "link") == 0 && traces && chdir(traces) == 0)
        printf("link %d\n", symlink(value, "cudatrace-link.jsonl.zst"));
    else if (strcmp(name, "shm") == 0)
        fill_shared_memory(value);
    else if (strcmp(name, "exit") == 0)
        exit(atoi(value));
    else if (strcmp(name, "wait") == 0)
        pause();
    else if (strcmp(name, "await-nudge") == 0)
        sigwait(&nudges, &(int){0});
    else if (strcmp(name, "become") == 0)
        execlp("resident", "resident", value, "wait", NULL);
    else
        dprintf(STDOUT_FILENO, "%s\n", name);
}

static void leave(int number)
{
    _exit(number);
}

int main(int count, char **arguments)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    signal(SIGTERM, leave);
    sigemptyset(&nudges);
    sigaddset(&nudges, SIGUSR1);
    sigprocmask(SIG_BLOCK, &nudges, NULL);
    for (int i = 1; i < count; i++) {
        char *value = strchrnul(arguments[i], '=');
        act(strndupa(arguments[i], value - arguments[i]), value + (*value != 0));
    }
    return 0;
}
