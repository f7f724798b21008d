/* Choosing cores on one node, once its devices are chosen: first how many of each socket. */
#include <string.h>

#include "cluster.h"

typedef struct {
    const node_detail *node;
    const ct_demand *demand;
    int32_t most_per_socket, taken;
    int64_t entitled; /* to so many reserved cores on any socket, by the slices taken */
} dealer;

int32_t usable_threads(const ct_node *shape, const ct_demand *demand) {
    return MIN(shape->cpus_per_core, demand->threads_per_core ? demand->threads_per_core : INT32_MAX);
}

static int64_t cores_for(const ct_node *shape, const ct_demand *demand, int64_t tasks) {
    int32_t threads = usable_threads(shape, demand);
    if (demand->tasks_per_core == 1)
        return tasks * DIVIDE_UP(demand->cpus_per_task, threads);
    int64_t cores = DIVIDE_UP(tasks * demand->cpus_per_task, threads);
    return demand->tasks_per_core ? MAX(cores, DIVIDE_UP(tasks, demand->tasks_per_core)) : cores;
}

/* Tasks on different sockets cannot share a core. */
int64_t cores_for_all(const ct_node *shape, const ct_demand *demand, int64_t tasks) {
    int64_t on_socket = demand->tasks_per_socket ? demand->tasks_per_socket : tasks;
    int64_t on_each = cores_for(shape, demand, MIN(on_socket, tasks));
    if (demand->whole_sockets)
        on_each = MAX(on_each, shape->cores_per_socket);
    return times(tasks / on_socket, on_each) + cores_for(shape, demand, tasks % on_socket);
}

/* Where sockets go whole, a claim to one of a socket's cores is a claim to all. */
static int32_t reserved_within_reach(const dealer *d, const socket_detail *socket) {
    int64_t entitled = plus(d->entitled, socket->entitled);
    int32_t left = socket->free_reserved - socket->taken_reserved;
    return d->demand->whole_sockets && entitled ? left : (int32_t)MIN(left, entitled);
}

static int32_t room_on(const dealer *d, const socket_detail *socket) {
    int32_t ordinary = socket->free - socket->free_reserved - socket->taken + socket->taken_reserved;
    int32_t room = ordinary + reserved_within_reach(d, socket);
    if (d->demand->whole_sockets)
        return room == d->node->shape->cores_per_socket ? room : 0;
    return MIN(room, d->most_per_socket - socket->taken);
}

/* Reserved cores go first, as no other job could use them. */
static void take(dealer *d, socket_detail *socket, int32_t count) {
    count = d->demand->whole_sockets ? socket->free : count;
    int32_t reserved = MIN(count, reserved_within_reach(d, socket));
    if (!d->demand->whole_sockets)
        d->entitled -= MAX(0, reserved - socket->entitled);
    socket->entitled = MAX(0, socket->entitled - reserved);
    socket->taken_reserved += reserved;
    socket->taken += count;
    d->taken += count;
}

/* Deal `turn` cores from each socket in turn until `total` are taken. Sockets that cannot give a
 * whole turn wait until none can. `among` of 0 means all. */
static void deal(dealer *d, uint64_t among, int32_t turn, int32_t total) {
    for (int takes_less = 0; takes_less < 2; takes_less++) {
        for (int32_t before = -1; d->taken < total && d->taken != before;) {
            before = d->taken;
            for (int32_t i = 0; i < d->node->shape->sockets && d->taken < total; i++) {
                if (among && (i >= NAMED_SOCKETS || !(among >> i & 1)))
                    continue;
                int32_t room = room_on(d, &d->node->sockets[i]), want = MIN(turn, total - d->taken);
                if (room >= (takes_less ? 1 : want))
                    take(d, &d->node->sockets[i], MIN(room, want));
            }
        }
    }
}

static uint64_t sockets_in_use(const node_detail *node) {
    uint64_t sockets = 0;
    for (int32_t i = 0; i < MIN(node->shape->sockets, NAMED_SOCKETS); i++)
        sockets |= (uint64_t)(node->sockets[i].taken > 0) << i;
    return sockets;
}

/* One core near each device. Those that are near one socket only leave no choice, and go first. */
static bool cover_devices(dealer *d) {
    const node_detail *node = d->node;
    for (int has_choice = 0; has_choice < 2; has_choice++) {
        for (int32_t i = 0; i < node->shape->device_count; i++) {
            uint64_t near = node->taken[i] ? node->shape->devices[i].sockets : 0;
            if (!near || (__builtin_popcountll(near) > 1) != has_choice || near & sockets_in_use(node))
                continue;
            deal(d, near, 1, d->taken + 1);
            if (!(near & sockets_in_use(node)))
                return false;
        }
    }
    return true;
}

static void find_entitlements(dealer *d) {
    const node_detail *node = d->node;
    for (int32_t i = 0; i < node->shape->device_count; i++) {
        const ct_device *each = &node->shape->devices[i];
        int64_t cores = MIN(times(node->taken[i], each->reserved_cores), CT_MAX_CPUS);
        if (each->is_whole && each->sockets)
            node->sockets[__builtin_ctzll(each->sockets)].entitled += (int32_t)cores;
        else
            d->entitled += cores;
    }
}

/* Returns how many it has taken, which may be more than `count`, or 0 if it has too few. */
int32_t take_cores(const node_detail *node, const ct_demand *demand, int32_t count,
                   int32_t least_sockets) {
    const ct_node *shape = node->shape;
    for (socket_detail *each = node->sockets; each < node->sockets + shape->sockets; each++) {
        each->entitled = 0;
        each->taken = demand->exclusive ? each->free : 0;
        each->taken_reserved = demand->exclusive ? each->free_reserved : 0;
    }
    if (demand->exclusive)
        return core_count(shape);

    dealer d = {node, demand, shape->cores_per_socket, 0, 0};
    int64_t tasks_worth = cores_for(shape, demand, 1);
    if (demand->tasks_per_socket) {
        int64_t cores = cores_for(shape, demand, demand->tasks_per_socket);
        d.most_per_socket = (int32_t)MIN(MAX(cores, DIVIDE_UP(count, shape->sockets)), CT_MAX_CPUS);
    }
    if (shape->reserved_cores)
        find_entitlements(&d);
    uint64_t near = demand->disable_binding ? 0 : sockets_near_taken(node);
    bool is_bound = near && demand->enforce_binding;
    if (is_bound && !cover_devices(&d))
        return 0;
    if (near)
        deal(&d, near, MAX(1, demand->cores_in_a_row), count);
    if (!is_bound)
        deal(&d, 0, demand->cores_in_a_row ? demand->cores_in_a_row : (int32_t)tasks_worth, count);
    if (d.taken < count)
        return 0;
    for (int32_t more = least_sockets - __builtin_popcountll(sockets_in_use(node)); more > 0; more--)
        deal(&d, ~sockets_in_use(node), 1, d.taken + 1);
    return d.taken;
}

/* Turn the counts into the node's `chosen_cores`. */
void mark_taken_cores(const node_detail *node) {
    const ct_node *shape = node->shape;
    memset(node->chosen_cores, 0, (size_t)DIVIDE_UP(core_count(shape), 8));
    for (int32_t socket = 0; socket < shape->sockets; socket++) {
        const socket_detail *counts = &node->sockets[socket];
        int32_t reserved = shape->reserved_cores ? shape->reserved_cores[socket] : 0;
        int32_t left[2] = {counts->taken - counts->taken_reserved, counts->taken_reserved};
        for (int32_t i = 0; i < shape->cores_per_socket && (left[0] || left[1]); i++) {
            int32_t core = socket * shape->cores_per_socket + i;
            if (left[i < reserved] && !has_bit(node->used_cores, core)) {
                node->chosen_cores[core / 8] |= (uint8_t)(1 << core % 8);
                left[i < reserved]--;
            }
        }
    }
}
