/* The place in the program that a stack stands for. describe.h declares these. */
#include "model/describe.h"

#include <stdlib.h>

#define NAME_SHOWN 80

const char *frame_text(const struct frame *frame)
{
    const char *offset = frame->offset ? frame->offset : "?";
    if (!frame->module)
        return offset;
    const char *place = frame->file ? format("%s:%d", frame->file, frame->line) : base_name(frame->module);
    if (!frame->function)
        return frame->file ? place : format("%s+%s", place, offset);
    return format("%s (%s)", demangle(frame->function), place);
}

static bool is_installed_code(const char *file)
{
    return matches(file, "*/site-packages/* */dist-packages/* */lib/python[0-9]*/* <frozen*");
}

static bool is_runtime_api(const struct frame *frame)
{
    return frame->kind != LIBRARY_NVIDIA && matches(frame->function, "cuda[A-Z]* __cuda[A-Z]*") &&
           !matches(frame->function, "cudaCheck* cudaSafe* cudaAssert*");
}

/* A static runtime's own frames end at the innermost function with one of its public names. */
static const struct frame *runtime_frame(const struct stack *stack)
{
    each (frame, stack->native) {
        if (is_runtime_api(frame))
            return frame;
        if (frame->function && frame->kind != LIBRARY_NVIDIA &&
            !matches(frame->function, "libcudart_static_* __cudart[0-9]* *pthread_once* _ZN6cudart*"))
            return NULL;
    }
    return NULL;
}

const char *static_runtime_call(const struct stack *stack)
{
    const struct frame *frame = runtime_frame(stack);
    return !frame                                                            ? NULL
           : matches(frame->function, "__cudaGetKernel __cudaLaunchKernel*") ? "a kernel launch"
                                                                             : frame->function;
}

static bool is_plumbing(const struct frame *frame)
{
    return frame->kind == LIBRARY_NVIDIA || !frame->module ||
           matches(base_name(frame->module), "libc.so* libc-* libpthread* libdl* ld-* libffi* libstdc++* libgcc_s*") ||
           matches(frame->function, "_ZL*cuda[A-Z]* _Z*cuda[A-Z]*I*E9cudaError* _Z*__device_stub_*");
}

/* nvcc turns a launch into a function named like the kernel, which calls a stub whose name holds the kernel's. The
 * compiler may have inlined the former. */
static bool is_stub_of(const char *stub, const char *function)
{
    return function && contains(stub, "__device_stub_") && strstr(strstr(stub, "__device_stub_"), function);
}

const char *python_place(const struct python_frame *frame)
{
    static const char old_cell[] = "<ipython-input-";
    int64_t cell = starts_with(frame->file, old_cell) ? strtol(frame->file + strlen(old_cell), NULL, 10) : frame->cell;
    if (cell)
        return format("cell In[%ld], line %ld", cell, frame->line);
    if (matches(frame->file, "*/ipykernel_[0-9]*/[0-9]*.py"))
        return format("a notebook's cell, line %ld", frame->line);
    return format("%s:%ld", frame->file, frame->line);
}

const char *first_caller(const struct stack *stack)
{
    each (frame, stack->native) {
        if (!is_plumbing(frame))
            return frame->module;
    }
    return NULL;
}

/* Inductor names its files c and 51 characters of a hash, wherever its cache is. */
bool is_generated_code(const char *file)
{
    const char *name = base_name(file);
    return matches(file, "*/torchinductor_*/* */torch_compile_cache/* */inductor_cache/* <eval_with_key>* <frozen* "
                         "*/__autograph_generated_file* <decorator-gen-* <*generated* <@beartype* <lambda>*") ||
           (name[0] == 'c' && strspn(name, "abcdefghijklmnopqrstuvwxyz234567") == 52 && equal(name + 52, ".py")) ||
           matches(file, "*/[a-z2-7][a-z2-7]/\\[masked\\].py");
}

/* Libraries make code such as a dataclass's from strings. The program of python -c is one too, and is then outermost;
 * but so is the one that multiprocessing starts a worker with. */
static bool is_generated(const struct stack *stack, const struct python_frame *frame)
{
    const struct python_frame *outermost = stack->python.items + stack->python.count - 1;
    if (!equal(frame->file, "<string>"))
        return is_generated_code(frame->file);
    if (frame == outermost)
        return frame > stack->python.items && matches(frame[-1].file, "*/multiprocessing/*");
    return !equal(outermost->file, "<string>") || !equal(frame[1].file, "<string>");
}

static const struct python_frame *users_frame(const struct stack *stack)
{
    each (frame, stack->python) {
        if (!is_installed_code(frame->file) && !is_generated(stack, frame))
            return frame;
    }
    return NULL;
}

bool has_users_line(const struct stack *stack)
{
    return users_frame(stack) != NULL;
}

const char *brief_name(const char *demangled)
{
    static const char anonymous[] = "(anonymous namespace)::";
    if (strlen(demangled) <= NAME_SHOWN)
        return demangled;
    char *brief = format("%s", demangled), *to = brief;
    int depth = 0;
    for (const char *at = demangled; *at; at++) {
        if (starts_with(at, anonymous)) {
            at += strlen(anonymous) - 1;
        } else if (strchr("<({[", *at)) {
            depth++;
        } else if (strchr(">)}]", *at)) {
            depth -= depth > 0;
        } else if (!depth && *at == ' ') {
            if (strchr(")>", at[at > demangled ? -1 : 0]) && starts_with(at, " const"))
                break;
            to = brief; /* that was the return type */
        } else if (!depth) {
            *to++ = *at;
        }
    }
    *to = '\0';
    return format("%.*s", NAME_SHOWN, *brief ? brief : demangled);
}

static const char *native_place(const struct frame *frame)
{
    struct frame brief = *frame;
    brief.function = frame->function ? brief_name(demangle(frame->function)) : NULL;
    return frame_text(&brief);
}

/* The innermost native frame that is the program's, or NULL. */
static const struct frame *programs_frame(const struct stack *stack)
{
    const struct frame *runtime = runtime_frame(stack);
    each (frame, stack->native) {
        bool is_kernel = frame > stack->native.items && is_stub_of(frame[-1].function, frame->function);
        if ((!runtime || frame > runtime) && !is_plumbing(frame) && !is_kernel)
            return frame;
    }
    return NULL;
}

const char *stack_line(const struct stack *stack)
{
    if (users_frame(stack))
        return python_place(users_frame(stack));
    each (frame, stack->python) {
        if (!is_generated(stack, frame))
            return python_place(frame);
    }
    if (stack->python.count && !stack->native.count)
        return python_place(stack->python.items);
    const struct frame *frame = programs_frame(stack);
    return stack->native.count ? native_place(frame ? frame : stack->native.items) : NULL;
}

/* Each node of PyTorch's graph is a class with an apply. One that an extension defines is CppNode's argument. */
static const char *backward_operation(const struct stack *stack)
{
    each (frame, stack->native) {
        if (!matches(frame->function, "_ZN5torch8autograd*5applyE*") || contains(frame->function, "6PyNode"))
            continue;
        const char *name = demangle(frame->function), *end = strstr(name, "::apply(");
        if (!end)
            continue;
        end -= end > name && end[-1] == '>';
        const char *start = end;
        while (start > name && strchr(ALPHANUMERIC "_", start[-1]))
            start--;
        if (start < end)
            return format("%.*s", (int)(end - start), start);
    }
    return NULL;
}

const char *stack_location(const struct stack *stack)
{
    const char *operation = stack->from_main || !stack->python.count ? backward_operation(stack) : NULL;
    if (!operation)
        return stack_line(stack);
    return format("%s during %s", operation, stack->python.count ? stack_line(stack) : "backward()");
}

const char *location_with_caller(const struct stack *stack)
{
    const struct frame *frame = stack->python.count ? NULL : programs_frame(stack);
    if (!frame || frame + 1 == stack->native.items + stack->native.count || is_plumbing(frame + 1) ||
        !frame[1].function)
        return stack_location(stack);
    return format("%s, called from %s", stack_location(stack), native_place(frame + 1));
}

/* The innermost line of an installed package that the user's line led to, other than in these files. */
static const char *package_line(const struct stack *stack, const char *passed_over)
{
    const struct python_frame *users = stack->from_main ? NULL : users_frame(stack);
    for (const struct python_frame *frame = stack->python.items; users && frame < users; frame++) {
        const char *package = strstr(frame->file, "-packages/");
        if (package && !matches(package += strlen("-packages/"), passed_over))
            return format("%s:%ld", package, frame->line);
    }
    return NULL;
}

const char *full_location(const struct stack *stack)
{
    const char *inner = package_line(stack, "");
    return inner ? format("%s (in %s)", stack_location(stack), inner) : stack_location(stack);
}

const char *library_line(const struct stack *stack)
{
    const char *line = package_line(stack, "torch/* triton/*");
    return equal(line, package_line(stack, "")) ? NULL : line;
}

/* The frames inside the user's line, or all of them without one. */
static size_t library_depth(const struct stack *stack)
{
    return users_frame(stack) ? (size_t)(users_frame(stack) - stack->python.items) : stack->python.count;
}

static const char *library_frame_text(const struct python_frame *frame)
{
    const char *package = strstr(frame->file, "-packages/");
    return format("%s (%s:%ld)", frame->function, package ? package + strlen("-packages/") : base_name(frame->file),
                  frame->line);
}

const char *library_activity(const struct stack *stack)
{
    size_t depth = library_depth(stack);
    for (size_t i = 0; i < depth; i++) {
        if (contains(stack->python.items[i].file, "-packages/"))
            return library_frame_text(&stack->python.items[i]);
    }
    return depth && users_frame(stack) ? library_frame_text(stack->python.items) : NULL;
}

const char *library_branch(const struct stack *stack, const struct stack *other)
{
    size_t own = library_depth(stack), others = library_depth(other);
    const struct python_frame *other_line = NULL;
    while (own && others) {
        const struct python_frame *a = &stack->python.items[--own], *b = &other->python.items[--others];
        if (!equal(a->file, b->file) || !equal(a->function, b->function))
            return library_frame_text(a);
        other_line = !other_line && a->line != b->line ? a : other_line;
    }
    return other_line ? library_frame_text(other_line) : NULL;
}

const char *asker_text(const struct failed_load *load, const char *asker)
{
    if (!asker)
        return "the program";
    if (!matches(base_name(asker), "_ctypes.* python3* python libpython3*"))
        return base_name(asker);
    each (frame, load->stack.python) {
        const char *package = strstr(frame->file, "-packages/");
        if (package)
            return split(package + strlen("-packages/"), "/").items[0];
        if (!is_installed_code(frame->file) && !is_generated_code(frame->file))
            return base_name(frame->file);
    }
    return "the program";
}

const char *launched_kernel(const struct stack *stack)
{
    for (size_t i = 1; i < stack->native.count; i++) {
        if (is_stub_of(stack->native.items[i - 1].function, stack->native.items[i].function))
            return demangle(stack->native.items[i].function);
    }
    return NULL;
}
