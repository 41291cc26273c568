// Times cudaGetDevice and an empty launch, with a static runtime. For each line of input, prints both in ns,
// and then what a launch through the driver costs more when it is called as handed out than when reached directly.
// With the path of libcupti as its argument, it first subscribes an empty callback to every call.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <dlfcn.h>
#include <elf.h>

__global__ void empty()
{
}

template <typename Work> static double best_ns(int calls, Work work)
{
    double best = 1e18;
    for (int round = 0; round < 5; round++) {
        cudaDeviceSynchronize();
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < calls; i++)
            work();
        best =
            std::min(best, std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count());
    }
    return best / calls;
}

using launcher = int (*)(void *, int, int, int, int, int, int, int, void *, void **, void **);

// Processes differ from each other by more than this difference, so it is taken within one.
static double handed_out_ns()
{
    Dl_info info;
    Elf64_Sym *symbol;
    cudaFunction_t function;
    void *handed = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel");
    dladdr1(handed, &info, reinterpret_cast<void **>(&symbol), RTLD_DL_SYMENT);
    cudaGetFuncBySymbol(&function, reinterpret_cast<void *>(empty));
    void *routes[] = {static_cast<char *>(info.dli_fbase) + symbol->st_value, handed};
    double ns[2] = {};
    for (const int route : {0, 1, 1, 0}) {
        const auto launch = reinterpret_cast<launcher>(routes[route]);
        ns[route] += best_ns(200, [&] { launch(function, 1, 1, 1, 1, 1, 1, 0, nullptr, nullptr, nullptr); }) / 2;
    }
    return ns[1] - ns[0];
}

static void on_call(void *, int, unsigned, const void *)
{
}

static bool subscribe(const char *path)
{
    const int driver_api = 1, runtime_api = 2;
    void *cupti = dlopen(path, RTLD_NOW), *subscriber;
    const auto start = reinterpret_cast<int (*)(void **, decltype(&on_call), void *)>(dlsym(cupti, "cuptiSubscribe"));
    const auto enable = reinterpret_cast<int (*)(unsigned, void *, int)>(dlsym(cupti, "cuptiEnableDomain"));
    return cupti && start(&subscriber, on_call, nullptr) == 0 && enable(1, subscriber, driver_api) == 0 &&
           enable(1, subscriber, runtime_api) == 0;
}

int main(int count, char **arguments)
{
    if (count > 1 && !subscribe(arguments[1]))
        return 1;
    int device;
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout)) {
        const double query = best_ns(10000, [&] { cudaGetDevice(&device); });
        const double launch = best_ns(200, [] { empty<<<1, 1>>>(); });
        printf("%f %f %f\n", query, launch, handed_out_ns());
    }
    return cudaGetLastError();
}
