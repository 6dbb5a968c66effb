// The table of things in flight, keyed by kernel address: open addressing over one array.
//
// A slot keeps its address after its request has ended. The kernel reuses addresses at once, so
// the next request nearly always finds its slot, and its ring, at the first look.
#pragma once

#include "maps.h"

#define HELD 1  // in flight
#define LOOSE 2 // in flight, but its end may never be seen: taken over if nothing else is free
#define STATE (HELD | LOOSE)
#define NOWHERE TRACKED

// Both return a slot's index, or NOWHERE.
int table_search(__u64 address);
int table_insert(__u64 address);

static __always_inline __u32 home_of(__u64 address) {
    return address * 0x9e3779b97f4a7c15 >> (64 - config.table_bits);
}

// The slot that has this address, in whatever state.
static __always_inline struct tracked *find(__u64 address, __u32 *index) {
    *index = home_of(address);
    struct tracked *slot = element(&rt_tracked, *index);
    if (!slot || !slot->key)
        return NULL;
    if ((slot->key & ~STATE) == address)
        return slot;
    *index = table_search(address);
    return element(&rt_tracked, *index);
}

// The slot of something of this kind that is in flight.
static __always_inline struct tracked *find_live(__u64 address, __u8 kind, __u32 *index) {
    struct tracked *slot = find(address, index);
    return slot && slot->key & STATE && slot->kind == kind ? slot : NULL;
}

// A slot for this address, marked HELD. `was` is the state that the address was left in.
static __always_inline struct tracked *hold(__u64 address, __u32 *index, __u64 *was) {
    struct tracked *slot = find(address, index);
    if (slot) {
        *was = slot->key & STATE;
        __u64 key = address | *was;
        if (__sync_val_compare_and_swap(&slot->key, key, address | HELD) == key)
            return slot;
    }
    *was = 0;
    *index = table_insert(address);
    return element(&rt_tracked, *index);
}

// Call last: another CPU may take the slot at once.
static __always_inline void release(struct tracked *slot, __u64 address) {
    barrier();
#if defined(__TARGET_ARCH_x86)
    // Nobody else changes a held slot's key, and x86 keeps stores in order.
    if (slot->key == (address | HELD)) {
        slot->key = address;
        return;
    }
#endif
    __sync_val_compare_and_swap(&slot->key, address | (slot->key & STATE), address);
}

// The ring of a tracked request, unless the loader has retired it since.
static __always_inline struct ring *ring_of(const struct tracked *slot) {
    struct ring *ring = element(&rt_rings, slot->ring);
    return ring && ring->id == slot->ring_id ? ring : NULL;
}
