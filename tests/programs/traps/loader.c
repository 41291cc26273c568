/* Needs libplugin.so beside it, in plugins/, and a run path of $ORIGIN/plugins. */
#include "trap.h"

#include <link.h>
#include <sys/prctl.h>

#define SET_DENY_WRITE_EXECUTE 65

extern int cuInit(unsigned) __attribute__((weak));

static void show_error(void)
{
    const char *message = dlerror();
    printf("dlerror: %s\n", message ? message : "none");
}

static void weak_symbol(void)
{
    SHOW(cuInit != NULL);
    SHOW(dlsym(RTLD_DEFAULT, "cudaMalloc") != NULL);
    dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
    SHOW(dlsym(RTLD_DEFAULT, "cuInit") != NULL);
}

static void run_path(void)
{
    SHOW(dlopen("libplugin.so", RTLD_NOW) != NULL);
    SHOW(dlopen("$ORIGIN/plugins/libplugin.so", RTLD_NOW) != NULL);
    SHOW(dlopen(NULL, RTLD_NOW) != NULL);
    SHOW(dlopen("libcudart.so.12", RTLD_NOW | RTLD_NOLOAD) != NULL);
    show_error();
}

static void next_symbol(void)
{
    Dl_info info;
    void *(*next_of_plugin)(const char *) = dlsym(dlopen("libplugin.so", RTLD_NOW), "next");
    SHOW(dladdr(next_of_plugin("puts"), &info));
    puts(strrchr(info.dli_fname, '/'));
    SHOW(next_of_plugin("next") == NULL);
    SHOW(dlsym(RTLD_NEXT, "puts") == (void *)puts);
}

static void pending_error(void)
{
    driver_call *init = driver_function("cuInit");
    const char *const names[] = {"libcudart.so.99", "libnothing.so", "/etc/passwd", ""};
    for (size_t i = 0; i < 2 * sizeof names / sizeof *names; i++) {
        Dl_info info;
        errno = 1234;
        SHOW(dlopen(names[i / 2], RTLD_NOW) != NULL);
        SHOW(errno);
        SHOW(init(0));
        dladdr((void *)init, &info);
        errno = 1234;
        if (i % 2)
            SHOW(dlsym(RTLD_DEFAULT, "puts") != NULL);
        SHOW(errno);
        show_error();
        show_error();
    }
    SHOW(dlsym(RTLD_DEFAULT, "nothing") != NULL);
    show_error();
}

static void show_last_error(void)
{
    show_error();
}

static void error_at_exit(void)
{
    atexit(show_last_error);
    dlopen("libcudart.so.99", RTLD_NOW);
}

static void addresses(void)
{
    int (*look_up)(const char *, void *, int, long, void *) = (void *)driver_function("cuGetProcAddress_v2");
    void *by_name = (void *)driver_function("cuInit"), *by_driver = NULL;
    const Elf64_Sym *symbol;
    Dl_info info;
    look_up("cuInit", (void *)&by_driver, 12000, 0, NULL);
    SHOW(by_name == by_driver);
    SHOW(dladdr1(by_name, &info, (void **)&symbol, RTLD_DL_SYMENT));
    printf("%s %s %lx\n", info.dli_fname, info.dli_sname, symbol->st_value);
    SHOW(info.dli_saddr == by_name);
    SHOW(dladdr((char *)info.dli_fbase + symbol->st_value + 1, &info));
    puts(info.dli_sname);
}

/* Every call that returns a status would start the driver, which is slow. */
static int use_runtime(const char *name)
{
    Dl_info info;
    void *runtime = dlopen(name, RTLD_NOW);
    int found = dladdr(dlsym(runtime, "cudaMalloc"), &info) && strstr(info.dli_fname, name) && info.dli_sname;
    dlclose(runtime);
    return found;
}

static void reload(void)
{
    long total = 0;
    for (int i = 0; i < 200; i++)
        total += use_runtime(i % 3 ? "libcudart.so.12" : "libcudart.so.11.0");
    SHOW(total);
    SHOW(dlopen("libcudart.so.12", RTLD_NOW | RTLD_NOLOAD) != NULL);
    for (int i = 0; i < 3; i++) {
        void *driver = dlopen("libcuda.so.1", RTLD_NOW);
        SHOW(((driver_call *)dlsym(driver, i < 2 ? "cuCtxSynchronize" : "cuInit"))(0));
        dlclose(driver);
    }
}

static void *load_and_unload(void *index)
{
    driver_call *synchronise = driver_function("cuCtxSynchronize");
    for (int i = 0; i < 150; i++) {
        if (use_runtime((long)index % 2 ? "libcudart.so.12" : "libcudart.so.11.0") != 1 ||
            dlclose(dlopen("libplugin.so", RTLD_NOW)) || dlopen("libcudart.so.99", RTLD_NOW) ||
            !strstr(dlerror(), "libcudart.so.99") || synchronise(0) != 3)
            puts("wrong");
    }
    return NULL;
}

static void concurrent_loads(void)
{
    on_threads(6, load_and_unload);
}

static void other_namespace(void)
{
    SHOW(((driver_call *)dlsym(dlmopen(LM_ID_NEWLM, "libcuda.so.1", RTLD_NOW), "cuInit"))(0));
    SHOW(dlmopen(LM_ID_BASE, "libplugin.so", RTLD_NOW) != NULL);
}

static void deny_write_execute(void)
{
    SHOW(prctl(SET_DENY_WRITE_EXECUTE, 1, 0, 0, 0));
    SHOW(driver_function("cuInit")(0));
}

TRAPS(TRAP(weak_symbol), TRAP(run_path), TRAP(next_symbol), TRAP(pending_error), TRAP(error_at_exit), TRAP(addresses),
      TRAP(reload), TRAP(concurrent_loads), TRAP(other_namespace), TRAP(deny_write_execute))
