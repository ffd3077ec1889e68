// A graph is the commands that its streams were given during the capture, replayed in that order.
#include <utility>

#include "runtime.h"

struct CUgraphExec_st {
    std::vector<Command> commands;
};

cudaError_t cudaThreadExchangeStreamCaptureMode(cudaStreamCaptureMode *mode) {
    thread_local cudaStreamCaptureMode current = cudaStreamCaptureModeGlobal;
    *mode = std::exchange(current, *mode);
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t handle, cudaStreamCaptureMode) {
    static std::atomic<unsigned long long> captures;
    stream_of(handle).capture = new CUgraph_st{++captures};
    return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t handle, cudaGraph_t *graph) {
    *graph = stream_of(handle).capture;
    for (cudaStream_t stream : all_streams())
        if (stream->capture == *graph) stream->capture = nullptr;
    return cudaSuccess;
}

cudaError_t cudaStreamIsCapturing(cudaStream_t handle, cudaStreamCaptureStatus *status) {
    *status = stream_of(handle).capture ? cudaStreamCaptureStatusActive : cudaStreamCaptureStatusNone;
    return cudaSuccess;
}

cudaError_t cudaStreamGetCaptureInfo(
    cudaStream_t handle, cudaStreamCaptureStatus *status, unsigned long long *id, cudaGraph_t *graph,
    const cudaGraphNode_t **,
#if CUDART_VERSION >= 13000
    const cudaGraphEdgeData **,
#endif
    size_t *dependencies) {
    cudaGraph_t capture = stream_of(handle).capture;
    if (id && capture) *id = capture->id;
    if (graph) *graph = capture;
    if (dependencies) *dependencies = 0;
    return cudaStreamIsCapturing(handle, status);
}

cudaError_t cudaGraphGetNodes(cudaGraph_t graph, cudaGraphNode_t *, size_t *count) {
    *count = graph->commands.size();
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiateWithFlags(cudaGraphExec_t *ready, cudaGraph_t graph, unsigned long long) {
    *ready = new CUgraphExec_st{graph->commands};
    return cudaSuccess;
}

// Commands hold their own progress, so each replay runs fresh copies.
cudaError_t cudaGraphLaunch(cudaGraphExec_t ready, cudaStream_t handle) {
    for (const Command &command : ready->commands) enqueue(handle, command);
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t ready) {
    delete ready;
    return cudaSuccess;
}

// It is kept, because events that were recorded in the capture still point to it.
cudaError_t cudaGraphDestroy(cudaGraph_t) { return cudaSuccess; }

// What a graph keeps alive is never let go, so nothing has to be counted.
cudaError_t cudaUserObjectCreate(cudaUserObject_t *object, void *kept, cudaHostFn_t, unsigned, unsigned) {
    *object = static_cast<cudaUserObject_t>(kept);
    return cudaSuccess;
}

cudaError_t cudaUserObjectRelease(cudaUserObject_t, unsigned) { return cudaSuccess; }
cudaError_t cudaGraphRetainUserObject(cudaGraph_t, cudaUserObject_t, unsigned, unsigned) { return cudaSuccess; }
