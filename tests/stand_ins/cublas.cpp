// Enough of cuBLAS for Linear layers. A product is an empty kernel, and most arguments are not read.
#include "runtime.h"

namespace {

constexpr int kSuccess = 0;
using Unread = void *;

struct Handle {
    cudaStream_t stream = nullptr;
};

}  // namespace

#define ACCEPTS_ANYTHING(name) \
    int name() { return kSuccess; }
#define ANSWERS_ZERO(name) \
    int name(Handle *, int *answer) { *answer = 0; return kSuccess; }
#define MAKES_DESCRIPTOR(name) \
    int name(void **descriptor) { *descriptor = &immortal<Handle>(); return kSuccess; }
#define MULTIPLIES(name) \
    int name(Handle *handle) { return launch_empty_kernel(handle->stream); }

extern "C" {

int cublasCreate_v2(Handle **handle) {
    *handle = new Handle;
    return kSuccess;
}

int cublasSetStream_v2(Handle *handle, cudaStream_t stream) {
    handle->stream = stream;
    return kSuccess;
}

ACCEPTS_ANYTHING(cublasDestroy_v2)
ACCEPTS_ANYTHING(cublasSetMathMode)
ACCEPTS_ANYTHING(cublasSetPointerMode_v2)
ACCEPTS_ANYTHING(cublasSetWorkspace_v2)
ANSWERS_ZERO(cublasGetMathMode)
ANSWERS_ZERO(cublasGetPointerMode_v2)
MULTIPLIES(cublasGemmEx)
MULTIPLIES(cublasSgemm_v2)
MULTIPLIES(cublasSgemv_v2)

MAKES_DESCRIPTOR(cublasLtMatmulDescCreate)
MAKES_DESCRIPTOR(cublasLtMatmulPreferenceCreate)
MAKES_DESCRIPTOR(cublasLtMatrixLayoutCreate)
ACCEPTS_ANYTHING(cublasLtMatmulDescSetAttribute)
ACCEPTS_ANYTHING(cublasLtMatmulPreferenceSetAttribute)
ACCEPTS_ANYTHING(cublasLtMatrixLayoutSetAttribute)
ACCEPTS_ANYTHING(cublasLtMatmulDescDestroy)
ACCEPTS_ANYTHING(cublasLtMatmulPreferenceDestroy)
ACCEPTS_ANYTHING(cublasLtMatrixLayoutDestroy)

int cublasLtMatmulAlgoGetHeuristic(
    Unread handle, Unread operation, Unread a, Unread b, Unread c, Unread d, Unread preference,
    int wanted, Unread algorithms, int *found) {
    *found = 1;
    return kSuccess;
}

int cublasLtMatmul(
    Unread handle, Unread operation, Unread alpha, Unread a, Unread a_layout, Unread b,
    Unread b_layout, Unread beta, Unread c, Unread c_layout, Unread d, Unread d_layout,
    Unread algorithm, Unread workspace, size_t workspace_size, cudaStream_t stream) {
    return launch_empty_kernel(stream);
}

}  // extern "C"
