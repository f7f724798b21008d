/* The selector's picture of what is free. */
#include "cluster.h"

#include <stdlib.h>
#include <string.h>

static size_t core_set_bytes(const ct_node *shape) {
    return DIVIDE_UP((size_t)core_count(shape), 8);
}

ct_cluster *ct_new(int32_t node_count) {
    ct_cluster *cluster = node_count < 0 ? NULL : calloc(1, sizeof *cluster);
    if (!cluster)
        return NULL;
    cluster->block_count = DIVIDE_UP(node_count, BLOCK);

    /* One spare element each, since calloc may answer NULL when asked for nothing. */
    size_t padded = (size_t)cluster->block_count * BLOCK;
    bool allocated = (cluster->flags = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->free_cpus = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->free_memory_mib = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->key = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->score = calloc(padded + 1, sizeof(int32_t))) &&
                     (cluster->block_score = calloc(padded / BLOCK + 1, sizeof(int32_t))) &&
                     (cluster->details = calloc(padded + 1, sizeof(node_detail))) &&
                     (cluster->parts = malloc((padded + 1) * sizeof(part))) &&
                     (cluster->shares = malloc((padded + 1) * sizeof(ct_share)));
    if (!allocated) {
        ct_free(cluster);
        return NULL;
    }
    cluster->node_count = node_count;
    for (size_t i = 0; i < padded; i++)
        cluster->flags[i] = UNAVAILABLE;
    return cluster;
}

void ct_free(ct_cluster *cluster) {
    for (int32_t i = 0; i < cluster->node_count; i++)
        free(cluster->details[i].free);
    free(cluster->flags);
    free(cluster->free_cpus);
    free(cluster->free_memory_mib);
    free(cluster->key);
    free(cluster->score);
    free(cluster->block_score);
    free(cluster->details);
    free(cluster->parts);
    free(cluster->shares);
    free(cluster);
}

static bool is_valid(const ct_node *shape) {
    if (shape->sockets < 1 || shape->cores_per_socket < 1 || shape->cpus_per_core < 1 ||
        times((int64_t)shape->sockets * shape->cores_per_socket, shape->cpus_per_core) > CT_MAX_CPUS ||
        shape->memory_mib < 0 || shape->weight_rank < 0 || shape->device_count < 0 ||
        shape->device_count > CT_MAX_DEVICES)
        return false;
    for (int32_t i = 0; i < shape->device_count; i++) {
        const ct_device *device = &shape->devices[i];
        if (device->capacity < 0 || device->reserved_cores < 0 || device->part_of < -1 ||
            device->part_of >= MIN(shape->device_count, CT_MAX_WHOLE_DEVICES) ||
            (device->is_whole && (i >= CT_MAX_WHOLE_DEVICES || device->capacity > 1)) ||
            (shape->sockets < NAMED_SOCKETS && device->sockets >> shape->sockets))
            return false;
    }
    return true;
}

bool ct_describe(ct_cluster *cluster, int32_t node, const ct_node *shape) {
    if (node < 0 || node >= cluster->node_count || !is_valid(shape))
        return false;
    size_t devices = (size_t)shape->device_count, sockets = (size_t)shape->sockets;
    size_t bytes = core_set_bytes(shape);
    int64_t *memory =
        calloc(1, 2 * devices * sizeof(int64_t) + sockets * sizeof(socket_detail) + 2 * bytes);
    if (!memory)
        return false;
    node_detail *detail = &cluster->details[node];
    free(detail->free);
    *detail = (node_detail){.shape = shape, .free = memory, .taken = memory + devices};
    detail->sockets = (socket_detail *)(detail->taken + devices);
    detail->used_cores = (uint8_t *)(detail->sockets + sockets);
    detail->chosen_cores = detail->used_cores + bytes;
    cluster->flags[node] = UNAVAILABLE;
    return true;
}

/* Returns how many cores are free. */
static int32_t update_cores(const node_detail *node, const char *used, size_t used_bytes) {
    const ct_node *shape = node->shape;
    memset(node->used_cores, 0, core_set_bytes(shape));
    memcpy(node->used_cores, used, MIN(core_set_bytes(shape), used_bytes));
    int32_t total = 0;
    for (int32_t socket = 0; socket < shape->sockets; socket++) {
        int32_t reserved = shape->reserved_cores ? shape->reserved_cores[socket] : 0;
        socket_detail counts = {0};
        for (int32_t i = 0; i < shape->cores_per_socket; i++) {
            bool is_free = !has_bit(node->used_cores, socket * shape->cores_per_socket + i);
            counts.free += is_free;
            counts.free_reserved += is_free && i < reserved;
        }
        node->sockets[socket] = counts;
        total += counts.free;
    }
    return total;
}

/* A device is used whole or in slices of one name, and some slices on one device at a time. */
static void bar_rivals_of(const node_detail *node, int32_t busy) {
    const ct_device *devices = node->shape->devices, *slices = &devices[busy];
    node->free[slices->part_of] = 0;
    for (int32_t i = 0; i < node->shape->device_count; i++) {
        bool takes_turns = slices->one_at_a_time && devices[i].name == slices->name;
        if (i != busy && (devices[i].part_of == slices->part_of || takes_turns))
            node->free[i] = 0;
    }
}

static void update_devices(const node_detail *node, uint64_t used, const ct_amount *amounts,
                           int32_t amount_count) {
    const ct_device *devices = node->shape->devices;
    int32_t count = node->shape->device_count;
    for (int32_t i = 0; i < count; i++) {
        int32_t whole = devices[i].is_whole ? i : devices[i].part_of;
        bool is_taken = whole >= 0 && used >> whole & 1 && devices[i].is_consumed;
        node->free[i] = is_taken ? 0 : devices[i].capacity;
    }
    for (const ct_amount *each = amounts; each < amounts + amount_count; each++) {
        int32_t i = each->device;
        if (i < 0 || i >= count || each->count <= 0 || !devices[i].is_consumed)
            continue;
        node->free[i] = MAX(0, node->free[i] - each->count);
        if (devices[i].part_of >= 0)
            bar_rivals_of(node, i);
    }
}

void ct_update(ct_cluster *cluster, int32_t node, const char *used_cores, size_t core_bytes,
               int32_t used_memory_mib, uint64_t used_devices, const ct_amount *used_amounts,
               int32_t amount_count, int32_t allowed_cores) {
    if (node < 0 || node >= cluster->node_count || !cluster->details[node].shape)
        return;
    node_detail *detail = &cluster->details[node];
    const ct_node *shape = detail->shape;
    int32_t free_cores = update_cores(detail, used_cores, core_bytes);
    detail->usable_cores = MAX(0, MIN(free_cores, allowed_cores));
    detail->free_memory_mib = shape->memory_mib - MAX(0, used_memory_mib);
    update_devices(detail, used_devices, used_amounts, amount_count);

    int32_t flags = LACKS_ALL, whole_devices = 0;
    for (int32_t i = 0; i < shape->device_count; i++) {
        if (detail->free[i]) {
            flags &= ~flags_of_kind(shape->devices[i].name, shape->devices[i].type);
            whole_devices += shape->devices[i].is_whole;
        }
    }
    int32_t free_cpus = detail->usable_cores * shape->cpus_per_core;
    cluster->free_cpus[node] = free_cpus;
    cluster->free_memory_mib[node] = detail->free_memory_mib;
    cluster->flags[node] = flags | (free_cores < core_count(shape) ? CORES_IN_USE : 0) |
                           (used_memory_mib ? MEMORY_IN_USE : 0);
    cluster->key[node] = MIN(shape->weight_rank, MAX_WEIGHT_RANK) << KEY_WEIGHT_SHIFT |
                         whole_devices << KEY_DEVICE_SHIFT | MIN(free_cpus, KEY_CPUS);
}

const ct_share *ct_shares(const ct_cluster *cluster) { return cluster->shares; }
