#include "model/records.h"

#include "cudatrace/format.h"

/* Far above what the recorder writes into one array, and low enough to keep the rules' nested loops quick. */
#define ELEMENTS_MAX 512

#define each_record(element, record, key)                                                                              \
    for (size_t index_ = 0;                                                                                            \
         index_ < ELEMENTS_MAX && ((element) = json_array_get(json_object_get(record, key), index_)); index_++)

static const char *text(const json_t *record, const char *key)
{
    return intern(json_string_value(json_object_get(record, key)));
}

static const char *text_or(const json_t *record, const char *key, const char *fallback)
{
    const char *value = text(record, key);
    return value ? value : fallback;
}

static int64_t number_or(const json_t *record, const char *key, int64_t fallback)
{
    const json_t *value = json_object_get(record, key);
    return json_is_integer(value) ? json_integer_value(value) : fallback;
}

/* For sizes and counts, which rules add and subtract. */
static int64_t amount(const json_t *record, const char *key)
{
    int64_t value = number_or(record, key, 0);
    return value < 0 ? 0 : value;
}

static int small(const json_t *record, const char *key)
{
    int64_t value = number_or(record, key, 0);
    return value < -10000000 || value > 10000000 ? 0 : (int)value;
}

static bool flag(const json_t *record, const char *key)
{
    return json_is_true(json_object_get(record, key));
}

static strings read_strings(const json_t *record, const char *key)
{
    strings list = {0};
    const json_t *element;
    each_record (element, record, key) {
        if (json_is_string(element))
            *list_add(&list) = intern(json_string_value(element));
    }
    return list;
}

static variables read_environment(const json_t *record)
{
    variables list = {0};
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(record, "environment"), name, value) {
        if (json_is_string(value) && list.count < ELEMENTS_MAX)
            *list_add(&list) = (struct variable){intern(name), intern(json_string_value(value))};
    }
    return list;
}

static enum library_kind read_kind(const json_t *record)
{
    const char *kind = json_string_value(json_object_get(record, "kind"));
    return equal(kind, "nvidia") ? LIBRARY_NVIDIA : equal(kind, "framework") ? LIBRARY_FRAMEWORK : LIBRARY_OTHER;
}

static packages read_packages(const json_t *record, const char *key)
{
    packages list = {0};
    const json_t *package;
    each_record (package, record, key) {
        /* A name goes into suggested commands, where it must not pass for an option. */
        if (matches(text(package, "name"), "[A-Za-z0-9]*"))
            *list_add(&list) = (struct package){text(package, "name"), text_or(package, "version", "?"),
                                                text_or(package, "manager", "pip")};
    }
    return list;
}

static struct library *read_library(struct library *library, const json_t *record)
{
    const char *path = text_or(record, "path", "?");
    *library = (struct library){
        .path = path,
        .found_at = text_or(record, "found_at", path),
        .soname = text(record, "soname"),
        .version = text(record, "version"),
        .version_from = text(record, "version_from"),
        .defect = text(record, "defect"),
        .requester = text(record, "requester"),
        .requested_as = text(record, "requested_as"),
        .rule = text(record, "rule"),
        .place = text(record, "place"),
        .kind = read_kind(record),
        .by_dlopen = flag(record, "dlopen"),
        .stub = flag(record, "stub"),
        .compat = flag(record, "compat"),
        .defines_symbol = flag(record, "defines_symbol"),
        .size = amount(record, "size"),
        .needed_size = amount(record, "needed_size"),
    };
    library->packages = read_packages(record, "packages");
    return library;
}

static const struct library *read_optional_library(const json_t *record, const char *key)
{
    const json_t *file = json_object_get(record, key);
    return json_is_object(file) ? read_library(NEW(struct library), file) : NULL;
}

static struct need *read_need(struct need *need, const json_t *record)
{
    *need = (struct need){
        .name = text_or(record, "name", "?"),
        .needed_by = text_or(record, "needed_by", "the program"),
        .kind = read_kind(record),
        .behind_copy = flag(record, "behind_copy"),
        .already_loaded = flag(record, "already_loaded"),
        .needed_by_packages = read_packages(record, "needed_by_packages"),
        .file = read_optional_library(record, "file"),
    };
    const json_t *copy;
    each_record (copy, record, "copies")
        read_library(list_add(&need->copies), copy);
    return need;
}

static struct stack read_stack(const json_t *record)
{
    struct stack stack = {.python_unknown = text(record, "python_unknown")};
    const json_t *frame;
    each_record (frame, record, "stack") {
        *list_add(&stack.native) =
            (struct frame){text(frame, "module"), text(frame, "function"), text(frame, "offset"), read_kind(frame)};
    }
    each_record (frame, record, "python_stack") {
        *list_add(&stack.python) =
            (struct python_frame){text_or(frame, "file", "?"), text_or(frame, "function", "?"), amount(frame, "line")};
    }
    return stack;
}

static recent_calls read_calls(const json_t *record)
{
    recent_calls calls = {0};
    const json_t *call;
    each_record (call, record, "calls")
        *list_add(&calls) =
            (struct recent_call){text_or(call, "api", "?"), small(call, "code"), number_or(call, "times", 1)};
    return calls;
}

static struct image *read_image(struct image *image, const json_t *record)
{
    const json_t *target;
    image->partial = flag(record, "partial");
    each_record (target, record, "targets") {
        *list_add(&image->targets) =
            (struct code_target){text_or(target, "kind", "other"), *text_or(target, "variant", ""),
                                 small(target, "arch"), small(target, "ptx"), small(target, "abi")};
    }
    return image;
}

static struct memory_state read_memory(const json_t *record)
{
    return (struct memory_state){small(record, "device"), amount(record, "memory_free"),
                                 amount(record, "memory_total")};
}

static struct argument read_argument(const char *name, const json_t *value)
{
    struct argument argument = {intern(name), intern(json_string_value(value))};
    for (size_t i = 0; i < COUNT(argument.numbers); i++)
        argument.numbers[i] = json_integer_value(json_is_array(value) ? json_array_get(value, i) : value);
    if (json_is_array(value))
        argument.text = format("(%ld, %ld, %ld)", argument.numbers[0], argument.numbers[1], argument.numbers[2]);
    else if (!argument.text)
        argument.text = format("%ld", argument.numbers[0]);
    return argument;
}

static void on_failure(struct process *process, const json_t *record, size_t order)
{
    int64_t id = amount(record, "id"), cause = amount(record, "cause");
    if (process->failures.count && id <= process->failures.items[process->failures.count - 1].id)
        return;
    struct failure *failure = list_add(&process->failures);
    *failure = (struct failure){
        .id = id,
        .cause_id = cause < id ? cause : 0,
        .count = 1,
        .api = text_or(record, "api", "?"),
        .domain = text_or(record, "domain", "?"),
        .name = text(record, "name"),
        .library = text(record, "library"),
        .within = text(record, "within"),
        .image_module = text(record, "image_module"),
        .code = small(record, json_object_get(record, "current_code") ? "current_code" : "code"),
        .returned_code = (int)number_or(record, "code", 0),
        .log = read_strings(record, "log"),
        .calls = read_calls(record),
        .stack = read_stack(record),
        .memory = read_memory(record),
        .last_order = order,
        .order = order,
    };
    if (!matches(failure->domain, "driver runtime"))
        failure->code = 0;
    const char *name;
    json_t *value;
    json_object_foreach (json_object_get(record, "arguments"), name, value) {
        if (failure->arguments.count < ELEMENTS_MAX)
            *list_add(&failure->arguments) = read_argument(name, value);
    }
    each_record (value, record, "syscalls") {
        *list_add(&failure->system_calls) = (struct system_call){text_or(value, "call", "?"), text(value, "path"),
                                                                 small(value, "errno"), amount(value, "size")};
    }
    if (json_object_get(record, "image"))
        failure->image = read_image(NEW(struct image), json_object_get(record, "image"));
}

static void on_update(struct process *process, const json_t *record, size_t order)
{
    struct failure *failure = (struct failure *)failure_by_id(process, amount(record, "id"));
    if (failure) {
        failure->count = amount(record, "count");
        failure->recovered = flag(record, "recovered");
        failure->last_order = flag(record, "standing") ? order : failure->last_order;
    }
}

static void on_library(struct process *process, const json_t *record, size_t order)
{
    read_library(list_add(&process->libraries), record)->order = order;
}

static void on_load_failed(struct process *process, const json_t *record, size_t order)
{
    struct failed_load *load = list_add(&process->failed_loads);
    *load = (struct failed_load){
        .id = amount(record, "id"),
        .name = text_or(record, "name", "?"),
        .requester = text(record, "requester"),
        .error = text(record, "error"),
        .symbol = text(record, "symbol"),
        .symbol_version = text(record, "symbol_version"),
        .kind = read_kind(record),
        .gpu = flag(record, "gpu"),
        .startup = flag(record, "startup"),
        .unprompted = flag(record, "unprompted"),
        .stack = read_stack(record),
        .order = order,
    };
    const json_t *need;
    each_record (need, record, "problems")
        read_need(list_add(&load->problems), need);
    each_record (need, record, "rivals")
        read_need(list_add(&load->rivals), need);
}

/* It follows its load closely, but other threads may come between. */
static void on_load_error(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    for (size_t age = 1; age <= process->failed_loads.count && age <= ELEMENTS_MAX; age++) {
        struct failed_load *load = &process->failed_loads.items[process->failed_loads.count - age];
        if (load->id == amount(record, "id"))
            load->error = text(record, "error");
    }
}

static void on_load_reused(struct process *process, const json_t *record, size_t order)
{
    *list_add(&process->reuses) = (struct reuse){text_or(record, "name", "?"), order};
}

static struct host_gpu read_host_gpu(const json_t *record)
{
    return (struct host_gpu){text(record, "name"), text(record, "uuid"), text(record, "bus"), text(record, "driver"),
                             small(record, "minor")};
}

static void on_machine(struct process *process, const json_t *record, size_t order)
{
    /* The one made just before cuInit is what the driver saw. */
    if (process->machine && process->machine->at_init)
        return;
    const json_t *limits = json_object_get(record, "limits"), *element;
    struct machine *machine = NEW(struct machine);
    *machine = (struct machine){
        .kernel_module = text(record, "kernel_module"),
        .container = text(record, "container"),
        .asan_library = text(record, "asan_library"),
        .at_init = equal(text(record, "at"), "cuInit"),
        .wsl = flag(record, "wsl"),
        .tegra = flag(record, "tegra"),
        .proc_visible = flag(record, "proc_visible"),
        .sys_visible = flag(record, "sys_visible"),
        .asan_gap_protected = flag(record, "asan_gap_protected"),
        .seccomp = flag(record, "seccomp"),
        .pci_devices_seen = amount(record, "pci_devices_seen"),
        .uid = amount(record, "uid"),
        .suspended_s = amount(record, "suspended_s"),
        .uvm_major = amount(json_object_get(record, "majors"), "nvidia-uvm"),
        .mig_instances = amount(record, "mig_instances"),
        .packages = read_strings(record, "packages"),
        .address_space = number_or(limits, "address_space", -1),
        .address_space_hard = number_or(limits, "address_space_hard", -1),
        .locked_memory = number_or(limits, "locked_memory", -1),
        .environment = read_environment(record),
        .order = order,
    };
    each_record (element, record, "gpus")
        *list_add(&machine->gpus) = read_host_gpu(element);
    each_record (element, record, "pci")
        *list_add(&machine->pci) = read_host_gpu(element);
    each_record (element, record, "groups")
        *list_add(&machine->groups) = json_integer_value(element);
    each_record (element, record, "nodes") {
        *list_add(&machine->nodes) =
            (struct device_node){text_or(element, "path", "?"), small(element, "mode"), small(element, "major"),
                                 small(element, "errno"),       amount(element, "uid"), amount(element, "gid")};
    }
    process->machine = machine;
}

static void on_init(struct process *process, const json_t *record, size_t order)
{
    const json_t *gpu;
    process->init_pid = amount(record, "pid");
    process->init_order = order;
    process->init_stack = read_stack(record);
    process->gpu_count = amount(record, "gpu_count");
    process->gpus = (__typeof__(process->gpus)){0};
    each_record (gpu, record, "gpus") {
        *list_add(&process->gpus) = (struct gpu){
            .name = text_or(gpu, "name", "GPU"),
            .uuid = text(gpu, "uuid"),
            .bus = text(gpu, "bus"),
            .arch = small(gpu, "major") * 10 + small(gpu, "minor"),
            .compute_mode = small(gpu, "compute_mode"),
            .memory = amount(gpu, "memory"),
            .max_threads = amount(gpu, "max_threads_per_block"),
            .max_block = {amount(gpu, "max_block_x"), amount(gpu, "max_block_y"), amount(gpu, "max_block_z")},
            .max_grid = {amount(gpu, "max_grid_x"), amount(gpu, "max_grid_y"), amount(gpu, "max_grid_z")},
            .max_shared = amount(gpu, "max_shared_memory"),
            .max_shared_opt_in = amount(gpu, "max_shared_memory_opt_in"),
        };
    }
}

static void on_driver(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    process->driver_version = small(record, "cuda_version");
}

static void on_driver_choices(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    process->driver_choices = read_need(NEW(struct need), json_object_get(record, "library"));
}

static void on_context(struct process *process, const json_t *record, size_t order)
{
    *list_add(&process->contexts) = read_memory(record);
    process->last_context = order;
}

static void on_memory_query(struct process *process, const json_t *record, size_t order)
{
    struct memory_query *query = NEW(struct memory_query);
    *query = (struct memory_query){amount(record, "memory_free"), read_stack(record), order};
    process->last_memory_query = query;
}

static void on_launch(struct process *process, const json_t *record, size_t order)
{
    (void)record;
    process->last_launch = order;
}

static void on_log(struct process *process, const json_t *record, size_t order)
{
    *list_add(&process->log) = (struct log_line){text_or(record, "text", ""), read_stack(record), order};
}

static void on_provider(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    *list_add(&process->providers) =
        (struct provider){text_or(record, "module", "?"), amount(record, "traced"), amount(record, "untraced")};
}

static void on_static_runtime(struct process *process, const json_t *record, size_t order)
{
    *list_add(&process->static_runtimes) =
        (struct static_runtime){text_or(record, "module", "?"), small(record, "version"), order};
}

static void on_device_code(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    const json_t *image;
    struct device_code *code = list_add(&process->device_code);
    code->module = text_or(record, "module", "?");
    code->partial = flag(record, "partial");
    each_record (image, record, "images")
        read_image(list_add(&code->images), image);
}

static void on_end(struct process *process, const json_t *record, size_t order)
{
    const char *how = text(record, "how");
    /* The launcher's word is final, but the process's own record of the same signal says more. */
    if (process->end.how == END_SIGNAL && process->end.signal == small(record, "signal"))
        return;
    process->end = (struct ending){
        .how = equal(how, "exit")     ? END_EXIT
               : equal(how, "signal") ? END_SIGNAL
                                      : END_EXEC,
        .status = small(record, "status"),
        .signal = small(record, "signal"),
        .fault = flag(record, "fault"),
        .address = text(record, "address"),
        .in_call = text(record, "in_call"),
        .mapping = read_optional_library(record, "mapping"),
        .mapping_offset = amount(json_object_get(record, "mapping"), "offset"),
        .calls = read_calls(record),
        .order = order,
    };
}

static void on_crash_stack(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    process->end.stack = read_stack(record);
}

static void on_gap(struct process *process, const json_t *record, size_t order)
{
    (void)order;
    if (process->gaps.count < ELEMENTS_MAX)
        strings_add_once(&process->gaps, text_or(record, "reason", "?"));
}

void read_record(struct process *process, const json_t *record, size_t order)
{
#define READER(type)                                                                                                   \
    {                                                                                                                  \
#type, on_##type                                                                                               \
    }
    static const struct {
        const char *type;
        void (*read)(struct process *process, const json_t *record, size_t order);
    } readers[] = {
        READER(library),        READER(failure),     READER(update),      READER(load_failed), READER(load_error),
        READER(load_reused),    READER(machine),     READER(init),        READER(driver),      READER(driver_choices),
        READER(context),        READER(launch),      READER(log),         READER(provider),    READER(end),
        READER(static_runtime), READER(device_code), READER(crash_stack), READER(gap),         READER(memory_query),
    };
    const char *type = json_string_value(json_object_get(record, "type"));
    for (size_t i = 0; i < COUNT(readers); i++) {
        if (equal(type, readers[i].type))
            readers[i].read(process, record, order);
    }
}

void read_header(struct process *process, const json_t *record)
{
    process->id = process->identity = text_or(record, "process", "?");
    process->run = text_or(record, "run", process->id);
    process->parent = text(record, "parent");
    process->host = text_or(record, "host", "?");
    process->executable = text_or(record, "executable", "?");
    process->pid = amount(record, "pid");
    process->start_ns = amount(record, "start_ns");
    process->launched = flag(record, "launched");
    process->forked = flag(record, "forked");
    process->continued = flag(record, "continued");
    process->command = read_strings(record, "command");
    process->environment = read_environment(record);
}
