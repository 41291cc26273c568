#include "model/kernels.h"

#include <limits.h>
#include <string.h>

#include "base/text.h"
#include "cudatrace/format.h"
#include "model/describe.h"

static void drop_all(char *text, const char *part)
{
    for (char *found = text; (found = strstr(found, part));)
        memmove(found, found + strlen(part), strlen(found + strlen(part)) + 1);
}

const char *kernel_text(const char *name, int most)
{
    const char *plain = demangle(name);
    char *text = format("%s", starts_with(plain, "void ") ? plain + strlen("void ") : plain);
    drop_all(text, "(anonymous namespace)::");
    size_t end = strlen(text);
    for (int depth = 0; end && (depth || text[end - 1] == ')') && plain != name; end--) {
        depth += (text[end - 1] == ')') - (text[end - 1] == '(');
        if (!depth) {
            text[end - 1] = '\0';
            break;
        }
    }
    return (int)strlen(text) > most ? format("%.*s...", most, text) : text;
}

const char *brief_kernel_text(const char *name)
{
    return name ? brief_name(kernel_text(name, INT_MAX)) : "an unnamed kernel";
}

const char *triple_text(const int64_t values[3])
{
    return format("(%ld, %ld, %ld)", values[0], values[1], values[2]);
}

static const char *size_text(const int64_t values[3])
{
    return values[1] == 1 && values[2] == 1 ? format("%ld", values[0]) : triple_text(values);
}

const char *suspect_text(const struct suspect *suspect, int most)
{
    const char *what =
        suspect->is_graph
            ? "a CUDA graph"
            : format("%s<<<%s, %s>>>", suspect->kernel ? kernel_text(suspect->kernel, most) : "an unnamed kernel",
                     size_text(suspect->grid), size_text(suspect->block));
    const char *site = stack_location(&suspect->site);
    return format("%s%s%s%s%s", what, suspect->times > 1 && !suspect->captured ? format(" x%ld", suspect->times) : "",
                  suspect->captured ? ", in a CUDA graph" : "",
                  suspect->library ? format(", from %s", base_name(suspect->library)) : "",
                  site ? format(", at %s", site) : "");
}

const char *stream_text(const struct process *process, int number)
{
    each (stream, process->pending_streams) {
        if (stream->number == number)
            return equal(stream->handle, "0x1")   ? "the default stream"
                   : equal(stream->handle, "0x2") ? "a thread's default stream"
                                                  : format("stream %s", stream->handle);
    }
    return "a stream";
}

#define OUT_OF_RANGE 5
#define STACK_FIX                                                                                                      \
    "make the recursion shallower or a loop, or give each thread more stack before the launch, with "                  \
    "cudaDeviceSetLimit(cudaLimitStackSize, BYTES)"
#define CODE_FIX                                                                                                       \
    "check the kernel's function pointers, virtual calls and inline PTX, and that it was built for this GPU"
#define CLUSTER_FIX "check the block ranks and offsets in the cluster, and call cluster.sync() before any block exits"

/* CUDBGException_t, in cudadebugger.h of CUDA 13.2. Those that it has retired are named as older drivers meant them. */
static const struct exception_kind {
    const char *deed, *fix;
} exception_kinds[] = {
    [1] = {"used an illegal address"},
    [2] = {"overflowed its stack", STACK_FIX},
    [3] = {"overflowed the hardware stack", STACK_FIX},
    [4] = {"ran an illegal instruction", CODE_FIX},
    [OUT_OF_RANGE] = {"went outside its shared or local memory",
                      "check the indices into the kernel's shared and local arrays, the shared memory that its launch "
                      "asks for, and the depth of any recursion"},
    [6] = {"used a misaligned address", ALIGNMENT_FIX},
    [7] = {"used an address in the wrong memory space",
           "check that atomics and inline PTX get the kind of memory that they need: global, shared or local"},
    [8] = {"jumped to an invalid address", CODE_FIX},
    [9] = {"overflowed the hardware stack", STACK_FIX},
    [10] = {"used an illegal address"},
    [11] = {"used a misaligned address", ALIGNMENT_FIX},
    [EXCEPTION_ASSERT] = {"failed an assertion"},
    [13] = {"failed in a system call, such as malloc or free"},
    [14] = {"used an illegal address"},
    [15] = {"used an atomic on system memory that cannot migrate"},
    [16] = {"used an atomic on system memory that does not allow it"},
    [17] = {"went outside the shared memory of its cluster", CLUSTER_FIX},
    [18] = {"used a block of its cluster that was not there", CLUSTER_FIX},
    [19] = {"overwrote its stack's canary", "check the indices into the kernel's local arrays"},
    [20] = {"used tensor memory that it had not allocated", "check the columns of tcgen05.alloc against those used"},
    [21] = {"ended without freeing its tensor memory", "match each tcgen05.alloc with a tcgen05.dealloc"},
    [22] = {"made a call that needs a newer driver", "update the driver, or build with a toolkit no newer than it"},
    [23] = {"jumped to a misaligned address", CODE_FIX},
    [24] = {"ran past the end of the address space", CODE_FIX},
    [25] = {"used a misaligned register", CODE_FIX},
    [26] = {"ran an instruction with an illegal encoding", CODE_FIX},
    [27] = {"ran an instruction with an illegal parameter", CODE_FIX},
    [28] = {"used a register that is out of range", CODE_FIX},
    [29] = {"used an invalid address in constant memory", "check the indices into __constant__ arrays and parameters"},
    [30] = {"used an address that is not mapped"},
    [31] = {"arrived at an mbarrier that was locked, or had all of its arrivals",
            "check the mbarrier's arrival count against the threads that arrive"},
    [32] = {"read memory of its cluster that had an uncorrectable error",
            "tell the machine's owner, and run elsewhere meanwhile"},
    [33] = {"overflowed the stack for calls into the CUDA API", STACK_FIX},
    [34] = {"used a block that was not there", CLUSTER_FIX},
    [35] = {"overflowed its stack", STACK_FIX},
};

/* Before exception 35, an overflow is only out of range. But the compiler's own offsets from the stack pointer are
 * never wrong, unless the stack has run out. */
static struct exception_kind kind_of(const struct gpu_core *core)
{
    int exception = core->exception == OUT_OF_RANGE && core->at_stack_pointer ? 35 : core->exception;
    if (exception == EXCEPTION_TRAP)
        return (struct exception_kind){
            "ran a trap instruction",
            "find the check in the kernel that calls __trap() or throws, and the input that fails it"};
    return (size_t)exception < COUNT(exception_kinds) ? exception_kinds[exception] : (struct exception_kind){0};
}

const char *core_deed(const struct gpu_core *core)
{
    return kind_of(core).deed;
}

const char *core_fix(const struct gpu_core *core)
{
    return kind_of(core).fix;
}

bool overflowed_stack(const struct gpu_core *core)
{
    return equal(core_fix(core), STACK_FIX);
}

const struct python_frame *users_source_line(const struct gpu_core *core)
{
    each (line, core->source) {
        if (!matches(line->file, "*-packages/* */cuda*/include/* */bin/../*/include/* */targets/*/include/*"))
            return line;
    }
    return core->source.items;
}

const char *kernel_source_text(const struct gpu_core *core)
{
    strings places = {0};
    each (line, core->source)
        *list_add(&places) = python_place(line);
    return places.count ? join(places, ", inlined at ") : NULL;
}
