// What the parts of the CUDA stand-in need of each other, and what the NCCL one needs of them.
#pragma once
#include <cuda_runtime_api.h>

#include <atomic>
#include <deque>
#include <functional>
#include <vector>

#include "usage.h"

// What a command reports each time that the GPU's thread polls it. A command never blocks.
enum class Progress { Done, AwaitsStream, Spins, Computes };
using Command = std::function<Progress()>;

// CUDA's handles point to these, which its headers leave incomplete.
struct CUgraph_st {
    unsigned long long id;
    std::vector<Command> commands;
};

struct CUstream_st {
    int priority = 0;
    std::deque<Command> queue;
    std::atomic<long> issued{0}, finished{0};
    cudaGraph_t capture = nullptr;
};

// How CUDA and NCCL wait on the host. A wait that yielded would hide the CPU that real ones burn.
template <class Test> void spin_until(Test is_over) {
#ifdef __aarch64__
    while (!is_over()) asm volatile("" ::: "memory");
#else
    while (!is_over()) __builtin_ia32_pause();
#endif
}

// For state that the GPU's thread and torch's destructors still use after main has returned.
template <class State> State &immortal() {
    static State *state = new State;
    return *state;
}

// devices.cpp
int current_device();
Usage &open_context(int device);

// streams.cpp
CUstream_st &stream_of(cudaStream_t handle);
std::vector<cudaStream_t> all_streams();
void enqueue(cudaStream_t handle, Command command);
void enqueue_action(cudaStream_t handle, std::function<void()> action);

// kernels.cpp
cudaError_t launch_empty_kernel(cudaStream_t handle);
