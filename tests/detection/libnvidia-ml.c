/* Stands in for NVIDIA's library: three GPUs, of which the first and last share two NVLinks.
 * With -DMIG the second is split. -DOLD lacks MIG's calls, and -DLOST has lost a GPU. */
#include <stdio.h>

enum { OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, GPU_IS_LOST = 15 };

typedef struct { unsigned bus, minor, peer_bus, instance; } Gpu;
typedef struct { char legacy_id[16]; unsigned domain, bus, device, ids[2]; char id[32]; } Pci;

static Gpu gpus[] = {{0xb7, 0, 0x07, 0}, {0x0f, 2, 0, 0}, {0x07, 1, 0xb7, 0}};
static Gpu instances[] = {{0x0f, 2, 0, 1}, {0}, {0x0f, 2, 0, 5}};

int nvmlInitWithFlags(unsigned flags) { return OK; }
int nvmlShutdown(void) { return OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetMinorNumber(Gpu *gpu, unsigned *minor) { *minor = gpu->minor; return OK; }
int nvmlDeviceGetPciInfo_v3(Gpu *gpu, Pci *pci) { pci->bus = gpu->bus; return OK; }

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Gpu **gpu) {
#ifdef LOST
    if (index == 1) return GPU_IS_LOST;
#endif
    *gpu = &gpus[index];
    return OK;
}

int nvmlDeviceGetName(Gpu *gpu, char *name, unsigned size) {
    snprintf(name, size, "NVIDIA A100%s", gpu->instance ? " MIG 1g.5gb" : "");
    return OK;
}

int nvmlDeviceGetUUID(Gpu *gpu, char *uuid, unsigned size) {
    if (gpu->instance) snprintf(uuid, size, "MIG-%u", gpu->instance);
    else snprintf(uuid, size, "GPU-%02x", gpu->bus);
    return OK;
}

int nvmlDeviceGetNvLinkState(Gpu *gpu, unsigned link, unsigned *is_active) {
    *is_active = link < 2;
    return !gpu->peer_bus ? NOT_SUPPORTED : link < 4 ? OK : INVALID_ARGUMENT;
}

int nvmlDeviceGetNvLinkRemotePciInfo_v2(Gpu *gpu, unsigned link, Pci *pci) {
    pci->bus = gpu->peer_bus;
    return OK;
}

#ifndef OLD
int nvmlDeviceGetMigMode(Gpu *gpu, unsigned *current, unsigned *pending) {
    *pending = 1;
#ifdef MIG
    *current = gpu == &gpus[1];
#endif
    return gpu == &gpus[0] ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMaxMigDeviceCount(Gpu *gpu, unsigned *count) { *count = 3; return OK; }
int nvmlDeviceGetGpuInstanceId(Gpu *gpu, unsigned *id) { *id = gpu->instance; return OK; }
int nvmlDeviceGetComputeInstanceId(Gpu *gpu, unsigned *id) { *id = 0; return OK; }

int nvmlDeviceGetMigDeviceHandleByIndex(Gpu *gpu, unsigned index, Gpu **instance) {
    *instance = &instances[index];
    return instances[index].instance ? OK : NOT_FOUND;
}
#endif
