/* Choosing a job's nodes. These orders are tried, and the first that holds the job wins:
 *
 *   1. the lightest, tightest nodes that each hold an even part of the job;
 *   2. the lightest, roomiest nodes that hold any part of it;
 *   3. if the limit on nodes stopped that: those with the most room, whatever the weight.
 *
 * Only a job-wide device count can make them all miss a placement. search.c then looks further.
 */
#include "cluster.h"

/* Take the required nodes, then draw others that hold `need`, until the job is covered. */
static bool gather(search *s, const part *need, int32_t min_nodes) {
    part left = s->total, room;
    bool is_covered = false;
    for (s->chosen = 0; s->chosen < s->max_nodes;) {
        bool is_required = s->chosen < s->required_count;
        if (!is_required && is_covered && s->chosen >= MAX(s->demand->wanted_nodes, min_nodes))
            break;
        int32_t node = is_required ? s->required[s->chosen] : draw(s->cluster);
        if (node < 0)
            break;
        if (is_required)
            set_score(s->cluster, node, NO_SCORE);
        if (!find_room(s, node, need, &room)) {
            if (is_required)
                return false;
            continue;
        }
        s->cluster->parts[s->chosen++].node = node;
        is_covered = true;
        for (int32_t i = 0; i < s->size_count; i++) {
            left.size[i] = MAX(0, left.size[i] - room.size[i]);
            is_covered &= !left.size[i];
        }
    }
    return is_covered && s->chosen >= MAX(min_nodes, s->required_count) && share_out(s);
}

static void score_by_room(const search *s, int32_t which) {
    part room;
    score_by_key(s, &s->smallest, 0, 0);
    for (int32_t node = 0; node < s->cluster->node_count; node++)
        if (s->cluster->score[node] != NO_SCORE && find_room(s, node, &s->smallest, &room))
            set_score(s->cluster, node, -(int32_t)MIN(room.size[which], INT32_MAX));
}

static bool choose_nodes(search *s) {
    const ct_demand *demand = s->demand;
    int32_t parts = MIN(MAX(demand->wanted_nodes, demand->min_nodes), s->max_nodes);
    part even = s->smallest;
    bool is_uniform = true, has_device_total = false;
    for (int32_t i = 0; i < s->size_count; i++) {
        even.size[i] = MAX(even.size[i], DIVIDE_UP(s->total.size[i], parts));
        is_uniform &= even.size[i] == s->smallest.size[i];
        has_device_total |= i != TASKS && s->total.size[i];
    }
    if (demand->contiguous)
        return search_runs(s) || (has_device_total && search_all(s));
    if (demand->least_loaded)
        score_by_key(s, &even, NO_SCORE & ~KEY_DEVICES, KEY_CPUS);
    else
        score_by_key(s, &even, NO_SCORE, 0);
    if (gather(s, &even, parts))
        return true;
    if (s->max_nodes == 1 || (is_uniform && parts == demand->min_nodes))
        return false;

    if (has_device_total)
        score_by_key(s, &s->smallest, NO_SCORE, KEY_DEVICES | KEY_CPUS);
    else
        score_by_key(s, &s->smallest, NO_SCORE & ~KEY_DEVICES, KEY_CPUS);
    if (gather(s, &s->smallest, demand->min_nodes))
        return true;

    bool has_met_limit = s->chosen == s->max_nodes;
    for (int32_t which = 0; has_met_limit && which < s->size_count; which++) {
        if (s->total.size[which]) {
            score_by_room(s, which);
            if (gather(s, &s->smallest, demand->min_nodes))
                return true;
        }
    }
    return has_device_total && search_all(s);
}

static bool is_valid(const ct_demand *d) {
    if (d->want_count < 0 || d->want_count > CT_MAX_WANTS)
        return false;
    for (const ct_want *w = d->wants; w < d->wants + d->want_count; w++)
        if ((w->per_node | w->per_task | w->per_socket | w->per_job | w->cpus_each |
             w->memory_each_mib) < 0)
            return false;
    return d->min_nodes > 0 && d->min_tasks_per_node > 0 && d->cpus_per_task > 0 &&
           d->max_tasks_per_node >= d->min_tasks_per_node &&
           (d->tasks | d->tasks_per_socket | d->tasks_per_core | d->threads_per_core |
            d->cores_in_a_row | d->memory_per_node_mib | d->memory_per_cpu_mib) >= 0;
}

int32_t ct_place(ct_cluster *cluster, const ct_demand *demand, const char *candidates,
                 size_t candidate_bytes, const int32_t *required, int32_t required_count) {
    if (!is_valid(demand) || candidate_bytes < (size_t)cluster->block_count * (BLOCK / 8))
        return 0;
    for (int32_t i = 0; i < required_count; i++)
        if (required[i] <= (i ? required[i - 1] : -1) || required[i] >= cluster->node_count)
            return 0;
    search s = {
        .cluster = cluster,
        .demand = demand,
        .candidates = (const uint8_t *)candidates,
        .required = required,
        .required_count = MAX(0, required_count),
        .max_nodes = MIN(demand->max_nodes, cluster->node_count),
        .size_count = FIRST_WANT + demand->want_count,
        .forbidden_flags = UNAVAILABLE | (demand->exclusive ? CORES_IN_USE : 0) |
                           (demand->whole_memory ? MEMORY_IN_USE : 0),
        .smallest.size[TASKS] = demand->min_tasks_per_node,
        .total.size[TASKS] = demand->tasks,
    };
    for (int32_t i = 0; i < demand->want_count; i++) {
        const ct_want *want = &demand->wants[i];
        s.forbidden_flags |= flags_of_kind(want->name, want->type);
        s.total.size[FIRST_WANT + i] = want->per_job;
        s.smallest.size[FIRST_WANT + i] = want->per_job ? MAX(1, want->per_node) : 0;
    }
    for (int32_t i = 0; i < s.size_count; i++)
        if (s.total.size[i])
            s.max_nodes = (int32_t)MIN(s.max_nodes, s.total.size[i] / s.smallest.size[i]);
    return s.max_nodes >= demand->min_nodes && choose_nodes(&s) ? s.chosen : 0;
}
