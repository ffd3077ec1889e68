// NCCL's communicator: one sparse file, shared by its members, in which each has a record.
#pragma once
#include <algorithm>
#include <string>

#include "runtime.h"

// nccl.h needs headers that only nvcc has, so these few values are declared here.
enum ncclResult_t { ncclSuccess = 0, ncclSystemError = 2, ncclInvalidArgument = 4, ncclInProgress = 7 };
enum ncclRedOp_t { ncclSum, ncclProd, ncclMax, ncclMin, ncclAvg };
enum ncclDataType_t {
    ncclInt8, ncclUint8, ncclInt32, ncclUint32, ncclInt64, ncclUint64,
    ncclFloat16, ncclFloat32, ncclFloat64, ncclBfloat16,
};

constexpr int kMostMembers = 8;
// Larger calls pair up and wait like any other, but move no data.
constexpr size_t kMostMoved = 1 << 20;

using Counter = std::atomic<long>;

enum class Kind { AllReduce, Reduce, ReduceScatter, Broadcast, AllGather, Gather, AllToAll, Send, Recv };

// What the members of a collective have to agree on.
struct Signature {
    Kind kind;
    size_t bytes;
    int root;

    bool operator==(const Signature &other) const {
        return kind == other.kind && bytes == other.bytes && root == other.root;
    }
};

// One direction between two members. It holds one message at a time.
struct Channel {
    std::atomic<bool> has_sender, has_receiver;
    Counter sent, received;
    size_t bytes;
    char data[kMostMoved];
};

struct Member {
    std::atomic<bool> joined, connected;
    // A member can be one split ahead of another, so each keeps its last two.
    Counter splits;
    struct { int color, key; } split[2];
    Counter collectives_begun, collectives_ended;
    Signature signature;
    char data[kMostMoved];
    Channel to[kMostMembers];
};

struct Communicator {
    std::string name;
    int rank, size;
    Member *members;
    // A communicator's kernels run in order, whatever streams they are given to.
    cudaEvent_t last_kernel = nullptr;
    std::atomic<bool> aborted{false};

    Member &self() { return members[rank]; }

    template <class Test> bool all(Test test) const { return std::all_of(members, members + size, test); }

    template <class Test> void wait_on_host(Test is_over) {
        spin_until([&] { return aborted || is_over(); });
    }
};
