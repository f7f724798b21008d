/* The cons_tres selector: arrays in, placement out, no globals.
 *
 * cffi reads this file too, so it holds declarations only and includes nothing. Bit sets are
 * little-endian: member i is bit i % 8 of byte i / 8.
 */

enum { CT_MAX_WHOLE_DEVICES = 64, CT_MAX_DEVICES = 256, CT_MAX_WANTS = 8, CT_MAX_CPUS = 16384 };

typedef struct {
    int32_t name, type;     /* numbers that stand for the words; 0 for a device with no type */
    int64_t capacity;       /* 0 if it is missing */
    uint64_t sockets;       /* those that it is near; none if that is unknown */
    int32_t part_of;        /* the whole device that it is slices of, or -1 */
    int32_t reserved_cores; /* how many of those one unit of it entitles a job to */
    bool is_whole;          /* only among the first CT_MAX_WHOLE_DEVICES */
    bool is_consumed, is_explicit, one_at_a_time;
} ct_device;

typedef struct {
    int32_t sockets;
    int32_t cores_per_socket;
    int32_t cpus_per_core;
    int32_t memory_mib;
    int32_t weight_rank; /* 0 for the lightest nodes, which are used first */
    int32_t device_count;
    const ct_device *devices;
    const uint8_t (*links)[64];    /* between each two whole devices, or NULL */
    const int32_t *reserved_cores; /* for each socket, or NULL: its first, kept for devices' jobs */
} ct_node;

/* Devices of one kind. A node gives the most that any of the counts comes to. */
typedef struct {
    int32_t name, type; /* any type, if that is 0 */
    int64_t per_node, per_task, per_socket;
    int64_t per_job; /* at least one comes from each node */
    int32_t cpus_each, memory_each_mib;
    bool is_whole; /* on every node */
    bool may_split, one_task_each, least_loaded;
} ct_want;

typedef struct {
    int32_t min_nodes;
    int32_t wanted_nodes; /* taken if they are free; more only where tasks or devices need them */
    int32_t max_nodes;
    int32_t tasks; /* over all nodes; 0 for just the minimum on each */
    int32_t min_tasks_per_node, max_tasks_per_node;
    int32_t cpus_per_task;
    int32_t tasks_per_socket, tasks_per_core, threads_per_core; /* each at most; 0 for any number */
    int32_t cores_in_a_row; /* from one socket before the next has its turn; 0 for a task's worth */
    int32_t memory_per_node_mib, memory_per_cpu_mib, max_memory_mib;
    bool whole_memory, whole_sockets, exclusive;
    bool least_loaded, spread, contiguous;
    bool enforce_binding, disable_binding;
    int32_t want_count;
    ct_want wants[8];
} ct_demand;

typedef struct {
    int32_t node;
    int32_t tasks;
    int32_t cpus;
    int32_t memory_mib;
    const char *cores;
    int32_t core_bytes;
    uint64_t devices;       /* the whole ones */
    const int64_t *amounts; /* of each device, or NULL if it has only whole ones */
} ct_share;

typedef struct {
    int32_t device;
    int64_t count;
} ct_amount;

typedef struct ct_cluster ct_cluster;

/* A cluster whose nodes are unavailable until they are described, or NULL for lack of memory. */
ct_cluster *ct_new(int32_t node_count);
void ct_free(ct_cluster *cluster);

/* Say what a node has. `shape` must outlive its use. False if it is not valid. */
bool ct_describe(ct_cluster *cluster, int32_t node, const ct_node *shape);

/* Say what is in use on a node, and how many more cores may be taken there. Cores past the end of
 * `used_cores` are free, and devices that the node lacks are passed over. */
void ct_update(ct_cluster *cluster, int32_t node, const char *used_cores, size_t core_bytes,
               int32_t used_memory_mib, uint64_t used_devices, const ct_amount *used_amounts,
               int32_t amount_count, int32_t allowed_cores);

/* Place a job and return its number of nodes, or 0 if there is no room. Nothing is marked as used.
 *
 * `candidates` has a bit for each node, padded to a multiple of 64 bits. `required` lists, in
 * order, nodes that must be among those chosen. The shares, in node order, are at ct_shares() until
 * the next call. */
int32_t ct_place(ct_cluster *cluster, const ct_demand *demand, const char *candidates,
                 size_t candidate_bytes, const int32_t *required, int32_t required_count);
const ct_share *ct_shares(const ct_cluster *cluster);
