/* A framework that is built without CUDA, on a machine that has a GPU. */
#include "knowledge/package_kinds.h"
#include "knowledge/versions.h"
#include "rules/cpu.h"
#include "rules/examined.h"
#include "rules/host.h"
#include "rules/jetson.h"
#include "rules/packages.h"
#include "rules/witness.h"

/* How to get each project's CUDA build, from its own installation notes. */
static const struct gpu_build {
    const char *project;
    const char *wheel; /* in the table of releases */
    const char *conda, *by_hand;
    const char *build_settings; /* with which pip compiles it for CUDA */
} builds[] = {
    {"torch", "torch", "pytorch-gpu", "download the LibTorch archive for CUDA, and not the one for the CPU"},
    {"tensorflow", "tensorflow", "tensorflow-gpu", "install tensorflow[and-cuda] in place of tensorflow-cpu"},
    {"jaxlib", "jax-cuda12-plugin", "jaxlib=*=*cuda*",
     "install JAX with its extra for this driver's CUDA, cuda12 or cuda13"},
    {"onnxruntime", "onnxruntime-gpu", "onnxruntime=*=*cuda*",
     "use ONNX Runtime's archive with -gpu in its name, or build it with --use_cuda"},
    {"llama.cpp", NULL, "llama.cpp=*=cuda*", "use a release for CUDA, or build it with cmake -DGGML_CUDA=ON",
     "CMAKE_ARGS=-DGGML_CUDA=ON"},
    {"xgboost", NULL, "py-xgboost-gpu",
     "install xgboost in place of xgboost-cpu, or build it with cmake -DUSE_CUDA=ON"},
    {"lightgbm", NULL, "lightgbm=*=cuda*",
     "build it: pip install --force-reinstall --no-deps --no-binary lightgbm "
     "--config-settings=cmake.define.USE_CUDA=ON lightgbm"},
    {"faiss", NULL, "faiss-gpu", "install conda-forge's faiss-gpu, or build it with cmake -DFAISS_ENABLE_GPU=ON"},
    {"opencv", NULL, NULL, "build OpenCV with cmake -DWITH_CUDA=ON; its pip packages have no CUDA"},
    {"ctranslate2", NULL, NULL, "build it with cmake -DWITH_CUDA=ON; only its x86-64 wheels have CUDA"},
    {"torchvision", "torchvision", "torchvision=*=cuda*", "reinstall torchvision from the same index as torch"},
    {"bitsandbytes", NULL, "bitsandbytes", "upgrade bitsandbytes, whose recent wheels have CUDA"},
};

/* Where that advice names a download that exists only for x86-64. */
static const char *by_hand_on_arm(const char *project)
{
    static const char *const ways[][2] = {
        {"torch",
         "use the libraries in a CUDA wheel of PyTorch for aarch64, or build it; no LibTorch archive is for Arm"},
        {"tensorflow", "PyPI's TensorFlow has no CUDA on aarch64, whatever its extras: use NVIDIA's TensorFlow "
                       "container if one supports this GPU, or build it with --config=cuda"},
        {"onnxruntime", "build ONNX Runtime with --use_cuda: no published build for aarch64 suits this machine"},
        {"jaxlib", "use NVIDIA's JAX container, or a JAX with the extra for this CUDA whose notes name this GPU"},
        {"llama.cpp", "build it with cmake -DGGML_CUDA=ON"},
        {"xgboost", "build it with cmake -DUSE_CUDA=ON"},
        {"faiss", "build it with cmake -DFAISS_ENABLE_GPU=ON"},
    };
    for (size_t i = 0; i < COUNT(ways); i++) {
        if (equal(project, ways[i][0]))
            return ways[i][1];
    }
    return NULL;
}

static const struct gpu_build *build_of(const char *project)
{
    for (size_t i = 0; i < COUNT(builds); i++) {
        if (equal(project, builds[i].project))
            return &builds[i];
    }
    return NULL;
}

/* Through Vulkan or OpenCL. */
static bool uses_gpu_without_cuda(const struct process *process)
{
    each (library, process->libraries) {
        if (matches(base_name(library->path), "libnvidia-glcore* libnvidia-opencl* libd3d12*"))
            return true;
    }
    return false;
}

static bool is_published_without_cuda(const struct process *process, const struct package *package)
{
    const struct package_release *release = is_arm(process) && is_from_wheel(package->manager)
                                                ? find_package_release(AARCH64, package->name, package->version)
                                                : NULL;
    return release && !cuda_of_release(release) && !loaded_library(process, "libcud*");
}

/* The project that a framework's library belongs to, if this build of it has no GPU support; or NULL. */
static const char *project_without_gpu(const struct process *process, const struct library *library)
{
    const char *file = base_name(library->path),
               *owner = library->packages.count ? library->packages.items->name : NULL;
    bool has_no_backend = library->backends &&
                          !strings_match(*library->backends, "*cuda* *hip* *rocm* *xpu* *sycl* *openvino* *tensorrt*");
    if (equal(file, "libtorch_cpu.so") && !loaded_library(process, "libtorch_cuda*") &&
        (library->backends ? has_no_backend
                           : !library_at(process, format("%s/libtorch_hip.so", directory_of(library->path)))))
        return "torch";
    if (matches(owner, "tensorflow-cpu tensorflow[-_]cpu[-_]aws") ||
        (equal(owner, "tensorflow") && is_published_without_cuda(process, library->packages.items)))
        return "tensorflow";
    if (matches(file, "*onnxruntime*") && (library->backends ? has_no_backend : equal(owner, "onnxruntime")))
        return "onnxruntime";
    if (matches(file, "libggml.so* libggml-base.so*") && has_no_backend &&
        !loaded_library(process, "libcud* libcublas*") && !uses_gpu_without_cuda(process))
        return "llama.cpp";
    if (equal(owner, "jaxlib") && process->machine &&
        !strings_match(process->machine->packages, "jax_cuda* jax_rocm*") &&
        !loaded_library(process, "xla_cuda_plugin*"))
        return "jaxlib";
    return NULL;
}

/* conda takes the driver into account by itself, but not the GPU. */
static const char *conda_build_command(const struct inventory *inventory, const struct gpu_build *build)
{
    strings wanted = split(build->conda, "");
    if (!cuda_knows_gpu(13, inventory->arch) || !runs_on_driver(13, inventory->driver))
        *list_add(&wanted) = format("cuda-version=%d", runs_on_driver(12, inventory->driver) ? 12 : 11);
    return conda_command(inventory->process, wanted);
}

static bool fix_by_gpu_wheel(struct finding *finding, const struct inventory *inventory, const struct gpu_build *build,
                             const struct member *owner)
{
    struct plan failed;
    say_if_newer_than_table(finding, owner);
    if (inventory->processor == AARCH64 && equal(build->wheel, "torch") && owner && owner->release &&
        !inventory->needs_jetpack_builds)
        finding_evidence(finding, "on aarch64, PyPI's PyTorch has CUDA only from 2.11 on");
    if (fix_by_release(finding, inventory, (struct wish){build->wheel, owner ? owner->version : NULL}, &failed))
        return true;
    if (failed.blocker)
        fix_by_giving_up(finding, inventory, build->wheel, &failed);
    else if (equal(build->wheel, "torch") && inventory->processor == AARCH64)
        finding_fix(finding, "no published CUDA build of PyTorch for aarch64 suits this Python, driver and GPU: use a "
                             "newer Python, or NVIDIA's PyTorch container");
    else if (equal(build->wheel, "torch"))
        finding_fix(finding, "install a CUDA build of PyTorch for this Python, driver and GPU, from pytorch.org");
    return finding->fixes.count > 0;
}

static void fix_by_gpu_build(struct finding *finding, const struct process *process, const char *project,
                             const struct package *package)
{
    const struct gpu_build *build = build_of(project);
    struct inventory inventory = inventory_of(process);
    const struct member *owner =
        package || project ? member_named(&inventory, normal_name(package ? package->name : project)) : NULL;
    bool is_python = owner || runs_python(process);
    const char *rebuild =
        build && build->build_settings && owner ? source_command(process, owner, build->build_settings, true) : NULL;
    if (!build)
        finding_fix(finding, "reinstall that package with CUDA: take its CUDA wheel, or build it where nvcc is on PATH "
                             "(FORCE_CUDA=1 for PyTorch's extensions)");
    else if (inventory.needs_jetpack_builds && is_python && (build->wheel || equal(project, "bitsandbytes")))
        fix_by_jetpack_build(finding, process, project);
    else if (build->conda && installs_from_conda(process, owner ? owner->manager : NULL) &&
             (!is_arm(process) || (matches(project, "torch torchvision") && !is_jetson(process->machine))))
        fix_run(finding_fix(finding, "install conda-forge's CUDA build"), conda_build_command(&inventory, build));
    else if (rebuild)
        fix_run(finding_fix(finding, "build it for CUDA, which takes the toolkit's nvcc on PATH"), rebuild);
    else if (!build->wheel || !is_python || !fix_by_gpu_wheel(finding, &inventory, build, owner))
        finding_fix(finding, "%s", is_arm(process) ? by_hand_on_arm(project) ?: build->by_hand : build->by_hand);
    finding->fixes.items->text = format("%s%s", machine_caveat(process->machine), finding->fixes.items->text);
}

/* The first loaded library of a build without CUDA, of that project unless it is NULL. */
static const struct library *cpu_only_library(const struct process *process, const char *wanted)
{
    each (library, process->libraries) {
        const char *project = library->kind == LIBRARY_FRAMEWORK ? project_without_gpu(process, library) : NULL;
        if (project && (!wanted || equal(project, wanted)))
            return library;
    }
    return NULL;
}

static const char *build_text(const struct library *library)
{
    const struct package *owner = library->packages.items;
    return owner ? format("%s %s", owner->name, owner->version) : library->path;
}

static void say_end_is_apart(struct finding *finding, const struct process *process)
{
    if (ended_badly(process))
        finding_evidence(finding, "it also %s, for which its own messages may give another reason",
                         ending_in_words(process));
}

static void said_to_lack_cuda(struct inquiry *inquiry, struct witness witness, bool has_died)
{
    const char *project = witness.phrase->subject;
    const struct library *library = project ? cpu_only_library(inquiry->process, project) : NULL;
    struct finding *finding = offer(inquiry, library || has_died ? CERTAIN : LIKELY, "%s is built without CUDA%s",
                                    library   ? build_text(library)
                                    : project ? project
                                              : "a package",
                                    has_died ? "" : ", so it runs on the CPU");
    about_witness(finding, witness);
    finding_evidence(finding, "installing a toolkit or another driver changes nothing");
    if (!has_died)
        say_end_is_apart(finding, inquiry->process);
    fix_by_gpu_build(finding, inquiry->process, project, library ? library->packages.items : NULL);
}

void rule_cpu_only_build(struct inquiry *inquiry)
{
    const struct process *process = inquiry->process;
    struct witness witness = died_saying(process, SAYS_NOT_BUILT);
    if (witness.phrase && witness.exception) {
        said_to_lack_cuda(inquiry, witness, true);
        return;
    }
    if (inquiry->run_used_gpu || inquiry->failures.count || inquiry->problems.count ||
        !has_usable_gpu(process->machine) || how_cpu_was_chosen(process))
        return;
    witness = ever_said(process, SAYS_NOT_BUILT);
    const struct library *library =
        inquiry->run_started_driver || examined_with_cuda(process) ? NULL : cpu_only_library(process, NULL);
    const struct exception *last = final_exception(process);
    if (witness.phrase && (library || !loaded_library(process, "libggml-cuda*"))) {
        said_to_lack_cuda(inquiry, witness, false);
    } else if (library) {
        struct finding *finding =
            offer(inquiry, LIKELY, "%s is built without CUDA, so it runs on the CPU", build_text(library));
        about_event(only_if(WITHOUT_ERROR, finding), library->order, NULL);
        finding_evidence(
            finding,
            "the machine has a GPU, and the program never looked for the driver; installing a toolkit changes nothing");
        finding_evidence(finding, "if it is meant to run on the CPU, nothing is wrong");
        say_end_is_apart(finding, process);
        fix_by_gpu_build(finding, process, project_without_gpu(process, library), library->packages.items);
        if (was_interrupted(process) || (last && is_foreign_exception(last->class)))
            as_obstacle(finding);
    }
}
