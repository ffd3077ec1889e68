// Kernels take their turn in a stream and compute nothing, but for two that are known by name.
#include <algorithm>
#include <cstring>
#include <string>
#include <string_view>
#include <unordered_map>

#include "runtime.h"

namespace {

constexpr double kCyclesASecond = 2e9;
// A sleep of this long stands for a kernel that is stuck, and so draws little power.
constexpr double kStuckSeconds = 30;
constexpr size_t kMostFilled = 1 << 20;

using KernelNames = std::unordered_map<const void *, const char *>;

// nvcc turns `kernel<<<...>>>()` into a push of this, and a pop just before the launch.
struct Configuration {
    dim3 grid, block;
    size_t shared_memory;
    cudaStream_t stream;
};
thread_local std::vector<Configuration> configurations;

// torch.cuda._sleep(cycles), with which a job makes a slow or a stuck kernel.
Command sleep_kernel(void **arguments) {
    double seconds = *static_cast<int64_t *>(arguments[0]) / kCyclesASecond;
    return [seconds, began = 0.0]() mutable {
        if (began == 0) began = seconds_now();
        if (seconds_now() - began >= seconds) return Progress::Done;
        return seconds < kStuckSeconds ? Progress::Computes : Progress::Spins;
    };
}

// From the letter of a type in a mangled name. Half and BFloat16 are spelled out.
size_t size_of_mangled(char type) {
    if (strchr("abh", type)) return 1;
    if (strchr("fij", type)) return 4;
    return strchr("dlm", type) ? 8 : 2;
}

// Tensor.fill_, by whose results DDP checks that all ranks have as many parameters.
Command fill_kernel(void **arguments, size_t item_size) {
    size_t size = std::min(*static_cast<int *>(arguments[0]) * item_size, kMostFilled);
    std::string item(static_cast<char *>(arguments[1]), item_size);
    char *tensor = *static_cast<char **>(arguments[2]);
    return [=] {
        for (size_t at = 0; at < size; at += item_size) memcpy(tensor + at, item.data(), item_size);
        return Progress::Done;
    };
}

Command emulation_of(std::string_view name, void **arguments) {
    constexpr std::string_view fill = "FillFunctorI";
    if (name.find("spin_kernel") != name.npos) return sleep_kernel(arguments);
    size_t at = name.find(fill);
    if (at != name.npos && name.find("vectorized_elementwise_kernel") != name.npos)
        return fill_kernel(arguments, size_of_mangled(name[at + fill.size()]));
    return nullptr;
}

}  // namespace

cudaError_t launch_empty_kernel(cudaStream_t stream) {
    enqueue_action(stream, [] {});
    return cudaSuccess;
}

cudaError_t cudaLaunchKernel(const void *kernel, dim3, dim3, void **arguments, size_t, cudaStream_t stream) {
    auto &names = immortal<KernelNames>();
    auto named = names.find(kernel);
    Command emulation = named == names.end() ? nullptr : emulation_of(named->second, arguments);
    if (!emulation) return launch_empty_kernel(stream);
    enqueue(stream, emulation);
    return cudaSuccess;
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t *how, const void *kernel, void **arguments) {
    return cudaLaunchKernel(kernel, how->gridDim, how->blockDim, arguments, 0, how->stream);
}

cudaError_t cudaFuncSetAttribute(const void *, cudaFuncAttribute, int) { return cudaSuccess; }

cudaError_t cudaFuncGetAttributes(cudaFuncAttributes *attributes, const void *) {
    *attributes = {};
    attributes->maxThreadsPerBlock = 1024;
    attributes->binaryVersion = attributes->ptxVersion = 80;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessor(int *blocks, const void *, int, size_t) {
    *blocks = 1;
    return cudaSuccess;
}

cudaError_t cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(
    int *blocks, const void *kernel, int threads, size_t shared_memory, unsigned) {
    return cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks, kernel, threads, shared_memory);
}

// What nvcc's generated code calls. No public header declares these.
extern "C" {

void **__cudaRegisterFatBinary(void *) { return &immortal<void *>(); }
void __cudaRegisterFatBinaryEnd(void **) {}
void __cudaUnregisterFatBinary(void **) {}
void __cudaRegisterVar(void **) {}
char __cudaInitModule(void **) { return true; }

void __cudaRegisterFunction(void **, const void *kernel, char *, const char *name) {
    immortal<KernelNames>()[kernel] = name;
}

unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared_memory, cudaStream_t stream) {
    configurations.push_back({grid, block, shared_memory, stream});
    return 0;
}

cudaError_t __cudaPopCallConfiguration(dim3 *grid, dim3 *block, size_t *shared_memory, cudaStream_t *stream) {
    const Configuration &last = configurations.back();
    *grid = last.grid;
    *block = last.block;
    *shared_memory = last.shared_memory;
    *stream = last.stream;
    configurations.pop_back();
    return cudaSuccess;
}

cudaError_t __cudaGetKernel(const void **handle, const void *kernel) {
    *handle = kernel;
    return cudaSuccess;
}

cudaError_t __cudaLaunchKernel(
    const void *kernel, dim3 grid, dim3 block, void **arguments, size_t shared_memory, cudaStream_t stream) {
    return cudaLaunchKernel(kernel, grid, block, arguments, shared_memory, stream);
}

}  // extern "C"
