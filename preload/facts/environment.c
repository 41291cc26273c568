#include "facts/environment.h"

#include "cudatrace/format.h"
#include "trace/record.h"
#include "trace/text.h"

/* Whole names, never prefixes: NCCL_*, CUDA_* and the like are also where people keep their own tokens. */
static const char allowed[] =
    "LD_LIBRARY_PATH LD_PRELOAD LD_AUDIT PATH PYTHONPATH VIRTUAL_ENV CONDA_PREFIX HOME "
    "CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER CUDA_HOME CUDA_PATH CUDA_ROOT CUDA_MODULE_LOADING CUDA_LAUNCH_BLOCKING "
    "CUDA_FORCE_PTX_JIT CUDA_DISABLE_PTX_JIT CUDA_CACHE_DISABLE CUDA_MPS_PIPE_DIRECTORY CUDA_INJECTION64_PATH "
    "NVIDIA_VISIBLE_DEVICES NVIDIA_DRIVER_CAPABILITIES NVIDIA_DISABLE_REQUIRE CUDA_VERSION "
    "ASAN_OPTIONS PYTORCH_CUDA_ALLOC_CONF PYTORCH_ALLOC_CONF TORCH_CUDA_ARCH_LIST JAX_PLATFORMS JAX_PLATFORM_NAME "
    "XLA_PYTHON_CLIENT_PREALLOCATE XLA_PYTHON_CLIENT_MEM_FRACTION TF_FORCE_GPU_ALLOW_GROWTH "
    "NCCL_P2P_DISABLE NCCL_SHM_DISABLE NCCL_IB_DISABLE NCCL_DEBUG "
    "RANK LOCAL_RANK WORLD_SIZE LOCAL_WORLD_SIZE SLURM_JOB_ID SLURM_STEP_ID SLURM_PROCID SLURM_LOCALID SLURM_NTASKS "
    "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE PMI_RANK PMI_SIZE PBS_JOBID LSB_JOBID "
    "PMIX_RANK PMIX_NAMESPACE JOB_COMPLETION_INDEX MASTER_ADDR MASTER_PORT TORCHELASTIC_RUN_ID";

static char *snapshot[80];

const char *environment_find(char *const *list, const char *name)
{
    for (; list && *list; list++) {
        const char *rest = after_prefix(*list, name);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return NULL;
}

static bool is_allowed(const char *entry, char name[static 40])
{
    const char *value = entry;
    return strchr("LPVCHNATJXRWSOM", *entry) && text_split(&value, "=", name, 40) && value &&
           text_matches_any(allowed, name);
}

void environment_snapshot(char *const *list)
{
    static char copies[64 << 10];
    size_t used = 0, count = 0;
    char name[40];
    for (; *list && count + 1 < COUNT(snapshot); list++) {
        if (is_allowed(*list, name) && text_format(copies + used, sizeof copies - used, "%s", *list)) {
            snapshot[count++] = copies + used;
            used += strlen(*list) + (used + strlen(*list) + 1 < sizeof copies);
        }
    }
}

const char *environment_at_exec(const char *name)
{
    return environment_find(snapshot, name);
}

char *const *environment_snapshot_list(void)
{
    return snapshot;
}

void environment_put(const char *key, char *const *list)
{
    char name[40];
    open_object(key);
    for (char *const *entry = list; entry && *entry; entry++) {
        if (is_allowed(*entry, name) && environment_find(list, name) == *entry + strlen(name) + 1)
            put_string(name, *entry + strlen(name) + 1);
    }
    close_nested();
}
