// Collectives, sends and recvs. As in NCCL they pair up by their order alone. What NCCL leaves
// undefined, such as calls of different kinds or sizes, hangs on every member.
#include <chrono>
#include <cstring>
#include <map>
#include <utility>

#include "communicator.h"

namespace {

// Faults that a job asks for, through the functions at the end of this file.
std::atomic<bool> links_are_cut, kernels_stick;
std::atomic<double> seconds_a_byte;

struct Call {
    Kind kind;
    const void *input;
    void *output;
    size_t count;
    ncclDataType_t type;
    Communicator *communicator;
    cudaStream_t stream;
    int peer = 0;  // Or the root.
    ncclRedOp_t reduction = ncclSum;
    bool is_cut = links_are_cut;
    long number = 0;  // Taken when it runs, so that a graph's replays pair up too.
    std::chrono::steady_clock::time_point all_came_at{};

    bool is_transfer() const { return kind == Kind::Send || kind == Kind::Recv; }

    size_t bytes() const {
        constexpr size_t item_sizes[] = {1, 1, 4, 4, 8, 8, 2, 4, 8, 2};
        return count * (type <= ncclBfloat16 ? item_sizes[type] : 1);
    }

    size_t input_bytes() const {
        bool has_part_for_each = kind == Kind::ReduceScatter || kind == Kind::AllToAll;
        return bytes() * (has_part_for_each ? communicator->size : 1);
    }

    Channel &channel() const {
        Communicator &it = *communicator;
        return kind == Kind::Send ? it.self().to[peer] : it.members[peer].to[it.rank];
    }
};

template <class Item> Item combined(Item so_far, Item next, ncclRedOp_t reduction) {
    switch (reduction) {
        case ncclProd: return so_far * next;
        case ncclMax: return std::max(so_far, next);
        case ncclMin: return std::min(so_far, next);
        default: return so_far + next;
    }
}

template <class Item> void reduce_as(const Call &call, size_t offset) {
    const Communicator &it = *call.communicator;
    for (size_t at = 0; at < call.count; at++) {
        auto item_of = [&](int rank) { return reinterpret_cast<Item *>(it.members[rank].data + offset)[at]; };
        Item result = item_of(0);
        for (int rank = 1; rank < it.size; rank++) result = combined(result, item_of(rank), call.reduction);
        static_cast<Item *>(call.output)[at] = call.reduction == ncclAvg ? result / it.size : result;
    }
}

void reduce(const Call &call, size_t offset) {
    switch (call.type) {
        case ncclUint8: return reduce_as<uint8_t>(call, offset);
        case ncclInt32: return reduce_as<int32_t>(call, offset);
        case ncclInt64: return reduce_as<int64_t>(call, offset);
        case ncclFloat32: return reduce_as<float>(call, offset);
        case ncclFloat64: return reduce_as<double>(call, offset);
        default: return;
    }
}

void gather(const Call &call, size_t offset) {
    for (int rank = 0; rank < call.communicator->size; rank++) {
        char *part = static_cast<char *>(call.output) + rank * call.bytes();
        memcpy(part, call.communicator->members[rank].data + offset, call.bytes());
    }
}

void take_result(const Call &call) {
    const Communicator &it = *call.communicator;
    size_t own_part = it.rank * call.bytes();
    bool is_root = it.rank == call.peer;
    if (call.kind == Kind::AllReduce || (call.kind == Kind::Reduce && is_root)) reduce(call, 0);
    if (call.kind == Kind::ReduceScatter) reduce(call, own_part);
    if (call.kind == Kind::AllGather || (call.kind == Kind::Gather && is_root)) gather(call, 0);
    if (call.kind == Kind::AllToAll) gather(call, own_part);
    if (call.kind == Kind::Broadcast) memcpy(call.output, it.members[call.peer].data, call.bytes());
}

// Each of the next three takes a call as far as it can go, and says whether it has ended.
bool advance_collective(Call &call) {
    Communicator &it = *call.communicator;
    Member &self = it.self();
    bool moves_data = call.input_bytes() <= kMostMoved;
    if (call.number == 0) {
        // The others may still be reading what this member gave to the call before.
        if (!it.all([&](const Member &other) { return other.collectives_ended >= self.collectives_begun; }))
            return false;
        if (moves_data && call.input) memcpy(self.data, call.input, call.input_bytes());
        self.signature = {call.kind, call.bytes(), call.peer};
        call.number = ++self.collectives_begun;
    }
    auto has_made_the_same_call = [&](const Member &other) {
        return other.collectives_begun >= call.number && other.signature == self.signature;
    };
    if (!it.all(has_made_the_same_call)) return false;
    auto now = std::chrono::steady_clock::now();
    if (call.all_came_at == decltype(now){}) call.all_came_at = now;
    if (std::chrono::duration<double>(now - call.all_came_at).count() < call.bytes() * seconds_a_byte)
        return false;
    if (moves_data) take_result(call);
    self.collectives_ended = call.number;
    return true;
}

bool advance_send(Call &call) {
    Channel &channel = call.channel();
    if (call.number == 0) {
        channel.bytes = call.bytes();
        if (channel.bytes <= kMostMoved) memcpy(channel.data, call.input, channel.bytes);
        call.number = ++channel.sent;
    }
    return channel.received >= call.number;
}

bool advance_recv(Call &call) {
    Channel &channel = call.channel();
    if (channel.sent == channel.received || channel.bytes != call.bytes()) return false;
    if (channel.bytes <= kMostMoved) memcpy(call.output, channel.data, channel.bytes);
    channel.received++;
    return true;
}

bool advance(Call &call) {
    if (call.is_cut) return false;
    if (call.kind == Kind::Send) return advance_send(call);
    return call.kind == Kind::Recv ? advance_recv(call) : advance_collective(call);
}

// A group's calls on one communicator. Each channel's go in order, and so do the collectives.
struct Kernel {
    Communicator *communicator;
    std::map<const Channel *, std::deque<Call>> lanes;
    bool sticks = kernels_stick;

    Progress operator()() {
        bool unfinished = sticks;
        for (auto &[channel, calls] : lanes) {
            while (!calls.empty() && advance(calls.front())) calls.pop_front();
            unfinished |= !calls.empty();
        }
        return unfinished && !communicator->aborted ? Progress::Spins : Progress::Done;
    }
};

// NCCL connects to peers at their first use, and the calling thread waits for them to do the same.
void connect(const std::vector<Call> &calls) {
    for (const Call &call : calls) {
        if (call.kind == Kind::Send) call.channel().has_sender = true;
        if (call.kind == Kind::Recv) call.channel().has_receiver = true;
        if (!call.is_transfer()) call.communicator->self().connected = true;
    }
    for (const Call &call : calls)
        call.communicator->wait_on_host([&] {
            if (call.is_transfer()) return call.channel().has_sender && call.channel().has_receiver;
            return call.communicator->all([](const Member &member) { return member.connected.load(); });
        });
}

void launch(const Kernel &kernel, cudaStream_t stream) {
    if (stream_of(stream).capture) return enqueue(stream, kernel);
    cudaStreamWaitEvent(stream, kernel.communicator->last_kernel, 0);
    enqueue(stream, kernel);
    cudaEventRecord(kernel.communicator->last_kernel, stream);
}

thread_local int open_groups = 0;
thread_local std::vector<Call> grouped;

ncclResult_t launch_unless_grouping() {
    if (open_groups > 0) return ncclSuccess;
    std::vector<Call> calls = std::exchange(grouped, {});
    connect(calls);
    std::map<Communicator *, Kernel> kernels;
    for (const Call &call : calls) {
        Kernel &kernel = kernels.try_emplace(call.communicator, Kernel{call.communicator}).first->second;
        kernel.lanes[call.is_transfer() ? &call.channel() : nullptr].push_back(call);
    }
    for (const Call &call : calls)
        if (auto found = kernels.extract(call.communicator)) launch(found.mapped(), call.stream);
    return ncclSuccess;
}

ncclResult_t submit(const Call &call) {
    grouped.push_back(call);
    return launch_unless_grouping();
}

}  // namespace

extern "C" {

ncclResult_t ncclGroupStart() {
    open_groups++;
    return ncclSuccess;
}

ncclResult_t ncclGroupEnd() {
    open_groups--;
    return launch_unless_grouping();
}

#define BUFFERS const void *input, void *output, size_t count, ncclDataType_t type
#define PLACE Communicator *communicator, cudaStream_t stream

ncclResult_t ncclAllReduce(BUFFERS, ncclRedOp_t reduction, PLACE) {
    return submit({Kind::AllReduce, input, output, count, type, communicator, stream, 0, reduction});
}

ncclResult_t ncclReduce(BUFFERS, ncclRedOp_t reduction, int root, PLACE) {
    return submit({Kind::Reduce, input, output, count, type, communicator, stream, root, reduction});
}

ncclResult_t ncclReduceScatter(BUFFERS, ncclRedOp_t reduction, PLACE) {
    return submit({Kind::ReduceScatter, input, output, count, type, communicator, stream, 0, reduction});
}

ncclResult_t ncclBroadcast(BUFFERS, int root, PLACE) {
    return submit({Kind::Broadcast, input, output, count, type, communicator, stream, root});
}

ncclResult_t ncclBcast(void *buffer, size_t count, ncclDataType_t type, int root, PLACE) {
    return ncclBroadcast(buffer, buffer, count, type, root, communicator, stream);
}

ncclResult_t ncclAllGather(BUFFERS, PLACE) {
    return submit({Kind::AllGather, input, output, count, type, communicator, stream});
}

ncclResult_t ncclGather(BUFFERS, int root, PLACE) {
    return submit({Kind::Gather, input, output, count, type, communicator, stream, root});
}

ncclResult_t ncclAlltoAll(BUFFERS, PLACE) {
    return submit({Kind::AllToAll, input, output, count, type, communicator, stream});
}

ncclResult_t ncclSend(const void *input, size_t count, ncclDataType_t type, int peer, PLACE) {
    return submit({Kind::Send, input, nullptr, count, type, communicator, stream, peer});
}

ncclResult_t ncclRecv(void *output, size_t count, ncclDataType_t type, int peer, PLACE) {
    return submit({Kind::Recv, nullptr, output, count, type, communicator, stream, peer});
}

// No later call of this process gets through.
void standInCutLinks() { links_are_cut = true; }

// Collectives take no time otherwise.
void standInSlowLinks(long bytes_a_second) { seconds_a_byte = 1.0 / bytes_a_second; }

// Its next call does its part, so that the peers finish, and then never ends.
void standInStickKernels() { kernels_stick = true; }

}  // extern "C"
