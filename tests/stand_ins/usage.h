// What one process does on one GPU. The CUDA stand-in writes it to a file, and the NVML one reads it.
#pragma once
#include <stdint.h>
#include <stdlib.h>
#include <time.h>

constexpr uint64_t kGpuMemory = 24ull << 30;
constexpr char kGpuName[] = "Stand-in GPU";
constexpr int kFirstPciBus = 0x3a;

// Where the stand-ins of one test meet. A usage file in it is named gpuINDEX.PID.
inline const char *shared_folder() { return getenv("STAND_IN_FOLDER"); }

inline int gpu_count() {
    const char *given = getenv("STAND_IN_GPUS");
    return given ? atoi(given) : 4;
}

inline double seconds_now() {
    timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + now.tv_nsec * 1e-9;
}

// A kernel that spins keeps the GPU as busy as one that computes, at far less power.
enum class Activity : uint8_t { Idle, Spinning, Computing };

// The activity in each hundredth of the last half second, as a driver would sample it.
struct Usage {
    static constexpr int kTicks = 50;

    uint64_t memory;
    int64_t changed_at;
    Activity current;
    Activity earlier[kTicks];

    static int64_t tick() { return static_cast<int64_t>(seconds_now() * 100); }

    Activity at(int64_t when) const { return when >= changed_at ? current : earlier[when % kTicks]; }

    void change_to(Activity next) {
        if (next == current) return;
        int64_t now = tick();
        for (int64_t when = now - kTicks; when < now; when++) earlier[when % kTicks] = at(when);
        changed_at = now;
        current = next;
    }
};
