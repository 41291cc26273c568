// A worker for turns.py, with a static runtime. Its figures are the ns of cudaGetDevice and of an empty launch.
// With the path of libcupti as its second argument, it first subscribes an empty callback to every call.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>

__global__ void empty()
{
}

// The median of five rounds, after two that warm the caches.
template <typename Work> static double median_ns(int calls, Work work)
{
    double rounds[7];
    for (double &round : rounds) {
        const auto start = std::chrono::steady_clock::now();
        for (int i = 0; i < calls; i++)
            work();
        round = std::chrono::duration<double, std::nano>(std::chrono::steady_clock::now() - start).count();
    }
    cudaDeviceSynchronize();
    std::sort(rounds + 2, rounds + 7);
    return rounds[4] / calls;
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
    if (count < 2 || (count > 2 && !subscribe(arguments[2])))
        return 1;
    int device;
    const bool is_query = strcmp(arguments[1], "cudaGetDevice") == 0;
    const auto query = [&] { cudaGetDevice(&device); };
    const auto launch = [] { empty<<<1, 1>>>(); };
    median_ns(400, launch);
    puts("ready");
    for (char line[32]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        const double ns = is_query ? median_ns(2000, query) : median_ns(16, launch);
        if (cudaGetLastError() != cudaSuccess)
            return 1;
        printf("%f\n", ns);
    }
}
