/* Which libraries have to do with the GPU, judged by name. May run anywhere. */
#pragma once

enum library_kind {
    LIBRARY_OTHER,
    LIBRARY_FRAMEWORK, /* a framework's own library, with or without GPU support */
    LIBRARY_NVIDIA,    /* the driver's, the toolkit's, cuDNN, NCCL, TensorRT and so on */
};

enum library_kind library_kind(const char *path);

/* The trace's word for a kind, or NULL. */
const char *library_kind_name(enum library_kind kind);
