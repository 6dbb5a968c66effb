#include "postgres.h"

#include <fcntl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "commands/dbcommands.h"
#include "miscadmin.h"
#include "storage/fd.h"
#include "utils/lsyscache.h"
#include "utils/rel.h"
#if PG_VERSION_NUM >= 160000
#include "nodes/queryjumble.h"
#else
#include "utils/queryjumble.h"
#endif

#include "agent.h"
#include "settings.h"

#define REREAD_NS 2000000
#define HEARTBEAT_LIFE_NS 1900000000
#define MOST_DEVICES 128

StaticAssertDecl(sizeof(Report) == 288, "the agent reads a report by its offsets");

static struct {
    uint64 read_at_ns;
    bool is_live;
    int others, count;
    uint64 devices[MOST_DEVICES];
    int depths[MOST_DEVICES];
} orders;

static bool path_beside_socket(const char *ending, char *path, size_t size) {
    const char *socket = setting_agent_socket, *dot = strrchr(socket, '.');
    int stem = dot && !strchr(dot, '/') ? dot - socket : strlen(socket);
    return socket[0] == '/' && snprintf(path, size, "%.*s.%s", stem, socket, ending) < size;
}

// Only root and the server's own user may give orders.
static bool read_orders(char *text, size_t size) {
    char path[MAXPGPATH];
    int file = path_beside_socket("depths", path, sizeof path)
                   ? open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY)
                   : -1;
    if (file < 0)
        return false;
    struct stat about;
    bool trusted = fstat(file, &about) == 0 && S_ISREG(about.st_mode) &&
                   (about.st_uid == 0 || about.st_uid == geteuid()) &&
                   !(about.st_mode & (S_IWGRP | S_IWOTH));
    ssize_t length = trusted ? read(file, text, size - 1) : -1;
    close(file);
    text[Max(length, 0)] = '\0';
    return length > 0;
}

static bool parse_orders(const char *text, uint64 now_ns) {
    unsigned long long number;
    int length, depth;
    if (sscanf(text, "ringtune-depths-1 %19llu %5d%n", &number, &orders.others, &length) != 2 ||
        llabs((int64)(now_ns - number)) > HEARTBEAT_LIFE_NS)
        return false;
    for (orders.count = 0; orders.count < MOST_DEVICES; orders.count++) {
        text += length;
        if (sscanf(text, "%20llu %5d%n", &number, &depth, &length) != 2)
            break;
        orders.devices[orders.count] = number;
        orders.depths[orders.count] = depth;
    }
    return true;
}

bool agent_is_live(uint64 now_ns) {
    if (orders.read_at_ns && now_ns - orders.read_at_ns < REREAD_NS)
        return orders.is_live;
    char text[4096];
    orders.read_at_ns = now_ns;
    orders.is_live = read_orders(text, sizeof text) && parse_orders(text, now_ns);
    // Query ids cost every statement a little, so they are asked for only once someone looks.
    if (orders.is_live)
        EnableQueryId();
    return orders.is_live;
}

int agent_depth(uint64 device, uint64 now_ns) {
    if (!agent_is_live(now_ns))
        return AGENT_SILENT;
    int depth = orders.others;
    for (int i = 0; i < orders.count; i++)
        if (orders.devices[i] == device)
            depth = orders.depths[i];
    return Max(depth, AGENT_SILENT);
}

Report *agent_report_create(Relation relation, uint64 device, uint64 query_id,
                            MemoryContext memory) {
    Report *report = MemoryContextAllocZero(memory, sizeof(Report));
    memcpy(report->magic, "rtpgrep1", sizeof report->magic);
    report->device = device;
    report->query_id = query_id;
    char *database = get_database_name(MyDatabaseId);
    char *schema = get_namespace_name(RelationGetNamespace(relation));
    char *table = get_rel_name(relation->rd_index ? relation->rd_index->indrelid : relation->rd_id);
    strlcpy(report->database, database ? database : "", sizeof report->database);
    snprintf(report->table, sizeof report->table, "%s.%s", schema ? schema : "",
             table ? table : "");
    return report;
}

bool agent_send(const Report *report) {
    static int sender = -1;
    if (sender < 0 && AcquireExternalFD()) {
        sender = socket(AF_UNIX, SOCK_DGRAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
        if (sender < 0)
            ReleaseExternalFD();
    }
    struct sockaddr_un agent = {.sun_family = AF_UNIX};
    return sender >= 0 && path_beside_socket("postgres", agent.sun_path, sizeof agent.sun_path) &&
           sendto(sender, report, sizeof(Report), MSG_NOSIGNAL, (struct sockaddr *)&agent,
                  sizeof agent) == sizeof(Report);
}
