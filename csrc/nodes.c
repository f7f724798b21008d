/* Choosing a job's nodes.
 *
 * A vectorised scan scores every node that may have room, keeping the best score of each block.
 * Nodes are then drawn best first and checked exactly, so a draw rereads one block, not all nodes.
 *
 * Up to four orders are tried, and the first that holds the job wins:
 *   1. the lightest, tightest nodes that each hold an even part of the job;
 *   2. the lightest, roomiest nodes that hold any part of it;
 *   3. and 4., if the limit on nodes stopped that: the most tasks, then the most devices, whatever
 *      the weight.
 * So a job that fits is always placed, unless a limit on nodes, a task count and a job-wide device
 * count all bind at once: that is a knapsack problem, and only these orders are tried.
 */
#include <endian.h>
#include <stdlib.h>
#include <string.h>

#include "cluster.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORISED
#endif

enum { NO_SCORE = INT32_MAX };

/* A table, since compilers vectorise a load where they give up on a variable shift. */
#define BYTE_OF_BITS(n) 1u << n, 2u << n, 4u << n, 8u << n, 16u << n, 32u << n, 64u << n, 128u << n
static const uint32_t BITS[32] = {BYTE_OF_BITS(0), BYTE_OF_BITS(8), BYTE_OF_BITS(16), BYTE_OF_BITS(24)};

typedef struct {
    int32_t tasks, devices;
} room;

typedef struct {
    ct_cluster *cluster;
    const ct_demand *demand;
    const uint8_t *candidates;
    const int32_t *required;
    int32_t required_count;
    const uint64_t *suitable;
    int32_t max_nodes;
    int32_t chosen; /* the nodes so far are cluster->shares[0 .. chosen) */
} search;

static int32_t forbidden_flags(const ct_demand *demand) {
    return UNAVAILABLE | (demand->exclusive ? CORES_IN_USE : 0) |
           (demand->whole_memory ? MEMORY_IN_USE : 0);
}

/* Exactly how much of the job a node can hold. */
static room room_on(const search *s, int32_t node) {
    const ct_demand *demand = s->demand;
    const node_detail *detail = &s->cluster->details[node];
    int32_t free_memory_mib = s->cluster->free_memory_mib[node];
    if (!has_bit(s->candidates, node) || s->cluster->flags[node] & forbidden_flags(demand) ||
        free_memory_mib < demand->memory_per_node_mib)
        return (room){0, 0};

    int32_t cpus_per_core = usable_cpus_per_core(&detail->shape, demand);
    int64_t cores = detail->free_cores;
    if (demand->memory_per_cpu_mib) {
        int64_t affordable = free_memory_mib / ((int64_t)demand->memory_per_cpu_mib * cpus_per_core);
        cores = demand->exclusive && affordable < cores ? 0 : MIN(cores, affordable);
    }
    return (room){
        (int32_t)MIN(cores * cpus_per_core / demand->cpus_per_task, demand->max_tasks_per_node),
        __builtin_popcountll(detail->free_devices & s->suitable[node]),
    };
}

static inline int32_t least(const int32_t *scores, int32_t count) {
    int32_t best = NO_SCORE;
    for (int32_t i = 0; i < count; i++)
        best = MIN(best, scores[i]);
    return best;
}

/* Score nodes by `(key & keep) ^ flip`, leaving out those that surely cannot hold `need`. */
VECTORISED static void score_by_key(const search *s, room need, int32_t keep, int32_t flip) {
    const ct_cluster *cluster = s->cluster;
    const int32_t *restrict flags = cluster->flags, *restrict keys = cluster->key;
    const int32_t *restrict cpus = cluster->free_cpus, *restrict memory = cluster->free_memory_mib;
    int32_t *restrict scores = cluster->score;

    int32_t forbidden = forbidden_flags(s->demand);
    int32_t need_cpus = (int32_t)MIN((int64_t)need.tasks * s->demand->cpus_per_task, INT32_MAX);
    int64_t cpu_memory = (int64_t)need_cpus * s->demand->memory_per_cpu_mib;
    int32_t need_memory = (int32_t)MIN(MAX(cpu_memory, s->demand->memory_per_node_mib), INT32_MAX);
    int32_t need_devices = MIN(need.devices, 127) << KEY_DEVICE_SHIFT;

    for (ptrdiff_t block = 0; block < cluster->block_count; block++) {
        uint32_t members[BLOCK / 32];
        memcpy(members, s->candidates + block * (BLOCK / 8), sizeof members);
        int32_t best = NO_SCORE;
        for (ptrdiff_t half = 0; half < BLOCK / 32; half++) {
            uint32_t word = le32toh(members[half]);
#pragma GCC ivdep
            for (ptrdiff_t bit = 0; bit < 32; bit++) {
                ptrdiff_t i = block * BLOCK + half * 32 + bit;
                int32_t fits = ((word & BITS[bit]) != 0) & ((flags[i] & forbidden) == 0) &
                               (cpus[i] >= need_cpus) & (memory[i] >= need_memory) &
                               ((keys[i] & KEY_DEVICES) >= need_devices);
                int32_t score = ((keys[i] & keep) ^ flip) | ((fits - 1) & NO_SCORE);
                scores[i] = score;
                best = MIN(best, score);
            }
        }
        cluster->block_score[block] = best;
    }
}

static void score_by_room(const search *s, bool devices_first) {
    const ct_cluster *cluster = s->cluster;
    for (int32_t node = 0; node < cluster->node_count; node++) {
        room has = room_on(s, node);
        int32_t tasks = MIN(has.tasks, UINT16_MAX);
        int32_t size = devices_first ? has.devices << 16 | tasks : tasks << 7 | has.devices;
        cluster->score[node] = NO_SCORE - size;
    }
    for (int32_t block = 0; block < cluster->block_count; block++)
        cluster->block_score[block] = least(cluster->score + block * BLOCK, BLOCK);
}

static inline void withdraw(const ct_cluster *cluster, int32_t node) {
    cluster->score[node] = NO_SCORE;
    cluster->block_score[node / BLOCK] = least(cluster->score + node / BLOCK * BLOCK, BLOCK);
}

/* The first node with the best score, or -1. */
VECTORISED static int32_t draw(const ct_cluster *cluster) {
    int32_t best = least(cluster->block_score, cluster->block_count);
    if (best == NO_SCORE)
        return -1;
    int32_t block = 0;
    while (cluster->block_score[block] != best)
        block++;
    int32_t node = block * BLOCK;
    while (cluster->score[node] != best)
        node++;
    withdraw(cluster, node);
    return node;
}

/* Take the required nodes, then draw others that hold `need`, until the job is covered. */
static bool gather(search *s, room need, int32_t min_nodes) {
    int64_t tasks_left = s->demand->tasks, devices_left = s->demand->devices_per_job;
    for (s->chosen = 0; s->chosen < s->max_nodes;) {
        bool is_required = s->chosen < s->required_count;
        bool covered = tasks_left <= 0 && devices_left <= 0;
        if (!is_required && covered && s->chosen >= s->demand->wanted_nodes)
            break;
        int32_t node = is_required ? s->required[s->chosen] : draw(s->cluster);
        if (node < 0)
            break;
        if (is_required)
            withdraw(s->cluster, node);
        room has = room_on(s, node);
        if (has.tasks >= need.tasks && has.devices >= need.devices) {
            s->cluster->shares[s->chosen++].node = node;
            tasks_left -= has.tasks;
            devices_left -= has.devices;
        } else if (is_required) {
            return false;
        }
    }
    return s->chosen >= MAX(min_nodes, s->required_count) && tasks_left <= 0 && devices_left <= 0;
}

static bool choose_nodes(search *s, room smallest) {
    const ct_demand *demand = s->demand;
    int32_t parts = MIN(MAX(demand->wanted_nodes, demand->min_nodes), s->max_nodes);
    room even = {
        (int32_t)MAX(smallest.tasks, DIVIDE_UP((int64_t)demand->tasks, parts)),
        (int32_t)MAX(smallest.devices, DIVIDE_UP((int64_t)demand->devices_per_job, parts)),
    };
    score_by_key(s, even, NO_SCORE, 0);
    if (gather(s, even, parts))
        return true;
    bool is_uniform = even.tasks == smallest.tasks && even.devices == smallest.devices;
    if (is_uniform && parts == demand->min_nodes)
        return false;

    if (demand->devices_per_job)
        score_by_key(s, smallest, NO_SCORE, KEY_DEVICES | KEY_CPUS);
    else
        score_by_key(s, smallest, NO_SCORE & ~KEY_DEVICES, KEY_CPUS);
    if (gather(s, smallest, demand->min_nodes))
        return true;
    if (s->chosen < s->max_nodes)
        return false;

    for (int devices_first = 0; devices_first <= (demand->devices_per_job > 0); devices_first++) {
        score_by_room(s, devices_first);
        if (gather(s, smallest, demand->min_nodes))
            return true;
    }
    return false;
}

static int in_node_order(const void *a, const void *b) {
    return ((const ct_share *)a)->node - ((const ct_share *)b)->node;
}

/* Each node gets the smallest part; the rest fills them in order. */
static void share_out(const search *s, room smallest) {
    const ct_demand *demand = s->demand;
    int64_t spare_tasks = MAX(0, demand->tasks - (int64_t)s->chosen * smallest.tasks);
    int64_t spare_devices = MAX(0, demand->devices_per_job - (int64_t)s->chosen * smallest.devices);
    qsort(s->cluster->shares, (size_t)s->chosen, sizeof(ct_share), in_node_order);
    for (int32_t i = 0; i < s->chosen; i++) {
        ct_share *share = &s->cluster->shares[i];
        room has = room_on(s, share->node);
        int32_t more_tasks = (int32_t)MIN(spare_tasks, has.tasks - smallest.tasks);
        int32_t more_devices = (int32_t)MIN(spare_devices, has.devices - smallest.devices);
        spare_tasks -= more_tasks;
        spare_devices -= more_devices;
        share->tasks = smallest.tasks + more_tasks;
        ct_fill_share(&s->cluster->details[share->node], demand, s->suitable[share->node],
                      smallest.devices + more_devices, share);
    }
}

int32_t ct_place(ct_cluster *cluster, const ct_demand *demand, const char *candidates,
                 const int32_t *required, int32_t required_count, const uint64_t *suitable) {
    if (demand->min_nodes < 1 || demand->min_tasks_per_node < 1 || demand->cpus_per_task < 1)
        return 0;
    for (int32_t i = 0; i < required_count; i++)
        if (required[i] < 0 || required[i] >= cluster->node_count)
            return 0;
    room smallest = {
        demand->min_tasks_per_node,
        MAX(demand->devices_per_node, demand->devices_per_job > 0),
    };
    int32_t max_nodes = MIN(demand->max_nodes, cluster->node_count);
    if (demand->tasks)
        max_nodes = MIN(max_nodes, demand->tasks / smallest.tasks);
    if (demand->devices_per_job)
        max_nodes = MIN(max_nodes, demand->devices_per_job / smallest.devices);

    search s = {
        .cluster = cluster,
        .demand = demand,
        .candidates = (const uint8_t *)candidates,
        .required = required,
        .required_count = required_count,
        .suitable = suitable,
        .max_nodes = max_nodes,
    };
    if (max_nodes < demand->min_nodes || !choose_nodes(&s, smallest))
        return 0;
    share_out(&s, smallest);
    return s.chosen;
}
