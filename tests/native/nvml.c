/* A libnvidia-ml.so.1 for tests. Every call reads the file named by TEST_NVML, whose lines are
 * "DEVICE NAME VALUE". A negative value is returned as that NVML error, and -1000 never returns. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, TOO_SMALL = 7, TIMEOUT = 10, BLOCKS = -1000 };
typedef unsigned long long u64;
typedef struct { unsigned pid; u64 memory; unsigned instance, compute_instance; } Process;
typedef struct { char legacy[16]; unsigned domain, bus, device, id, subsystem; char bus_id[32]; } Pci;
typedef struct { void *device; u64 type, data; unsigned instance, compute_instance; } Event;

static int index_of(void *device) { return (int)(long)device - 1; }

static long long lookup(int index, const char *wanted) {
    FILE *file = fopen(getenv("TEST_NVML"), "r");
    long long value, found = -NOT_SUPPORTED;
    char name[32];
    int at;
    while (file && fscanf(file, "%d %31s %lld", &at, name, &value) == 3)
        if (at == index && !strcmp(name, wanted)) found = value;
    if (file) fclose(file);
    while (found == BLOCKS) pause();
    return found;
}

#define FIGURE(function, name, type)                      \
    int function(void *device, type *out) {               \
        long long value = lookup(index_of(device), name); \
        if (value >= 0) *out = value;                     \
        return value < 0 ? -value : OK;                   \
    }

FIGURE(nvmlDeviceGetPowerUsage, "power", unsigned)
FIGURE(nvmlDeviceGetEnforcedPowerLimit, "limit", unsigned)
FIGURE(nvmlDeviceGetPowerManagementLimit, "limit", unsigned)
FIGURE(nvmlDeviceGetCurrentClocksEventReasons, "reasons", u64)
FIGURE(nvmlDeviceGetCurrPcieLinkWidth, "width", unsigned)
FIGURE(nvmlDeviceGetMaxPcieLinkWidth, "max_width", unsigned)
FIGURE(nvmlDeviceGetUtilizationRates, "utilization", unsigned)
static FIGURE(temperature, "temperature", unsigned)
static FIGURE(ecc, "ecc", u64)
static FIGURE(p2p, "p2p", unsigned)
static FIGURE(total, "total", u64)
static FIGURE(used, "used", u64)

int nvmlInitWithFlags(unsigned flags) {
    long long value = lookup(0, "init");
    return value == -NOT_SUPPORTED ? OK : -value;
}
int nvmlInit_v2(void) { return nvmlInitWithFlags(0); }
int nvmlShutdown(void) { return OK; }
const char *nvmlErrorString(int error) { return "test error"; }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return snprintf(out, size, "0.0") < 0; }
int nvmlDeviceGetCount_v2(unsigned *out) { return *out = lookup(0, "count"), OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, void **out) { return *out = (void *)(index + 1L), OK; }
int nvmlDeviceGetIndex(void *device, unsigned *out) { return *out = index_of(device), OK; }
int nvmlDeviceGetName(void *device, char *out, unsigned size) { return snprintf(out, size, "Test GPU") < 0; }
int nvmlDeviceGetTemperature(void *device, int sensor, unsigned *out) { return temperature(device, out); }
int nvmlDeviceGetTotalEccErrors(void *device, int kind, int counter, u64 *out) { return ecc(device, out); }
int nvmlDeviceGetP2PStatus(void *device, void *other, int kind, unsigned *out) { return p2p(device, out); }

int nvmlDeviceGetUUID(void *device, char *out, unsigned size) {
    return snprintf(out, size, "GPU-%08d-test", index_of(device)) < 0;
}

int nvmlDeviceGetPciInfo_v3(void *device, Pci *out) {
    return snprintf(out->bus_id, sizeof out->bus_id, "00000000:%02X:00.0", 0x3a + index_of(device)) < 0;
}

int nvmlDeviceGetMemoryInfo(void *device, u64 *out) {
    int error = total(device, out);
    if (!error) error = used(device, out + 2);
    out[1] = out[0] - out[2];
    return error;
}

int nvmlDeviceGetNvLinkState(void *device, unsigned link, unsigned *out) {
    long long up = link < 4 ? lookup(index_of(device), "nvlinks") : -NOT_SUPPORTED;
    *out = link < up;
    return up < 0 ? -up : OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(void *device, unsigned *count, Process *out) {
    unsigned room = *count;
    char name[32];
    for (*count = 0;; ++*count) {
        sprintf(name, "pid%u", *count);
        long long pid = lookup(index_of(device), name);
        if (pid < 0) return *count > room ? TOO_SMALL : OK;
        sprintf(name, "memory%u", *count);
        long long memory = lookup(index_of(device), name);
        if (*count < room) out[*count] = (Process){pid, memory < 0 ? -1ULL : memory, -1U, -1U};
    }
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(void *device, unsigned *count, Process *out) { return *count = 0, OK; }
int nvmlEventSetCreate(void **out) { return *out = (void *)1, OK; }
int nvmlDeviceRegisterEvents(void *device, u64 types, void *set) { return OK; }

int nvmlEventSetWait_v2(void *set, Event *out, unsigned milliseconds) {
    static long long sent[64];
    for (int index = 0; index < lookup(0, "count"); index++) {
        long long xid = lookup(index, "xid");
        if (xid > 0 && xid != sent[index]) {
            *out = (Event){(void *)(index + 1L), 8, sent[index] = xid};
            return OK;
        }
    }
    return TIMEOUT;
}
