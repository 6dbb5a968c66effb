// The slow paths of table.h. They are global functions, which the verifier checks only once.
#include "table.h"

#define WINDOW 16

static __always_inline __u32 near_home(__u64 address, __u32 step) {
    return (home_of(address) + step) & ((1 << config.table_bits) - 1);
}

__noinline int table_search(__u64 address) {
    for (__u32 step = 0; step < WINDOW; step++) {
        __u32 index = near_home(address, step);
        struct tracked *slot = element(&rt_tracked, index);
        if (!slot || !slot->key)
            break;
        if ((slot->key & ~STATE) == address)
            return index;
    }
    return NOWHERE;
}

// Takes the first slot in the window that has none of the `busy` bits.
__noinline int table_take(__u64 address, __u64 busy) {
    for (__u32 step = 0; step < WINDOW; step++) {
        __u32 index = near_home(address, step);
        struct tracked *slot = element(&rt_tracked, index);
        if (!slot)
            break;
        __u64 key = slot->key;
        if (!(key & busy) && __sync_val_compare_and_swap(&slot->key, key, address | HELD) == key)
            return index;
    }
    return NOWHERE;
}

__noinline int table_insert(__u64 address) {
    int index = table_take(address, STATE);
    return index == NOWHERE ? table_take(address, HELD) : index;
}
