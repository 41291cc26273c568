// Times cudaGetDevice and an empty launch, with a static runtime. For each line of input, prints both in ns.
// With the path of libcupti as its argument, it first subscribes an empty callback to every call.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <dlfcn.h>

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
        printf("%f %f\n", query, best_ns(200, [] { empty<<<1, 1>>>(); }));
    }
    return cudaGetLastError();
}
