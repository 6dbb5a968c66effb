#pragma once

#include "policy_file.h"
#include "ring.h"

// Whether the ring was set up in a way that this library understands.
bool ring_is_known(const struct ring *ring);

// Sets or clears IOSQE_ASYNC on the buffered file reads that wait in a known ring.
void flags_rewrite(struct ring *ring, const struct rule *rule);
