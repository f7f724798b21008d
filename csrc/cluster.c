/* The selector's picture of what is free. */
#include "cluster.h"

#include <stdlib.h>
#include <string.h>

static size_t core_set_bytes(const ct_node *shape) {
    return DIVIDE_UP((size_t)core_count(shape), 8);
}

ct_cluster *ct_new(int32_t node_count, const ct_node *nodes, const uint64_t *device_sockets) {
    ct_cluster *cluster = calloc(1, sizeof *cluster);
    if (!cluster)
        return NULL;
    size_t core_bytes = 0, device_count = 0;
    for (int32_t i = 0; i < node_count; i++) {
        core_bytes += core_set_bytes(&nodes[i]);
        device_count += (size_t)nodes[i].device_count;
    }
    cluster->node_count = node_count;
    cluster->block_count = DIVIDE_UP(node_count, BLOCK);

    /* One spare element each, since calloc may answer NULL when asked for nothing. */
    size_t padded = (size_t)cluster->block_count * BLOCK;
    bool allocated = (cluster->flags = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->free_cpus = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->free_memory_mib = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->key = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->score = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->block_score = calloc(padded / BLOCK + 1, sizeof(int32_t))) &&
                     (cluster->details = calloc((size_t)node_count + 1, sizeof(node_detail))) &&
                     (cluster->shares = calloc((size_t)node_count + 1, sizeof(ct_share))) &&
                     (cluster->core_sets = calloc(2 * core_bytes + 1, 1)) &&
                     (cluster->device_sockets = calloc(device_count + 1, sizeof(uint64_t)));
    if (!allocated) {
        ct_free(cluster);
        return NULL;
    }

    for (size_t i = 0; i < padded; i++)
        cluster->flags[i] = UNAVAILABLE;
    for (size_t i = 0; i < device_count; i++)
        cluster->device_sockets[i] = device_sockets[i];
    uint8_t *core_set = cluster->core_sets;
    const uint64_t *sockets = cluster->device_sockets;
    for (int32_t i = 0; i < node_count; i++) {
        size_t bytes = core_set_bytes(&nodes[i]);
        cluster->details[i] = (node_detail){
            .shape = nodes[i],
            .used_cores = core_set,
            .chosen_cores = core_set + bytes,
            .device_sockets = sockets,
        };
        core_set += 2 * bytes;
        sockets += nodes[i].device_count;
    }
    return cluster;
}

void ct_free(ct_cluster *cluster) {
    free(cluster->flags);
    free(cluster->free_cpus);
    free(cluster->free_memory_mib);
    free(cluster->key);
    free(cluster->score);
    free(cluster->block_score);
    free(cluster->details);
    free(cluster->shares);
    free(cluster->core_sets);
    free(cluster->device_sockets);
    free(cluster);
}

void ct_update(ct_cluster *cluster, int32_t node, const char *used_cores, size_t core_bytes,
               int32_t used_memory_mib, uint64_t used_devices) {
    if (node < 0 || node >= cluster->node_count)
        return;
    node_detail *detail = &cluster->details[node];
    const ct_node *shape = &detail->shape;

    size_t bytes = core_set_bytes(shape);
    memset(detail->used_cores, 0, bytes);
    memcpy(detail->used_cores, used_cores, MIN(bytes, core_bytes));
    int32_t used = 0;
    for (size_t i = 0; i < bytes; i++)
        used += __builtin_popcount(detail->used_cores[i]);
    detail->free_cores = MAX(0, core_count(shape) - used);
    uint64_t all_devices = shape->device_count ? UINT64_MAX >> (64 - shape->device_count) : 0;
    detail->free_devices = all_devices & ~used_devices;

    int32_t free_cpus = detail->free_cores * shape->cpus_per_core;
    cluster->free_cpus[node] = free_cpus;
    cluster->free_memory_mib[node] = shape->memory_mib - used_memory_mib;
    cluster->flags[node] = (used ? CORES_IN_USE : 0) | (used_memory_mib ? MEMORY_IN_USE : 0);
    cluster->key[node] = MIN(shape->weight_rank, MAX_WEIGHT_RANK) << KEY_WEIGHT_SHIFT |
                         __builtin_popcountll(detail->free_devices) << KEY_DEVICE_SHIFT |
                         MIN(free_cpus, KEY_CPUS);
}

const ct_share *ct_shares(const ct_cluster *cluster) { return cluster->shares; }
