#pragma once

#include "policy_file.h"
#include "ring.h"

// Gives a ring the rule's cap on workers. With no rule, or no cap in it, the ring gets its own
// back.
void workers_cap(const struct ring *ring, const struct rule *rule);

// Puts back the cap of a ring that is about to close.
void workers_release(const struct ring *ring);

// Arranges for the caps to be put back at exit, and not by a fork.
void workers_watch(void);
