// What the server's processes have learned of each device, and the depth that follows from it.

#pragma once

#include "utils/relcache.h"

#include "knee.h"

typedef struct Device Device;

Device *device_of(Relation relation);
uint64 device_number(Device *device);
// How many reads one scan may have in flight there. An agent's word comes first.
int device_depth(Device *device, uint64 now_ns);
void device_on_stall(Device *device, Stall stall);
