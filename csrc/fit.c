/* Whether a part fits on a node, and how.
 *
 * The devices of the first want that has any affinity are grouped by the sockets that they are near.
 * The fewest groups that will do are taken; among equals, those whose own cores suffice, and then
 * those that leave the largest sets of devices whole.
 */
#include <string.h>

#include "cluster.h"

enum { MOST_GROUPS = 32, MOST_SETS_OF_A_SIZE = 70 }; /* which is all, for up to eight groups */

typedef struct {
    const node_detail *node;
    const ct_demand *demand;
    int32_t least_sockets, cores;
    int64_t counts[CT_MAX_WANTS];
    int32_t leader, group_count;
    int64_t unit; /* a group gives a multiple of this */
    uint64_t group_sockets[MOST_GROUPS];
    int64_t group_offer[MOST_GROUPS];
    /* What the last attempt came to. */
    int32_t cores_taken, memory_mib;
} fitting;

static void find_groups(fitting *f) {
    const ct_node *shape = f->node->shape;
    for (f->leader = 0; f->leader < f->demand->want_count; f->leader++) {
        const ct_want *want = &f->demand->wants[f->leader];
        f->unit = MAX(1, want->per_socket);
        f->group_count = 0;
        for (int32_t device = 0; device < shape->device_count; device++) {
            const ct_device *each = &shape->devices[device];
            int64_t amount = offer(f->node, want, device);
            int32_t group = 0;
            while (group < f->group_count && f->group_sockets[group] != each->sockets)
                group++;
            if (!amount || group == MOST_GROUPS)
                continue;
            if (group == f->group_count) {
                f->group_sockets[f->group_count] = each->sockets;
                f->group_offer[f->group_count++] = 0;
            }
            if (must_hold_all(each, want)) {
                f->unit = MAX(1, f->counts[f->leader]);
                amount = amount < f->unit ? 0 : amount;
            } else if (each->part_of >= 0) {
                f->unit = MAX(f->unit, want->per_task);
            }
            f->group_offer[group] = plus(f->group_offer[group], amount);
        }
        for (int32_t group = 0; want->per_socket && group < f->group_count; group++) {
            int64_t most = times(want->per_socket, __builtin_popcountll(f->group_sockets[group]));
            f->group_offer[group] = MIN(f->group_offer[group], most ? most : INT64_MAX);
        }
        if (f->group_count > 1 || (f->group_count && f->group_sockets[0]))
            return;
    }
    f->group_count = 0;
}

/* Bound devices come evenly from the groups. Otherwise the last are emptied first, as Slurm does. */
static bool take_from_groups(const fitting *f, uint64_t groups) {
    int64_t left = f->counts[f->leader] / f->unit, units[MOST_GROUPS] = {0};
    for (int64_t before = 0; left && left != before;) {
        int64_t turn = f->demand->enforce_binding ? left / __builtin_popcountll(groups) : left;
        before = left;
        for (int32_t i = 0; i < f->group_count; i++) {
            int32_t group = f->demand->enforce_binding ? i : f->group_count - 1 - i;
            int64_t has = groups >> group & 1 ? f->group_offer[group] / f->unit - units[group] : 0;
            int64_t more = MIN(MIN(MAX(turn, 1), left), has);
            units[group] += more;
            left -= more;
        }
    }
    for (int32_t group = 0; !left && group < f->group_count; group++)
        if (!take_devices(f->node, &f->demand->wants[f->leader], units[group] * f->unit,
                          &f->group_sockets[group], 0))
            return false;
    return !left && f->counts[f->leader] % f->unit == 0;
}

/* With no groups, the leader's devices come from anywhere, like those of the other wants. */
static bool attempt(fitting *f, uint64_t groups) {
    const node_detail *node = f->node;
    const ct_demand *demand = f->demand;
    memset(node->taken, 0, (size_t)node->shape->device_count * sizeof(int64_t));
    if (groups && !take_from_groups(f, groups))
        return false;
    int64_t memory = demand->whole_memory ? node->shape->memory_mib : demand->memory_per_node_mib;
    int64_t of_devices = 0;
    for (int32_t i = 0; i < demand->want_count; i++) {
        of_devices = plus(of_devices, times(f->counts[i], demand->wants[i].memory_each_mib));
        if (!(groups && i == f->leader) &&
            !take_devices(node, &demand->wants[i], f->counts[i], NULL, sockets_near_taken(node)))
            return false;
    }
    f->cores_taken = take_cores(node, demand, f->cores, f->least_sockets);
    int64_t cpus = (int64_t)f->cores_taken * usable_threads(node->shape, demand);
    memory = MAX(MAX(memory, of_devices), cpus * demand->memory_per_cpu_mib);
    f->memory_mib = (int32_t)MIN(memory, INT32_MAX);
    return f->cores_taken && f->cores_taken <= node->usable_cores &&
           memory <= MIN(node->free_memory_mib, demand->max_memory_mib);
}

/* Less is better. -1 if the groups have too few devices. */
static int64_t cost_of(const fitting *f, uint64_t groups) {
    int64_t offered = 0, near_cores = 0;
    uint64_t sockets = 0;
    for (uint64_t left = groups; left; left &= left - 1) {
        offered = plus(offered, f->group_offer[__builtin_ctzll(left)]);
        sockets |= f->group_sockets[__builtin_ctzll(left)];
    }
    for (; sockets; sockets &= sockets - 1)
        near_cores += f->node->sockets[__builtin_ctzll(sockets)].free;
    if (offered < f->counts[f->leader])
        return -1;
    return (int64_t)(near_cores < f->cores) << 60 | MIN(offered, INT32_MAX) << 16 |
           (CT_MAX_CPUS - near_cores);
}

static uint64_t next_set_of_same_size(uint64_t set) {
    uint64_t lowest = set & -set, raised = set + lowest;
    return ((raised ^ set) >> 2) / lowest | raised;
}

static bool choose(fitting *f, bool wants_best) {
    const ct_demand *demand = f->demand;
    find_groups(f);
    if (!f->group_count)
        return attempt(f, 0);
    const ct_want *leader = &demand->wants[f->leader];
    bool has_other_aim = demand->disable_binding || leader->least_loaded ||
                         (f->node->shape->links && f->counts[f->leader] > 1);
    if (has_other_aim && !demand->enforce_binding && !leader->per_socket && attempt(f, 0))
        return true;
    for (int32_t size = 1; size <= f->group_count; size++) {
        uint64_t best = 0, groups = (UINT64_C(1) << size) - 1;
        int64_t least_cost = INT64_MAX;
        for (int tried = 0; tried < MOST_SETS_OF_A_SIZE && !(groups >> f->group_count); tried++) {
            int64_t cost = cost_of(f, groups);
            if (cost >= 0 && cost < least_cost && attempt(f, groups)) {
                if (!wants_best)
                    return true;
                least_cost = cost;
                best = groups;
            }
            groups = next_set_of_same_size(groups);
        }
        if (best)
            return attempt(f, best);
    }
    return !leader->per_socket && attempt(f, 0);
}

/* All but slices, the devices that it has slices of, and those that must be asked for. */
static void take_the_rest(const node_detail *node) {
    const ct_device *devices = node->shape->devices;
    for (int32_t i = 0; i < node->shape->device_count; i++)
        if (devices[i].part_of < 0 && devices[i].is_consumed && !devices[i].is_explicit)
            node->taken[i] = node->free[i];
    for (int32_t i = 0; i < node->shape->device_count; i++)
        if (devices[i].part_of >= 0 && node->taken[i])
            node->taken[devices[i].part_of] = 0;
}

static void write_share(const fitting *f, const part *p, ct_share *share) {
    const node_detail *node = f->node;
    if (f->demand->exclusive)
        take_the_rest(node);
    mark_taken_cores(node);
    *share = (ct_share){
        .node = p->node,
        .tasks = (int32_t)p->size[TASKS],
        .cpus = f->cores_taken * usable_threads(node->shape, f->demand),
        .memory_mib = f->memory_mib,
        .cores = (const char *)node->chosen_cores,
        .core_bytes = DIVIDE_UP(core_count(node->shape), 8),
    };
    for (int32_t i = 0; i < node->shape->device_count; i++) {
        if (node->taken[i] && node->shape->devices[i].is_whole)
            share->devices |= UINT64_C(1) << i;
        else if (node->taken[i])
            share->amounts = node->taken;
    }
}

/* With no `share` to fill in, the first way that is found will do. */
bool fit(const node_detail *node, const ct_demand *demand, const part *p, ct_share *share) {
    fitting f;
    int64_t tasks = p->size[TASKS], device_cpus = 0;
    for (int32_t i = 0; i < demand->want_count; i++) {
        const ct_want *want = &demand->wants[i];
        f.counts[i] = MAX(MAX(p->size[FIRST_WANT + i], want->per_node), times(want->per_task, tasks));
        device_cpus = plus(device_cpus, times(f.counts[i], want->cpus_each));
    }
    int64_t cores = MAX(cores_for_all(node->shape, demand, tasks),
                        DIVIDE_UP(device_cpus, usable_threads(node->shape, demand)));
    if (cores > node->usable_cores ||
        (demand->tasks_per_socket && tasks > (int64_t)demand->tasks_per_socket * node->shape->sockets))
        return false;
    f.node = node;
    f.demand = demand;
    f.least_sockets = p->least_sockets;
    f.cores = (int32_t)cores;
    if (!choose(&f, share != NULL))
        return false;
    if (share)
        write_share(&f, p, share);
    return true;
}
