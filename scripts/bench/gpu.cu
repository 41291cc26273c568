// A worker for turns.py, built with either runtime. Its figures are the ns of the calls that main names.
// With the path of libcupti as its second argument, it first subscribes an empty callback to every call.
#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>
#include <unistd.h>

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

template <typename Work> static int serve(int calls, Work work)
{
    median_ns(400, [] { empty<<<1, 1>>>(); });
    printf("%d\n", getpid());
    for (char line[32]; fflush(stdout) == 0 && fgets(line, sizeof line, stdin);) {
        const double ns = median_ns(calls, work);
        if (cudaGetLastError() != cudaSuccess)
            return 1;
        printf("%f\n", ns);
    }
    return 0;
}

int main(int count, char **arguments)
{
    if (count < 2 || (count > 2 && !subscribe(arguments[2])))
        return 1;
    const auto is = [&](const char *figure) { return strncmp(arguments[1], figure, strlen(figure)) == 0; };
    int device;
    cudaStream_t stream;
    cudaEvent_t event;
    if (is("cudaGetDevice"))
        return serve(2000, [&] { cudaGetDevice(&device); });
    if (is("empty launch"))
        return serve(16, [] { empty<<<1, 1>>>(); });
    if (cudaStreamCreate(&stream) || cudaEventCreateWithFlags(&event, cudaEventDisableTiming))
        return 1;
    empty<<<1, 1, 0, stream>>>();
    if (cudaEventRecord(event, stream) || cudaStreamSynchronize(stream))
        return 1;
    if (is("cudaEventQuery"))
        return serve(500, [&] { cudaEventQuery(event); });
    if (is("idle stream's wait"))
        return serve(200, [&] { cudaStreamSynchronize(stream); });
    if (is("repeated failure"))
        return serve(40, [&] { cudaFree(&device), cudaGetLastError(); });
    return 1;
}
