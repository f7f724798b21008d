/* What the selector's files share. */
#ifndef CLUSTER_H
#define CLUSTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cons_tres.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) (((a) + (b) - 1) / (b))

enum { BLOCK = 64 }; /* nodes are scanned in blocks, and the arrays padded to whole ones */
enum { UNAVAILABLE = 1, CORES_IN_USE = 2, MEMORY_IN_USE = 4 };

/* A node's key sorts by weight, then free devices, then free CPUs: the tightest fit is least. */
enum {
    KEY_CPUS = (1 << 14) - 1,
    KEY_DEVICE_SHIFT = 14,
    KEY_DEVICES = 127 << KEY_DEVICE_SHIFT,
    KEY_WEIGHT_SHIFT = 21,
    MAX_WEIGHT_RANK = 1022,
};

typedef struct {
    ct_node shape;
    int32_t free_cores;
    uint64_t free_devices;
    uint8_t *used_cores;
    uint8_t *chosen_cores;
    const uint64_t *device_sockets;
} node_detail;

struct ct_cluster {
    int32_t node_count, block_count;
    /* Read for every node on every scan, so each is an array of its own. */
    int32_t *flags, *free_cpus, *free_memory_mib, *key;
    /* Read only for the nodes that a scan puts first. */
    node_detail *details;
    uint8_t *core_sets;
    uint64_t *device_sockets;
    /* Scratch space of ct_place. */
    int32_t *score, *block_score;
    ct_share *shares;
};

static inline int32_t core_count(const ct_node *shape) {
    return shape->sockets * shape->cores_per_socket;
}

static inline int32_t usable_cpus_per_core(const ct_node *shape, const ct_demand *demand) {
    return demand->one_thread_per_core ? 1 : shape->cpus_per_core;
}

static inline bool has_bit(const uint8_t *set, int32_t member) {
    return set[member / 8] >> (member % 8) & 1;
}

/* Choose the cores, memory and devices of a share whose node and tasks are set. */
void ct_fill_share(const node_detail *node, const ct_demand *demand, uint64_t suitable,
                   int32_t device_count, ct_share *share);

#endif
