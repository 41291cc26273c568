/* Calls cuInit, which fails without a GPU, by the route that the macro ROUTE picks. */
#include <dlfcn.h>
#include <stdio.h>

enum { LINKED, POINTER, CONSTRUCTOR, DLSYM, DEEPBIND, DEFAULT_SCOPE, PROC_ADDRESS, PROC_ADDRESS_TWICE };
#ifndef ROUTE
#define ROUTE DLSYM
#endif

typedef int init_function(unsigned flags);
typedef int lookup_function(const char *name, void *result, int version, unsigned long flags, void *status);

__attribute__((weak)) init_function cuInit;
init_function *const stored = cuInit;
static int early;

__attribute__((constructor)) static void construct(void)
{
    if (ROUTE == CONSTRUCTOR)
        early = cuInit(0);
}

int reach(void)
{
    if (ROUTE == CONSTRUCTOR)
        return early;
    if (ROUTE == LINKED)
        return cuInit(0);
    if (ROUTE == POINTER)
        return (*(init_function *const volatile *)&stored)(0);
    void *driver = dlopen("libcuda.so.1",
                          RTLD_LAZY | (ROUTE == DEEPBIND) * RTLD_DEEPBIND | (ROUTE == DEFAULT_SCOPE) * RTLD_GLOBAL);
    init_function *init = dlsym(ROUTE == DEFAULT_SCOPE ? RTLD_DEFAULT : driver, "cuInit");
    lookup_function *lookup = dlsym(driver, "cuGetProcAddress_v2");
    if (ROUTE == PROC_ADDRESS_TWICE)
        lookup("cuGetProcAddress", (void *)&lookup, 12000, 0, NULL);
    if (ROUTE >= PROC_ADDRESS)
        lookup("cuInit", (void *)&init, 12000, 0, NULL);
    return init(0);
}

int main(void)
{
    printf("%d\n", reach());
}
