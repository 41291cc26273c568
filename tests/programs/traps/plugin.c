/* A library with as much static TLS as glibc has room for, which a tracer must not use up. */
#include <dlfcn.h>

__thread char large[1400] __attribute__((tls_model("initial-exec")));

void *next(const char *name)
{
    void *found = dlsym(RTLD_NEXT, name);
    large[0]++;
    return found;
}
