/* Choosing devices, cores and memory on one node. */
#include <string.h>

#include "cluster.h"

enum { NAMED_SOCKETS = 64 }; /* affinity can name only this many */

static int32_t free_cores_on(const node_detail *node, int32_t socket) {
    int32_t per_socket = node->shape.cores_per_socket, count = 0;
    for (int32_t core = socket * per_socket; core < (socket + 1) * per_socket; core++)
        count += !has_bit(node->used_cores, core);
    return count;
}

/* Devices near the socket with the most free cores come first, then the lowest numbers. */
static uint64_t choose_devices(const node_detail *node, uint64_t suitable, int32_t count) {
    int32_t nearby_cores[64] = {0};
    uint64_t left = node->free_devices & suitable, chosen = 0;
    for (int32_t socket = 0; count && socket < MIN(node->shape.sockets, NAMED_SOCKETS); socket++) {
        int32_t free_cores = free_cores_on(node, socket);
        for (int32_t device = 0; device < node->shape.device_count; device++)
            if (node->device_sockets[device] >> socket & 1)
                nearby_cores[device] = MAX(nearby_cores[device], free_cores);
    }
    for (; count && left; count--) {
        int32_t best = __builtin_ctzll(left);
        for (int32_t device = best + 1; device < node->shape.device_count; device++)
            if (left >> device & 1 && nearby_cores[device] > nearby_cores[best])
                best = device;
        chosen |= UINT64_C(1) << best;
        left &= ~chosen;
    }
    return chosen;
}

static int32_t take_from_socket(const node_detail *node, int32_t socket, int32_t wanted) {
    int32_t per_socket = node->shape.cores_per_socket, taken = 0;
    for (int32_t core = socket * per_socket; core < (socket + 1) * per_socket && taken < wanted;
         core++) {
        if (!has_bit(node->used_cores, core) && !has_bit(node->chosen_cores, core)) {
            node->chosen_cores[core / 8] |= (uint8_t)(1 << core % 8);
            taken++;
        }
    }
    return taken;
}

/* Deal a task's worth of cores from each socket in turn; `sockets` of 0 means any. Returns how many
 * cores are still wanted. */
static int32_t deal_cores(const node_detail *node, uint64_t sockets, int32_t per_task,
                          int32_t wanted) {
    for (int32_t before = 0; wanted && wanted != before;) {
        before = wanted;
        for (int32_t socket = 0; socket < node->shape.sockets && wanted; socket++)
            if (!sockets || (socket < NAMED_SOCKETS && sockets >> socket & 1))
                wanted -= take_from_socket(node, socket, MIN(per_task, wanted));
    }
    return wanted;
}

void ct_fill_share(const node_detail *node, const ct_demand *demand, uint64_t suitable,
                   int32_t device_count, ct_share *share) {
    const ct_node *shape = &node->shape;
    int32_t cpus_per_core = usable_cpus_per_core(shape, demand);
    int32_t per_task = DIVIDE_UP(demand->cpus_per_task, cpus_per_core);
    int32_t cores = DIVIDE_UP(share->tasks * demand->cpus_per_task, cpus_per_core);
    if (demand->exclusive) {
        cores = per_task = core_count(shape);
        share->devices = node->free_devices;
    } else {
        share->devices = choose_devices(node, suitable, device_count);
    }

    uint64_t near = 0;
    for (int32_t device = 0; device < shape->device_count; device++)
        if (share->devices >> device & 1)
            near |= node->device_sockets[device];
    share->core_bytes = DIVIDE_UP(core_count(shape), 8);
    memset(node->chosen_cores, 0, (size_t)share->core_bytes);
    deal_cores(node, 0, per_task, deal_cores(node, near, per_task, cores));
    share->cores = (const char *)node->chosen_cores;

    share->cpus = cores * cpus_per_core;
    share->memory_mib = demand->whole_memory ? shape->memory_mib
                                             : MAX(demand->memory_per_node_mib,
                                                   share->cpus * demand->memory_per_cpu_mib);
}
