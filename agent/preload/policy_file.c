// Reads the policy's memory, and believes nothing in it that does not check out.

#include "policy_file.h"

#include "clock.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC 0x323064726f627472ull // "rtbord02"; another layout takes another magic
#define MIX 0x9e3779b97f4a7c15ull
// These share 16 bits of a rule.
#define SHARE_MASK 0x3fffu
#define LATE_LOOKUP 0x4000u
#define SHORT_OF_TASKS 0x8000u
#define SLOTS 4096u
#define SLOTS_SEARCHED 16u
#define RETRY_NS 1000000000ull
// Under 2 s by more than the coarse clock's tick.
#define HEARTBEAT_LIFE_NS 1900000000ull

struct slot {
    _Atomic uint64_t owner; // a key's tag, above a 32-bit seal over the whole key and the rule
    _Atomic uint64_t rule;
};

struct policy_file {
    _Atomic uint64_t magic;
    _Atomic uint64_t heartbeat_ns;
    struct slot anyone; // for a process with no slot of its own; its key is 0
    struct slot slots[SLOTS];
};

static char path[PATH_MAX];
static const struct policy_file *_Atomic policy_file;
static _Atomic uint64_t retry_at_ns;
// The pid, under its namespace's number, so that containers can share a policy file.
static uint64_t key;

static void remember_key(void) {
    int saved_errno = errno;
    struct stat namespace = {0};
    stat("/proc/self/ns/pid", &namespace);
    key = (uint64_t)getpid() | (uint64_t) namespace.st_ino << 32;
    errno = saved_errno;
}

// Whoever can write to the file can shorten it, and so crash us.
static bool trustworthy(const struct stat *file) {
    return S_ISREG(file->st_mode) && file->st_size >= (off_t)sizeof(struct policy_file) &&
           (file->st_uid == 0 || file->st_uid == geteuid()) &&
           !(file->st_mode & (S_IWGRP | S_IWOTH));
}

static void map(void) {
    int saved_errno = errno;
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    if (fd >= 0) {
        struct stat file;
        if (fstat(fd, &file) == 0 && trustworthy(&file)) {
            void *memory = mmap(NULL, sizeof(struct policy_file), PROT_READ, MAP_SHARED, fd, 0);
            if (memory != MAP_FAILED)
                policy_file = memory;
        }
        close(fd);
    }
    errno = saved_errno;
}

// The agent may start after the program does. One thread looks for it, once a second.
static void map_later(void) {
    uint64_t now = now_ns();
    uint64_t due = retry_at_ns;
    if (now >= due && atomic_compare_exchange_strong(&retry_at_ns, &due, now + RETRY_NS))
        map();
}

void policy_file_open(void) {
    // Copied, because servers overwrite their environment to set their process title.
    const char *named = secure_getenv("RINGTUNE_POLICY");
    if (!named || strlen(named) >= sizeof path || pthread_atfork(NULL, NULL, remember_key) != 0)
        return;
    strcpy(path, named);
    remember_key();
    map();
}

static uint32_t hash(uint64_t value) {
    uint64_t mixed = value * MIX;
    return (uint32_t)(((mixed ^ (mixed >> 32)) * MIX) >> 32);
}

static uint64_t owner_word(uint64_t owner, uint64_t rule) {
    return (uint64_t)hash(owner) << 32 | hash((rule ^ MAGIC) * MIX ^ owner);
}

// A slot caught halfway through a change fails its seal, as rubbish does. The agent asks for stock
// behaviour with a share that is out of range.
static bool unseal(const struct slot *slot, uint64_t owner, struct rule *rule) {
    uint64_t word = slot->rule;
    *rule = (struct rule){
        .async_blocks = (uint16_t)word,
        .async_depth = (uint16_t)(word >> 16),
        .async_share = word >> 32 & SHARE_MASK,
        .late_lookup = word >> 32 & LATE_LOOKUP,
        .short_of_tasks = word >> 32 & SHORT_OF_TASKS,
        .workers = (uint16_t)(word >> 48),
    };
    return slot->owner == owner_word(owner, word) && rule->async_share <= WHOLE_SHARE;
}

bool policy_file_rule(struct rule *rule) {
    const struct policy_file *memory = policy_file;
    if (!memory) {
        if (path[0])
            map_later();
        return false;
    }
    // Read before the clock, so that only rubbish lies in the future and wraps round.
    uint64_t heartbeat_ns = memory->heartbeat_ns;
    if (memory->magic != MAGIC || now_ns() - heartbeat_ns > HEARTBEAT_LIFE_NS)
        return false;
    uint32_t tag = hash(key);
    for (uint32_t step = 0; step < SLOTS_SEARCHED; step++) {
        const struct slot *slot = &memory->slots[(tag + step) % SLOTS];
        if (slot->owner >> 32 == tag)
            return unseal(slot, key, rule);
    }
    return unseal(&memory->anyone, 0, rule);
}
