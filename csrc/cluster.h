/* What the selector's files share. */
#ifndef CLUSTER_H
#define CLUSTER_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "cons_tres.h"

#define MIN(a, b) ((a) < (b) ? (a) : (b))
#define MAX(a, b) ((a) > (b) ? (a) : (b))
#define DIVIDE_UP(a, b) ((a) / (b) + ((a) % (b) > 0))
#define INTERNAL __attribute__((visibility("hidden")))

enum { BLOCK = 64 };         /* nodes are scanned in blocks, and the arrays padded to whole ones */
enum { NAMED_SOCKETS = 64 }; /* affinity can name only this many */
enum { NO_SCORE = INT32_MAX };

/* Above these, a node's flags say which names and types of device it surely has none free of. */
enum { UNAVAILABLE = 1, CORES_IN_USE = 2, MEMORY_IN_USE = 4, LACKS_ALL = INT32_MAX & ~7 };

/* A node's key sorts by weight, then free devices, then free CPUs: the tightest fit is least. */
enum {
    KEY_CPUS = (1 << 14) - 1,
    KEY_DEVICE_SHIFT = 14,
    KEY_DEVICES = 127 << KEY_DEVICE_SHIFT,
    KEY_WEIGHT_SHIFT = 21,
    MAX_WEIGHT_RANK = 1022,
};

typedef struct {
    int32_t free, free_reserved;   /* cores; the first count includes the second */
    int32_t entitled;              /* to so many reserved ones, by the whole devices taken */
    int32_t taken, taken_reserved; /* by the last fit */
} socket_detail;

typedef struct {
    const ct_node *shape;
    int32_t usable_cores, free_memory_mib;
    int64_t *free, *taken; /* of each device. This is the start of the node's one allocation */
    socket_detail *sockets;
    uint8_t *used_cores, *chosen_cores;
} node_detail;

/* What one node holds of a job: its tasks, and then how much of each want's job-wide count. */
enum { TASKS = 0, FIRST_WANT = 1, MAX_SIZES = FIRST_WANT + CT_MAX_WANTS };
typedef struct {
    int64_t size[MAX_SIZES];
    int32_t node;
    int32_t least_sockets; /* to have a core on */
} part;

struct ct_cluster {
    int32_t node_count, block_count;
    /* Read for every node on every scan, so each is an array of its own. */
    int32_t *flags, *free_cpus, *free_memory_mib, *key;
    /* Read only for the nodes that a scan puts first. */
    node_detail *details;
    /* Scratch space of ct_place. */
    int32_t *score, *block_score;
    part *parts;
    ct_share *shares;
};

/* One call of ct_place. The nodes so far are those of cluster->parts[0 .. chosen). */
typedef struct {
    ct_cluster *cluster;
    const ct_demand *demand;
    const uint8_t *candidates;
    const int32_t *required;
    int32_t required_count, max_nodes, chosen;
    int32_t size_count, forbidden_flags;
    part smallest, total; /* a total of 0 is no demand */
} search;

static inline int32_t core_count(const ct_node *shape) {
    return shape->sockets * shape->cores_per_socket;
}

static inline bool has_bit(const uint8_t *set, int32_t member) {
    return set[member / 8] >> (member % 8) & 1;
}

static inline int32_t flags_of_kind(int32_t name, int32_t type) {
    return 8 << (uint32_t)name % 14 | (type ? 8 << (14 + (uint32_t)type % 14) : 0);
}

static inline bool must_hold_all(const ct_device *device, const ct_want *want) {
    return device->part_of >= 0 && (!want->may_split || device->one_at_a_time);
}

static inline int64_t times(int64_t a, int64_t b) {
    int64_t product;
    return __builtin_mul_overflow(a, b, &product) ? INT64_MAX : product;
}

static inline int64_t plus(int64_t a, int64_t b) { return a > INT64_MAX - b ? INT64_MAX : a + b; }

/* scan.c: scores for all nodes, least first */
INTERNAL void score_by_key(const search *s, const part *need, int32_t keep, int32_t flip);
INTERNAL void set_score(const ct_cluster *cluster, int32_t node, int32_t score);
INTERNAL int32_t draw(const ct_cluster *cluster);

/* parts.c: how much each node holds */
INTERNAL bool holds(const search *s, const part *p);
INTERNAL void stretch(const search *s, part *p, int which, int64_t most);
INTERNAL bool find_room(const search *s, int32_t node, const part *need, part *room);
INTERNAL bool share_out(const search *s);
INTERNAL bool share_out_from(const search *s, const part *base);

/* search.c: nodes that no order of scores would find */
INTERNAL bool search_runs(search *s);
INTERNAL bool search_all(search *s);

/* fit.c, devices.c and cores.c: on one node. They leave their choice in its `taken` counts. */
INTERNAL bool fit(const node_detail *node, const ct_demand *demand, const part *p, ct_share *share);
INTERNAL int64_t offer(const node_detail *node, const ct_want *want, int32_t device);
INTERNAL bool take_devices(const node_detail *node, const ct_want *want, int64_t count,
                           const uint64_t *only_near, uint64_t better_near);
INTERNAL uint64_t sockets_near_taken(const node_detail *node);
INTERNAL int32_t usable_threads(const ct_node *shape, const ct_demand *demand);
INTERNAL int64_t cores_for_all(const ct_node *shape, const ct_demand *demand, int64_t tasks);
INTERNAL int32_t take_cores(const node_detail *node, const ct_demand *demand, int32_t count,
                            int32_t least_sockets);
INTERNAL void mark_taken_cores(const node_detail *node);

#endif
