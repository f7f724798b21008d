/* Choosing devices of one kind on one node. */
#include "cluster.h"

/* How much of a device a want could take. */
int64_t offer(const node_detail *node, const ct_want *want, int32_t device) {
    const ct_device *each = &node->shape->devices[device];
    if (each->name != want->name || (want->type && each->type != want->type))
        return 0;
    int64_t amount = node->free[device];
    if (each->part_of < 0 || !want->per_task)
        return amount;
    int64_t tasks = amount / want->per_task; /* A task's slices come from one device. */
    return want->per_task * (want->one_task_each ? MIN(tasks, 1) : tasks);
}

uint64_t sockets_near_taken(const node_detail *node) {
    uint64_t sockets = 0;
    for (int32_t i = 0; i < node->shape->device_count; i++)
        sockets |= node->taken[i] ? node->shape->devices[i].sockets : 0;
    return sockets;
}

/* The `count` of these whole devices that have the most links among them, and then share sockets.
 * Each in turn is tried as the first, and joined by the best of the rest. */
static uint64_t best_linked(const ct_node *shape, uint64_t among, int64_t count) {
    uint64_t best = 0;
    int64_t most = -1;
    for (uint64_t firsts = among; firsts; firsts &= firsts - 1) {
        int32_t pull[CT_MAX_WHOLE_DEVICES] = {0}, next = __builtin_ctzll(firsts);
        uint64_t chosen = 0;
        int64_t total = 0;
        for (int64_t size = 0; size < count; size++) {
            int32_t newest = next;
            chosen |= UINT64_C(1) << newest;
            total += pull[newest];
            next = -1;
            for (uint64_t left = among & ~chosen; left; left &= left - 1) {
                int32_t i = __builtin_ctzll(left);
                pull[i] += 4096 * shape->links[newest][i] +
                           (shape->devices[i].sockets == shape->devices[newest].sockets);
                next = next < 0 || pull[i] > pull[next] ? i : next;
            }
        }
        if (total > most) {
            most = total;
            best = chosen;
        }
    }
    return best;
}

/* More is better: being near, and then being in use already, so that other devices stay whole. */
static double merit(const node_detail *node, const ct_want *want, int32_t device, uint64_t near) {
    const ct_device *each = &node->shape->devices[device];
    double nearness = each->sockets && !(each->sockets & ~near) ? 2 : 0;
    if (want->least_loaded)
        return nearness + (double)node->free[device] / (double)each->capacity;
    return nearness + (node->free[device] < each->capacity);
}

/* `only_near`, if given, picks the devices that are near just those sockets. */
bool take_devices(const node_detail *node, const ct_want *want, int64_t count,
                  const uint64_t *only_near, uint64_t better_near) {
    const ct_node *shape = node->shape;
    int32_t usable[CT_MAX_DEVICES], usable_count = 0;
    uint64_t whole = 0;
    for (int32_t i = 0; count && i < shape->device_count; i++) {
        const ct_device *each = &shape->devices[i];
        if ((!only_near || each->sockets == *only_near) && !node->taken[i] &&
            offer(node, want, i) >= (must_hold_all(each, want) ? count : 1)) {
            usable[usable_count++] = i;
            whole |= each->is_whole ? UINT64_C(1) << i : 0;
        }
    }
    if (shape->links && count > 1 && __builtin_popcountll(whole) > count) {
        for (uint64_t left = best_linked(shape, whole, count); left; left &= left - 1)
            node->taken[__builtin_ctzll(left)] = 1;
        return true;
    }
    bool are_alike = !better_near && __builtin_popcountll(whole) == usable_count;
    for (int32_t round = 0; count && round < usable_count; round++) {
        int32_t best = are_alike ? usable[round] : -1;
        for (const int32_t *i = usable; !are_alike && i < usable + usable_count; i++)
            if (!node->taken[*i] && (best < 0 || merit(node, want, *i, better_near) >
                                                     merit(node, want, best, better_near)))
                best = *i;
        count -= node->taken[best] = MIN(count, offer(node, want, best));
    }
    return !count;
}
