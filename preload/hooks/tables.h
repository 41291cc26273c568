/* The generated tables of entry points and error codes, and what is known of particular calls. May run anywhere. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A family of libraries with one table and one numbering of errors. */
struct domain {
    char name[12];
    char sonames[48];   /* patterns */
    char renumbered[8]; /* the SONAME's version that has older error numbers, or "" */
};

// clang-format off
#define DOMAINS(X) \
    X(driver, "libcuda.so.1", "") \
    X(runtime, "libcudart.so.* libcudart-*.so.*", "10.0") \
    X(cublas, "libcublas.so.* libcublas-*.so.*", "") \
    X(cublasLt, "libcublasLt.so.* libcublasLt-*.so.*", "") \
    X(cudnn, "libcudnn.so.* libcudnn-*.so.*", "8") \
    X(cufft, "libcufft.so.* libcufft-*.so.*", "") \
    X(curand, "libcurand.so.* libcurand-*.so.*", "") \
    X(cusolver, "libcusolver.so.* libcusolver-*.so.*", "") \
    X(cusparse, "libcusparse.so.* libcusparse-*.so.*", "") \
    X(nccl, "libnccl.so.* libnccl-*.so.2", "") \
    X(nvrtc, "libnvrtc.so.*", "") \
    X(nvJitLink, "libnvJitLink.so.*", "") \
    X(nvml, "libnvidia-ml.so.1", "")
// clang-format on

enum { DOMAIN_DRIVER, DOMAIN_RUNTIME };
extern const struct domain domains[];

/* The domain of a SONAME, or -1. */
int domain_of(const char *soname);

/* A row of a table of entry points. `text` starts with the name, which a tab ends. */
struct row {
    const char *text;
    char name[80];
    unsigned stack_words;
};

/* Moves to the next row that holds for this major version. Start with a zeroed row. */
bool table_next(int domain, int major, struct row *row);

/* Whether an exported function should have a row: it is public and returns a status. */
bool needs_row(const char *name);

void row_name(const char *row, char name[80]);

/* One argument. Its kind is:
 *   i, u  a signed or unsigned 32-bit number      z  a 64-bit number, such as a size
 *   p     a pointer or handle                     o  a pointer to a result
 *   s     a string                                d  a dim3, which takes two words */
struct argument {
    char name[40];
    char kind;
    unsigned word;
};

/* Starts reading a row's arguments, and takes the next. */
const char *row_arguments(const char *row);
bool argument_next(const char **cursor, struct argument *argument);

/* A numbering is a domain's name, with its `renumbered` version where that applies, as in "runtime-10.0".
 * Returns false for an unknown code. */
bool error_name(const char *numbering, int code, char name[80]);

/* Whether a code's name matches one of a list of patterns. */
bool error_matches(const char *numbering, int code, const char *patterns);

/* The code that a name has in a numbering, or -1. */
int error_code(const char *numbering, const char *name);

/* Calls whose success is evidence. */
enum role {
    ROLE_NONE,
    ROLE_VERSION,
    ROLE_INIT,
    ROLE_PROC_ADDRESS,
    ROLE_LIBRARY_LOAD,
    ROLE_CONTEXT,
    ROLE_SET_CONTEXT,
    ROLE_BEGIN_CAPTURE,
    ROLE_END_CAPTURE,
    ROLE_MEMORY_QUERY,
    ROLE_LAUNCH,
    ROLES
};

enum role role_of(const char *name);

/* Calls that give the GPU work, name it or wait for it. Those from WORK_SYNC_CONTEXT on are also watched on entry. */
enum work {
    WORK_NONE,
    WORK_LAUNCH,
    WORK_LAUNCH_CONFIGURED,
    WORK_LAUNCH_GRAPH,
    WORK_NAME,
    WORK_ALIAS,
    WORK_SWITCH_CONTEXT,
    WORK_RECORD_EVENT,
    WORK_AWAIT_EVENT,
    WORK_BEGIN_CAPTURE,
    WORK_END_CAPTURE,
    WORK_NEW_GRAPH,
    WORK_DERIVE_GRAPH,
    WORK_UPDATE_GRAPH,
    WORK_MAY_WAIT,
    WORK_SYNC_CONTEXT,
    WORK_SYNC_STREAM,
    WORK_SYNC_DEFAULT_STREAM,
    WORK_SYNC_EVENT,
    WORK_SET_CORE_DUMPS,
    WORKS
};
enum work work_of(const char *name);

/* The name of the result, other than success, that a call gives in the ordinary course of things, or NULL. */
const char *expected_result(const char *name);

/* Whether a call only asks for the current device, context or error. */
bool is_query(const char *name);

/* Whether a call is one of the usual ways to launch a kernel. */
bool is_launch(const char *name);
