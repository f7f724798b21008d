/* How much of a job each node can hold, and how much it gets. */
#include <stdlib.h>

#include "cluster.h"

bool holds(const search *s, const part *p) {
    const ct_cluster *cluster = s->cluster;
    for (int32_t i = 0; i < s->demand->want_count; i++)
        if (s->demand->wants[i].per_node && p->size[FIRST_WANT + i] > s->demand->wants[i].per_node)
            return false;
    return has_bit(s->candidates, p->node) && !(cluster->flags[p->node] & s->forbidden_flags) &&
           p->size[TASKS] <= s->demand->max_tasks_per_node &&
           fit(&cluster->details[p->node], s->demand, p, NULL);
}

/* Raise one size of a part that holds, as far as it still does. */
void stretch(const search *s, part *p, int which, int64_t most) {
    const ct_demand *demand = s->demand;
    if (which == TASKS)
        most = MIN(most, MIN(demand->max_tasks_per_node,
                             s->cluster->free_cpus[p->node] / demand->cpus_per_task));
    int64_t least = p->size[which];
    for (int64_t size = most; least < most; size = most - (most - least) / 2) {
        p->size[which] = size;
        if (holds(s, p))
            least = size;
        else
            most = size - 1;
    }
    p->size[which] = least;
}

/* Devices come before tasks here and below, since more devices may bring more cores within reach. */
bool find_room(const search *s, int32_t node, const part *need, part *room) {
    *room = *need;
    room->node = node;
    if (!holds(s, room))
        return false;
    for (int32_t which = s->size_count - 1; which >= 0; which--)
        stretch(s, room, which, s->total.size[which]);
    return true;
}

static bool deal_spare(const search *s, int32_t which) {
    part *parts = s->cluster->parts;
    int64_t spare = s->total.size[which];
    for (int32_t i = 0; i < s->chosen && spare; i++)
        spare -= parts[i].size[which];
    for (int64_t before = 0; spare > 0 && spare != before;) {
        int64_t turn = s->demand->spread ? MAX(1, spare / s->chosen) : spare;
        before = spare;
        for (part *p = parts; p < parts + s->chosen && spare; p++) {
            int64_t size = p->size[which];
            stretch(s, p, which, size + MIN(turn, spare));
            spare -= p->size[which] - size;
        }
    }
    return spare <= 0;
}

/* As in Slurm, a bound job with a job-wide count reaches as many sockets on each of its nodes as on
 * the one that has the most devices, where there is room for that. */
static int32_t sockets_of_largest(const search *s) {
    const part *parts = s->cluster->parts, *largest = parts;
    if (!s->demand->enforce_binding || !s->total.size[FIRST_WANT] || s->chosen == 1)
        return 0;
    for (const part *p = parts; p < parts + s->chosen; p++)
        largest = p->size[FIRST_WANT] > largest->size[FIRST_WANT] ? p : largest;
    holds(s, largest);
    return __builtin_popcountll(sockets_near_taken(&s->cluster->details[largest->node]));
}

static int in_node_order(const void *a, const void *b) {
    return ((const part *)a)->node - ((const part *)b)->node;
}

/* Each node gets `base`, or keeps its part if that is NULL. The rest fills them in order. */
bool share_out_from(const search *s, const part *base) {
    part *parts = s->cluster->parts;
    qsort(parts, (size_t)s->chosen, sizeof(part), in_node_order);
    for (part *p = parts; base && p < parts + s->chosen; p++) {
        int32_t node = p->node;
        *p = *base;
        p->node = node;
        if (!holds(s, p))
            return false;
    }
    for (int32_t which = s->size_count - 1; which >= 0; which--)
        if (!deal_spare(s, which))
            return false;

    int32_t sockets = sockets_of_largest(s);
    for (int32_t i = 0; i < s->chosen; i++) {
        const node_detail *node = &s->cluster->details[parts[i].node];
        part wider = parts[i];
        wider.least_sockets = sockets;
        ct_share *share = &s->cluster->shares[i];
        if (!fit(node, s->demand, &wider, share) && !fit(node, s->demand, &parts[i], share))
            return false;
    }
    return true;
}

/* A node may hold an even part and not the smallest, whose devices have too few cores near them. */
bool share_out(const search *s) {
    part even = s->smallest;
    for (int32_t i = 0; i < s->size_count; i++)
        even.size[i] = MAX(even.size[i], s->total.size[i] / s->chosen);
    return (s->chosen > 1 && share_out_from(s, &s->smallest)) || share_out_from(s, &even);
}
