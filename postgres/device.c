#include "postgres.h"

#include <sys/stat.h>

#include "common/relpath.h"
#include "port/atomics.h"
#include "utils/rel.h"

#include "agent.h"
#include "device.h"
#include "shared.h"

#define DEVICES 32

struct Device {
    pg_atomic_uint64 number; // st_dev; 0 for a free entry
    pg_atomic_uint32 busy;
    Knee knee;
};

static uint64 number_of(Relation relation) {
#if PG_VERSION_NUM >= 160000
    char *folder = GetDatabasePath(relation->rd_locator.dbOid, relation->rd_locator.spcOid);
#else
    char *folder = GetDatabasePath(relation->rd_node.dbNode, relation->rd_node.spcNode);
#endif
    struct stat found;
    uint64 number = stat(folder, &found) == 0 ? found.st_dev : PG_UINT64_MAX;
    pfree(folder);
    return number;
}

Device *device_of(Relation relation) {
    static Device private[DEVICES];
    static Device *devices;
    if (!devices)
        devices = shared_area("ringtune devices", private, sizeof private);

    uint64 number = number_of(relation);
    for (Device *device = devices; device < devices + DEVICES; device++) {
        uint64 found = 0;
        if (pg_atomic_compare_exchange_u64(&device->number, &found, number) || found == number)
            return device;
    }
    Device *spare = &private[number % DEVICES];
    pg_atomic_write_u64(&spare->number, number);
    return spare;
}

uint64 device_number(Device *device) {
    return pg_atomic_read_u64(&device->number);
}

int device_depth(Device *device, uint64 now_ns) {
    int ordered = agent_depth(device_number(device), now_ns);
    return ordered == AGENT_SILENT ? knee_depth(&device->knee) : ordered;
}

void device_on_stall(Device *device, Stall stall) {
    // One stall more or less does not matter, so nobody waits for a turn.
    if (agent_depth(device_number(device), stall.now_ns) != AGENT_SILENT ||
        pg_atomic_exchange_u32(&device->busy, 1))
        return;
    knee_on_stall(&device->knee, stall);
    pg_atomic_exchange_u32(&device->busy, 0);
}
