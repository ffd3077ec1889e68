// Writes entries into torch's NCCL flight recorder through its own local functions, with no GPU.
// The types only have to be passed as torch's are: a tensor is one pointer, and events are null.
#include <chrono>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <tuple>
#include <vector>

using Id = std::optional<size_t>;
using Name = std::tuple<std::string, std::string>;
using Tensors = std::vector<void *>;
struct Status { int64_t counters[3] = {-1, -1, -1}; std::string names[3]; size_t rest[8] = {}; };

#define LEADING void *, size_t, const Name &, size_t, size_t, size_t, std::string, \
    const Tensors &, const Tensors &, void *, void *

extern "C" size_t record(void *(*get)(), void *function, bool takes_status, size_t group,
                         size_t seq, size_t p2p_seq, const char *op, void *tensor, bool is_p2p) {
    static auto status = std::make_shared<Status>();
    Name name{std::to_string(group), "shim"};
    Tensors tensors{tensor};
    if (!takes_status)
        return *reinterpret_cast<Id (*)(LEADING, bool)>(function)(
            get(), group, name, seq, p2p_seq, seq, op, tensors, tensors, nullptr, nullptr, is_p2p);
    using Record = Id (*)(LEADING, std::chrono::milliseconds, std::shared_ptr<Status>, bool);
    return *reinterpret_cast<Record>(function)(
        get(), group, name, seq, p2p_seq, seq, op, tensors, tensors, nullptr, nullptr,
        std::chrono::milliseconds(600000), status, is_p2p);
}

extern "C" void retire(void *(*get)(), void (*function)(void *, Id, bool), size_t id) {
    function(get(), id, false);
}
