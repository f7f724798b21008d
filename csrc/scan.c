/* A vectorised scan scores every node that may have room, keeping the best score of each block.
 * Nodes are then drawn best first, so a draw rereads one block, not all nodes. */
#include <endian.h>
#include <string.h>

#include "cluster.h"

#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__clang__) && __GNUC__ >= 12
#define VECTORISED __attribute__((target_clones("arch=x86-64-v4", "avx2", "default")))
#else
#define VECTORISED
#endif

/* A table, since compilers vectorise a load where they give up on a variable shift. */
#define BYTE_OF_BITS(n) 1u << n, 2u << n, 4u << n, 8u << n, 16u << n, 32u << n, 64u << n, 128u << n
static const uint32_t BITS[32] = {BYTE_OF_BITS(0), BYTE_OF_BITS(8), BYTE_OF_BITS(16), BYTE_OF_BITS(24)};

static inline int32_t least(const int32_t *scores, int32_t count) {
    int32_t best = NO_SCORE;
    for (int32_t i = 0; i < count; i++)
        best = MIN(best, scores[i]);
    return best;
}

VECTORISED static void scan(const search *s, int32_t need_cpus, int32_t need_memory,
                            int32_t need_devices, int32_t keep, int32_t flip) {
    const ct_cluster *cluster = s->cluster;
    const int32_t *restrict flags = cluster->flags, *restrict keys = cluster->key;
    const int32_t *restrict cpus = cluster->free_cpus, *restrict memory = cluster->free_memory_mib;
    int32_t *restrict scores = cluster->score;
    int32_t forbidden = s->forbidden_flags;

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

/* Score nodes by `(key & keep) ^ flip`, leaving out those that surely cannot hold `need`. */
void score_by_key(const search *s, const part *need, int32_t keep, int32_t flip) {
    const ct_demand *demand = s->demand;
    int64_t cpus = times(need->size[TASKS], demand->cpus_per_task), devices = 0;
    int64_t memory = demand->memory_per_node_mib;
    for (int32_t i = 0; i < demand->want_count; i++) {
        const ct_want *want = &demand->wants[i];
        int64_t count = MAX(need->size[FIRST_WANT + i], times(want->per_task, need->size[TASKS]));
        count = MAX(count, want->per_node);
        cpus = MAX(cpus, times(count, want->cpus_each));
        memory = MAX(memory, times(count, want->memory_each_mib));
        devices += want->is_whole ? MIN(count, 127) : 0;
    }
    memory = MAX(memory, times(cpus, demand->memory_per_cpu_mib));
    scan(s, (int32_t)MIN(cpus, INT32_MAX), (int32_t)MIN(memory, INT32_MAX),
         (int32_t)MIN(devices, 127) << KEY_DEVICE_SHIFT, keep, flip);
}

void set_score(const ct_cluster *cluster, int32_t node, int32_t score) {
    cluster->score[node] = score;
    cluster->block_score[node / BLOCK] = least(cluster->score + node / BLOCK * BLOCK, BLOCK);
}

VECTORISED static int32_t first_of_best(const ct_cluster *cluster) {
    int32_t best = least(cluster->block_score, cluster->block_count);
    if (best == NO_SCORE)
        return -1;
    int32_t block = 0;
    while (cluster->block_score[block] != best)
        block++;
    int32_t node = block * BLOCK;
    while (cluster->score[node] != best)
        node++;
    return node;
}

/* The first node with the best score, or -1. It is not drawn again. */
int32_t draw(const ct_cluster *cluster) {
    int32_t node = first_of_best(cluster);
    if (node >= 0)
        set_score(cluster, node, NO_SCORE);
    return node;
}
