/* Each rank reads what the next has put, through the PMI-2 library that MPIs link with. */
#include <slurm/pmi2.h>
#include <stdio.h>

#define MUST(call) if ((call) != PMI2_SUCCESS) return fputs(#call " failed\n", stderr), 1

int main(void) {
    int spawned, size, rank, application, length, is_found;
    char job[64], key[64], value[64], mapping[64], first[64];
    MUST(PMI2_Init(&spawned, &size, &rank, &application));
    MUST(PMI2_Job_GetId(job, sizeof job));
    MUST(PMI2_Info_GetJobAttr("PMI_process_mapping", mapping, sizeof mapping, &is_found));
    sprintf(key, "key%d", rank);
    sprintf(value, "from=%d;", rank);
    MUST(PMI2_KVS_Put(key, value));
    if (rank % 2 == 0)
        MUST(PMI2_Info_PutNodeAttr("first", key));
    MUST(PMI2_Info_GetNodeAttr("first", first, sizeof first, &is_found, 1));
    MUST(PMI2_KVS_Fence());
    sprintf(key, "key%d", (rank + 1) % size);
    MUST(PMI2_KVS_Get(job, PMI2_ID_NULL, key, value, sizeof value, &length));
    printf("%d %s %s %s\n", rank, value, first, mapping);
    return PMI2_Finalize();
}
