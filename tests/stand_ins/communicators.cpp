// Making, splitting and ending communicators. A member that is missing makes the others spin.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <tuple>

#include "communicator.h"

struct ncclUniqueId {
    char name[128];
};

// Only the start of it.
struct ncclConfig_t {
    size_t size;
    unsigned magic, version;
    int blocking;
};

namespace {

bool is_complete(const Communicator &communicator) {
    return communicator.all([](const Member &member) { return member.joined.load(); });
}

Member *map_members(const std::string &name, int size) {
    std::string path = shared_folder() + ("/communicator-" + name);
    int file = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    void *members = MAP_FAILED;
    if (ftruncate(file, kMostMembers * sizeof(Member)) == 0)
        members = mmap(nullptr, size * sizeof(Member), PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    close(file);
    return members == MAP_FAILED ? nullptr : static_cast<Member *>(members);
}

ncclResult_t join(Communicator **made, const std::string &name, int size, int rank, ncclConfig_t *config) {
    if (size > kMostMembers) return ncclInvalidArgument;
    Member *members = map_members(name, size);
    if (!members) return ncclSystemError;
    Communicator &communicator = *(*made = new Communicator{name, rank, size, members});
    cudaEventCreate(&communicator.last_kernel);
    communicator.self().joined = true;
    if (config && config->blocking == 0) return is_complete(communicator) ? ncclSuccess : ncclInProgress;
    communicator.wait_on_host([&] { return is_complete(communicator); });
    return ncclSuccess;
}

}  // namespace

extern "C" {

const char *ncclGetErrorString(ncclResult_t) { return "an error of the NCCL stand-in"; }
const char *ncclGetLastError(Communicator *) { return ""; }

ncclResult_t ncclGetUniqueId(ncclUniqueId *id) {
    static std::atomic<int> made;
    *id = {};
    snprintf(id->name, sizeof id->name, "%d-%d", getpid(), ++made);
    return ncclSuccess;
}

ncclResult_t ncclCommInitRankConfig(
    Communicator **made, int size, ncclUniqueId id, int rank, ncclConfig_t *config) {
    return join(made, id.name, size, rank, config);
}

ncclResult_t ncclCommInitRank(Communicator **made, int size, ncclUniqueId id, int rank) {
    return join(made, id.name, size, rank, nullptr);
}

ncclResult_t ncclCommSplit(Communicator *parent, int color, int key, Communicator **made, ncclConfig_t *config) {
    long number = parent->self().splits + 1;
    parent->self().split[number % 2] = {color, key};
    parent->self().splits = number;
    parent->wait_on_host([&] {
        return parent->all([&](const Member &member) { return member.splits >= number; });
    });
    *made = nullptr;
    if (color < 0) return ncclSuccess;
    int size = 0, rank = 0;
    for (int other = 0; other < parent->size; other++) {
        auto theirs = parent->members[other].split[number % 2];
        if (theirs.color != color) continue;
        size++;
        if (std::tie(theirs.key, other) < std::tie(key, parent->rank)) rank++;
    }
    std::string name = parent->name + "+" + std::to_string(number) + "-" + std::to_string(color);
    return join(made, name, size, rank, config);
}

ncclResult_t ncclCommGetAsyncError(Communicator *communicator, ncclResult_t *state) {
    *state = communicator->aborted || is_complete(*communicator) ? ncclSuccess : ncclInProgress;
    return ncclSuccess;
}

ncclResult_t ncclCommCount(Communicator *communicator, int *size) {
    *size = communicator->size;
    return ncclSuccess;
}

ncclResult_t ncclCommUserRank(Communicator *communicator, int *rank) {
    *rank = communicator->rank;
    return ncclSuccess;
}

ncclResult_t ncclCommRegister(Communicator *, void *buffer, size_t, void **registration) {
    *registration = buffer;
    return ncclSuccess;
}

ncclResult_t ncclCommDeregister(Communicator *, void *) { return ncclSuccess; }

// Its kernels end, and so does a wait on the host.
ncclResult_t ncclCommAbort(Communicator *communicator) {
    if (communicator) communicator->aborted = true;
    return ncclSuccess;
}

ncclResult_t ncclCommRevoke(Communicator *communicator, int) { return ncclCommAbort(communicator); }

ncclResult_t ncclCommFinalize(Communicator *communicator) {
    communicator->wait_on_host([&] { return cudaEventQuery(communicator->last_kernel) == cudaSuccess; });
    return ncclSuccess;
}

// The communicator is kept, because a captured graph may still point to it.
ncclResult_t ncclCommDestroy(Communicator *communicator) { return ncclCommFinalize(communicator); }

}  // extern "C"
