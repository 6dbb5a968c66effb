#pragma once

#include "ring.h"

// Caps the calling thread's workers. A cap of 0 puts back the one that was there before.
void workers_cap(const struct ring *ring, unsigned cap);

// Puts back the cap if it was set through this ring, which is about to close.
void workers_release(const struct ring *ring);

// Arranges for the cap to be put back at exit, and not to be inherited by a fork.
void workers_watch(void);
