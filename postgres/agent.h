// The link to `ringtune agent`, which is optional. Nothing here waits for it, or fails without it.
// Both files lie beside the agent's socket, NAME.sock.
//
// The agent replaces NAME.depths at least twice a second. It is text:
//
//     ringtune-depths-1 HEARTBEAT DEPTH     CLOCK_MONOTONIC in ns; the depth for any other device
//     DEVICE DEPTH                          st_dev, in decimal; up to 128 such lines
//
// A depth is for one scan. 0 means no hints, and -1 leaves the choice to the extension.
//
// Each scan that is awake sends a Report to the datagram socket NAME.postgres every 10 ms, and one
// as it ends. The kernel tells the agent who sent it.

#pragma once

#include "utils/relcache.h"

#define AGENT_SILENT (-1)

typedef struct Report {
    char magic[8]; // "rtpgrep1"
    uint64 device;
    uint64 query_id; // 0 if there is none
    // Since the scan's last report.
    uint64 hinted, used, wasted, stalls, stall_ns, distance_sum, in_flight_sum;
    uint32 depth; // in force now
    uint32 ended;
    char database[64];
    char table[128]; // with its schema
    uint64 saved_ns; // an estimate, since the last report
} Report;

// The depth that a live agent sets for a device, or AGENT_SILENT.
int agent_depth(uint64 device, uint64 now_ns);
bool agent_is_live(uint64 now_ns);

// A blank report for a scan of this table, or of its index.
Report *agent_report_create(Relation relation, uint64 device, uint64 query_id,
                            MemoryContext memory);
// False if the agent did not get it. It raises no error.
bool agent_send(const Report *report);
