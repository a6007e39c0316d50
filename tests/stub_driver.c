// A stand-in for libnvidia-ml, and for some calls of libcuda.
//
// Each answer is read, at the time of the call, from the file $STUB_DRIVER/<device>.<key>, or
// from <device>.all if that exists. A file holds a value, "!<error code>", "block" (until the
// file changes) or "segv". No file means "not supported".
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

typedef unsigned long long u64;
typedef long device;  // 0 is the system, card i is i + 1, its MIG slice j is 100 * (i + 1) + j
enum { OK = 0, INVALID_ARGUMENT = 2, TIMEOUT = 10, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, TEXT = 96 };

static int slurp(device d, const char *key, char *out) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld.%s", getenv("STUB_DRIVER"), d, key);
    FILE *file = fopen(path, "r");
    if (!file) return 0;
    out[fread(out, 1, TEXT - 1, file)] = 0;
    fclose(file);
    return 1;
}

static int text(device d, const char *key, char *out) {
    char value[TEXT];
    for (;; usleep(20000)) {
        if (!slurp(d, "all", value) && !slurp(d, key, value)) return NOT_SUPPORTED;
        if (strcmp(value, "block")) break;
    }
    if (!strcmp(value, "segv")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        raise(SIGSEGV);
    }
    if (value[0] == '!') return atoi(value + 1);
    strcpy(out, value);
    return OK;
}

static int wide(device d, const char *key, u64 *out) {
    char value[TEXT];
    int status = text(d, key, value);
    if (status == OK) *out = strtoull(value, NULL, 0);
    return status;
}

static int narrow(device d, const char *key, unsigned *out) {
    u64 value;
    int status = wide(d, key, &value);
    if (status == OK) *out = value;
    return status;
}

#define TEXT_CALL(name, key) int name(device d, char *out, unsigned size) { return text(d, key, out); }
#define CALL(name, key) int name(device d, unsigned *out) { return narrow(d, key, out); }
#define KIND_CALL(name, key) int name(device d, int kind, unsigned *out) { return narrow(d, key, out); }

TEXT_CALL(nvmlDeviceGetUUID, "uuid")
TEXT_CALL(nvmlDeviceGetName, "name")
TEXT_CALL(nvmlDeviceGetSerial, "serial")
TEXT_CALL(nvmlDeviceGetVbiosVersion, "vbios")
TEXT_CALL(nvmlDeviceGetBoardPartNumber, "part_number")
CALL(nvmlDeviceGetModuleId, "module_id")
CALL(nvmlDeviceGetPowerUsage, "power_mw")
CALL(nvmlDeviceGetEnforcedPowerLimit, "limit_mw")
CALL(nvmlDeviceGetPowerManagementDefaultLimit, "default_limit_mw")
CALL(nvmlDeviceGetMaxMigDeviceCount, "max_slices")
CALL(nvmlDeviceGetMinorNumber, "device_minor")
CALL(nvmlDeviceGetNumaNodeId, "numa_node")
CALL(nvmlDeviceGetVirtualizationMode, "virtualization")
CALL(nvmlDeviceGetMaxPcieLinkGeneration, "max_generation")
CALL(nvmlDeviceGetMaxPcieLinkWidth, "max_width")
CALL(nvmlDeviceGetCurrPcieLinkGeneration, "generation")
CALL(nvmlDeviceGetCurrPcieLinkWidth, "width")
CALL(nvmlDeviceGetPcieReplayCounter, "replays")
CALL(nvmlDeviceGetRetiredPagesPendingStatus, "retirement_pending")
KIND_CALL(nvmlDeviceGetClockInfo, "mhz")
KIND_CALL(nvmlDeviceGetMaxClockInfo, "max_mhz")
KIND_CALL(nvmlDeviceGetTemperature, "celsius")

const char *nvmlErrorString(int code) { return "stub error"; }
int nvmlInitWithFlags(unsigned flags) { return narrow(0, "init", &flags); }
int nvmlDeviceGetCount_v2(unsigned *out) { return narrow(0, "count", out); }
int nvmlSystemGetDriverVersion(char *out, unsigned size) { return text(0, "version", out); }
int nvmlDeviceGetCurrentClocksThrottleReasons(device d, u64 *out) { return wide(d, "mask", out); }
int nvmlDeviceGetEccMode(device d, unsigned *now, unsigned *next) { return narrow(d, "ecc", now); }
int nvmlDeviceGetMigMode(device d, unsigned *now, unsigned *next) { return narrow(d, "mig", now); }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, device *out) {
    char uuid[TEXT];
    return text(*out = index + 1, "uuid", uuid);
}

int nvmlDeviceGetMigDeviceHandleByIndex(device d, unsigned index, device *out) {
    char uuid[TEXT];
    return text(*out = 100 * d + index, "uuid", uuid) ? NOT_FOUND : OK;
}

int nvmlDeviceGetCudaComputeCapability(device d, unsigned *major, unsigned *minor) {
    narrow(d, "minor", minor);
    return narrow(d, "major", major);
}

struct pci { char legacy[16]; unsigned numbers[5]; char bus_id[32]; };
int nvmlDeviceGetPciInfo_v3(device d, struct pci *out) {
    narrow(d, "pci_id", &out->numbers[3]);
    return text(d, "pci", out->bus_id);
}

struct memory { unsigned version; u64 total, reserved, free, used; };
int nvmlDeviceGetMemoryInfo_v2(device d, struct memory *out) {
    wide(d, "used_bytes", &out->used);
    return wide(d, "total_bytes", &out->total);
}

struct process { unsigned pid; u64 used_bytes; unsigned instances[2]; };
static int processes(device d, const char *key, unsigned *count, struct process *list) {
    int status = narrow(d, key, count);
    if (status != OK || !*count) return status;
    if (!list) return INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) list[i] = (struct process){1000 + i, 300 << 20};
    return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(device d, unsigned *count, void *list) { return processes(d, "processes", count, list); }
int nvmlDeviceGetGraphicsRunningProcesses_v3(device d, unsigned *count, void *list) { return processes(d, "drawing", count, list); }

int nvmlDeviceGetTemperatureThreshold(device d, unsigned kind, unsigned *out) {
    return narrow(d, (const char *[]){"shutdown_c", "slowdown_c", "max_memory_c", "max_c"}[kind], out);
}

int nvmlDeviceGetTotalEccErrors(device d, unsigned uncorrected, unsigned ever, u64 *out) {
    const char *keys[2][2] = {{"corrected", "corrected_ever"}, {"uncorrected", "uncorrected_ever"}};
    return wide(d, keys[uncorrected][ever], out);
}

int nvmlDeviceGetRemappedRows(device d, unsigned *few, unsigned *bad, unsigned *pending, unsigned *failed) {
    narrow(d, "remap_pending", pending);
    narrow(d, "remap_failed", failed);
    return narrow(d, "remapped", bad);
}

int nvmlDeviceGetNvLinkState(device d, unsigned link, unsigned *out) {
    unsigned links = 0, up = 0;
    int status = narrow(d, "nvlinks", &links);
    if (status != OK || link >= links) return status ? status : INVALID_ARGUMENT;
    narrow(d, "nvlinks_up", &up);
    *out = link < up;
    return OK;
}

int nvmlDeviceGetNvLinkRemoteDeviceType(device d, unsigned link, unsigned *out) { return narrow(d, "far_type", out); }
int nvmlDeviceGetNvLinkRemotePciInfo_v2(device d, unsigned link, struct pci *out) { return text(d, "far_pci", out->bus_id); }

// An Xid is raised by writing its number to the file, which the call then removes.
static device watched;
struct event { device source; u64 type, data; unsigned instances[2]; };
int nvmlEventSetCreate(void **out) { return OK; }
int nvmlDeviceRegisterEvents(device d, u64 types, void *set) { return wide(watched = d, "events", &types); }
int nvmlEventSetWait_v2(void *set, struct event *out, unsigned timeout_ms) {
    if (wide(watched, "xid", &out->data)) return TIMEOUT;
    char path[4096];
    snprintf(path, sizeof path, "%s/%ld.xid", getenv("STUB_DRIVER"), watched);
    return unlink(path);
}

int nvmlDeviceGetGpuFabricInfo(device d, unsigned *out) {
    narrow(d, "fabric_status", out + 4);
    return narrow(d, "fabric_state", out + 6);
}

#ifndef OLD_DRIVER
int nvmlDeviceGetGpuFabricInfoV(device d, unsigned *out) {
    narrow(d, "fabric_mask", out + 8);
    if (out[0] >> 24 == 3) narrow(d, "fabric_summary", out + 9);
    return nvmlDeviceGetGpuFabricInfo(d, out + 1);
}

struct temperature { unsigned version, sensor, celsius; };
int nvmlDeviceGetTemperatureV(device d, struct temperature *out) { return narrow(d, "celsius", &out->celsius); }
int nvmlDeviceGetCurrentClocksEventReasons(device d, u64 *out) { return wide(d, "mask", out); }

int nvmlDeviceGetPlatformInfo(device d, char *out) {
    narrow(d, "chassis_slot", (unsigned *)(out + 36));
    return text(d, "chassis_serial", out + 20);
}
int nvmlDeviceGetRepairStatus(device d, unsigned *out) { return narrow(d, "tpc_repair", out + 2); }
int nvmlDeviceGetUnrepairableMemoryFlag_v1(device d, unsigned *out) { return narrow(d, "unrepairable", out + 1); }
int nvmlDeviceGetSramEccErrorStatus(device d, u64 *out) { return narrow(d, "sram", (unsigned *)(out + 12)); }

struct field { unsigned id, scope; u64 timestamp, latency; unsigned type, status; u64 value; };
int nvmlDeviceGetFieldValues(device d, int count, struct field *fields) {
    for (struct field *field = fields; field < fields + count; field++) {
        char key[32];
        snprintf(key, sizeof key, "field_%u", field->id);
        field->type = 3;
        field->status = wide(d, key, &field->value);
    }
    return OK;
}
#endif

int cuInit(unsigned flags) { return OK; }
int cuDeviceGetCount(unsigned *out) { return narrow(0, "count", out); }

int cuDeviceGet(unsigned *out, int ordinal) {
    char key[32];
    snprintf(key, sizeof key, "cuda_%d", ordinal);
    return narrow(0, key, out);
}

int cuDeviceGetUuid_v2(unsigned char *out, int card) {
    memset(out, 0, 16);
    out[0] = 0xa0 + card;
    return OK;
}

// Device memory is this process's own, and each allocation is a block of 64 bytes.
struct handle { u64 words[8]; };
int cuGetErrorString(int code, const char **out) { *out = "stub error"; return OK; }
int cuMemGetAddressRange_v2(u64 *base, size_t *size, u64 address) { *base = address & ~63ULL; return OK; }
int cuIpcGetMemHandle(struct handle *out, u64 base) { out->words[7] = base; return OK; }
int cuIpcOpenMemHandle_v2(u64 *out, struct handle handle, unsigned flags) { return (*out = handle.words[7]) && flags == 1 ? OK : 217; }
int cuIpcCloseMemHandle(u64 base) { return OK; }
int cuMemcpyDtoDAsync_v2(void *to, void *from, size_t size, void *stream) { memcpy(to, from, size); return OK; }

// A module is its cubin. A launch is written to $STUB_DRIVER/launches.
int cuModuleLoadData(const char **out, const char *image) { *out = image; return memcmp(image, "\177ELF", 4) ? 200 : OK; }
int cuModuleGetFunction(char **out, const char *module, const char *name) { *out = strdup(name); return OK; }
int cuFuncSetAttribute(char *function, int attribute, int value) { return attribute == 8 && value <= 49152 ? OK : 1; }
int cuLaunchKernel(char *function, unsigned x, unsigned y, unsigned z, unsigned threads, unsigned ty, unsigned tz,
                   unsigned shared_bytes, void *stream, long **parameters, void **extra) {
    char path[4096];
    snprintf(path, sizeof path, "%s/launches", getenv("STUB_DRIVER"));
    FILE *file = fopen(path, "a");
    fprintf(file, "%s %u %u", function, x * y * z, threads * ty * tz);
    for (int i = 0; i < (strcmp(function, "march") ? 6 : 9); i++) fprintf(file, " %ld", *parameters[i]);
    fputc('\n', file);
    return fclose(file) || extra;
}
