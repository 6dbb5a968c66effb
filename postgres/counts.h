// Adds up what the scans counted, for `ringtune_counts()` and EXPLAIN ANALYZE.

#pragma once

#include "watch.h"

// Finds the shared memory through which a parallel worker posts.
void counts_open_mail(void);
// A scan has ended. In a parallel worker, this posts its counts to the leader. It raises no error.
void counts_hand_in(const Watch *watch);
// Takes what this process's parallel workers have posted.
void counts_collect(Statement *statement);
void counts_join_explain(void);
