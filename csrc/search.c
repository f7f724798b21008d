/* Nodes that no order of scores would find: a run of neighbours, or the answer to a knapsack. */
#include "cluster.h"

enum { MOST_NODES = 12, MOST_TRIES = 4000 };

static bool covers(const search *s, const part *sum) {
    for (int32_t i = 0; i < s->size_count; i++)
        if (sum->size[i] < s->total.size[i])
            return false;
    return true;
}

/* Add a node's room to a sum, or take it off again. False if it holds no part. */
static bool count_in(const search *s, const part *need, int32_t node, part *sum, int sign) {
    part room;
    if (s->cluster->score[node] == NO_SCORE || !find_room(s, node, need, &room))
        return false;
    for (int32_t i = 0; i < s->size_count; i++)
        sum->size[i] += sign * MIN(room.size[i], INT32_MAX);
    return true;
}

/* The first run that has the most nodes up to those wanted, and no more than it then needs. */
static bool slide(search *s, const part *need, int32_t min_nodes) {
    int32_t first_required = s->required_count ? s->required[0] : INT32_MAX;
    int32_t last_required = s->required_count ? s->required[s->required_count - 1] : -1;
    int32_t best_start = 0, best_length = 0, wanted = MIN(s->demand->wanted_nodes, s->max_nodes);
    part sum = {0};
    score_by_key(s, need, 0, 0);
    for (int32_t start = 0, end = 1; end <= s->cluster->node_count; end++) {
        if (!count_in(s, need, end - 1, &sum, 1)) {
            sum = (part){0};
            start = end;
            continue;
        }
        while (end - start > MAX(wanted, min_nodes)) {
            part shorter = sum;
            count_in(s, need, start, &shorter, -1);
            if (end - start <= s->max_nodes && (start >= first_required || !covers(s, &shorter)))
                break;
            sum = shorter;
            start++;
        }
        if (start <= first_required && end > last_required && end - start >= min_nodes &&
            end - start > best_length && covers(s, &sum)) {
            best_start = start;
            if ((best_length = end - start) >= wanted)
                break;
        }
    }
    for (s->chosen = 0; s->chosen < best_length; s->chosen++)
        s->cluster->parts[s->chosen].node = best_start + s->chosen;
    return best_length && share_out(s);
}

bool search_runs(search *s) {
    int32_t min_nodes = s->demand->min_nodes;
    part even = s->smallest;
    for (int32_t i = 0; i < s->size_count; i++)
        even.size[i] = MAX(even.size[i], s->total.size[i] / min_nodes);
    return slide(s, &s->smallest, min_nodes) || slide(s, &even, min_nodes);
}

typedef struct {
    search *s;
    int32_t nodes[MOST_NODES], node_count, tries_left;
} knapsack;

static bool try_nodes(knapsack *k, int32_t from, part left);

/* Try every size that a node could take of each job-wide count, from `which` on. */
static bool try_sizes(knapsack *k, int32_t at, part p, int32_t which, part left) {
    search *s = k->s;
    if (which == s->size_count) {
        if (k->tries_left-- <= 0 || !holds(s, &p))
            return false;
        s->cluster->parts[s->chosen++] = p;
        stretch(s, &p, TASKS, s->total.size[TASKS]);
        left.size[TASKS] -= p.size[TASKS];
        if (try_nodes(k, at + 1, left))
            return true;
        s->chosen--;
        return false;
    }
    const ct_want *want = &s->demand->wants[which - FIRST_WANT];
    int64_t most = want->per_node ? want->per_node : INT64_MAX, before = left.size[which];
    if (want->is_whole)
        most = MIN(most, (s->cluster->key[p.node] & KEY_DEVICES) >> KEY_DEVICE_SHIFT);
    for (int64_t size = MIN(most, before); size >= s->smallest.size[which]; size--) {
        p.size[which] = size;
        left.size[which] = before - size;
        if (k->tries_left-- <= 0)
            return false;
        if (try_sizes(k, at, p, which + 1, left))
            return true;
    }
    return false;
}

/* Whether the nodes from `from` on could possibly make up what is left. */
static bool may_cover(const knapsack *k, int32_t from, const part *left) {
    const search *s = k->s;
    int64_t cpus = 0, devices = 0;
    for (int32_t at = from; at < k->node_count; at++) {
        cpus += s->cluster->free_cpus[k->nodes[at]];
        if (at - from < s->max_nodes - s->chosen + s->required_count)
            devices += (s->cluster->key[k->nodes[at]] & KEY_DEVICES) >> KEY_DEVICE_SHIFT;
    }
    return left->size[TASKS] <= cpus / s->demand->cpus_per_task &&
           (!s->demand->wants[0].is_whole || left->size[FIRST_WANT] <= devices);
}

static bool is_a_run(const search *s) {
    int32_t first = INT32_MAX, last = 0;
    for (const part *p = s->cluster->parts; p < s->cluster->parts + s->chosen; p++) {
        first = MIN(first, p->node);
        last = MAX(last, p->node);
    }
    return last - first < s->chosen;
}

static bool try_nodes(knapsack *k, int32_t from, part left) {
    search *s = k->s;
    bool is_covered = s->chosen >= MAX(s->demand->min_nodes, s->required_count);
    for (int32_t i = 0; i < s->size_count; i++)
        is_covered &= left.size[i] <= 0;
    if (is_covered)
        return !s->demand->contiguous || is_a_run(s);
    for (int32_t at = from; at < k->node_count && s->chosen < s->max_nodes; at++) {
        part p = s->smallest;
        p.node = k->nodes[at];
        if (!may_cover(k, at, &left))
            return false;
        if (try_sizes(k, at, p, FIRST_WANT, left))
            return true;
        if (at < s->required_count)
            return false;
    }
    return false;
}

/* Exhaustive on a small cluster. On a large one it tries those with the most devices, for a while. */
bool search_all(search *s) {
    knapsack k = {.s = s, .tries_left = MOST_TRIES};
    if (s->required_count > MOST_NODES)
        return false;
    score_by_key(s, &s->smallest, KEY_DEVICES | KEY_CPUS, KEY_DEVICES | KEY_CPUS);
    for (; k.node_count < s->required_count; k.node_count++)
        set_score(s->cluster, k.nodes[k.node_count] = s->required[k.node_count], NO_SCORE);
    while (k.node_count < MOST_NODES && (k.nodes[k.node_count] = draw(s->cluster)) >= 0)
        k.node_count++;
    s->chosen = 0;
    return try_nodes(&k, 0, s->total) && share_out_from(s, NULL);
}
