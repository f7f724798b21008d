/* The cons_tres selector: arrays in, placement out, no globals.
 *
 * cffi reads this file too, so it holds declarations only and includes nothing. Bit sets are
 * little-endian: member i is bit i % 8 of byte i / 8.
 */

typedef struct {
    int32_t sockets;
    int32_t cores_per_socket;
    int32_t cpus_per_core;
    int32_t memory_mib;
    int32_t weight_rank;  /* 0 for the lightest nodes, which are used first */
    int32_t device_count; /* at most 64 */
} ct_node;

typedef struct {
    int32_t min_nodes;
    int32_t wanted_nodes; /* taken if they are free; more only where tasks or devices need them */
    int32_t max_nodes;
    int32_t tasks; /* over all nodes; 0 for just the minimum on each */
    int32_t min_tasks_per_node;
    int32_t max_tasks_per_node;
    int32_t cpus_per_task;
    int32_t memory_per_node_mib;
    int32_t memory_per_cpu_mib;
    int32_t devices_per_node;
    int32_t devices_per_job; /* at least one comes from each node */
    bool whole_memory;
    bool one_thread_per_core;
    bool exclusive;
} ct_demand;

typedef struct {
    int32_t node;
    int32_t tasks;
    int32_t cpus;
    int32_t memory_mib;
    uint64_t devices;
    const char *cores;
    int32_t core_bytes;
} ct_share;

typedef struct ct_cluster ct_cluster;

/* A cluster whose nodes are unavailable until their first update, or NULL for lack of memory.
 * `device_sockets` holds the sockets near each device, node after node; 0 means no affinity. */
ct_cluster *ct_new(int32_t node_count, const ct_node *nodes, const uint64_t *device_sockets);
void ct_free(ct_cluster *cluster);

/* Say what is in use on a node. Cores past the end of `used_cores` are free. */
void ct_update(ct_cluster *cluster, int32_t node, const char *used_cores, size_t core_bytes,
               int32_t used_memory_mib, uint64_t used_devices);

/* Place a job and return its number of nodes, or 0 if there is no room. Nothing is marked as used.
 *
 * `candidates` has a bit for each node, padded to a multiple of 64 bits. `required` lists distinct
 * nodes that must be among those chosen. `suitable` holds, for each node, the devices that the job
 * can use. The shares, in node order, are at ct_shares() until the next call. */
int32_t ct_place(ct_cluster *cluster, const ct_demand *demand, const char *candidates,
                 const int32_t *required, int32_t required_count, const uint64_t *suitable);
const ct_share *ct_shares(const ct_cluster *cluster);
