#pragma once

#include "policy_file.h"
#include "ring.h"

// Finds out what the program itself guarantees. It may allocate.
void safety_start(void);

// Takes note of the requests that wait in a known ring, whether or not it is steered now.
void safety_observe(const struct ring *ring);

// Whether a worker will find the file of a read, and no request can keep it from getting there.
bool safety_trusts_workers(const struct rule *rule);

// Whether a read of the calling thread that is handed over now is sure to be made.
bool safety_allows_hand_over(const struct rule *rule);
