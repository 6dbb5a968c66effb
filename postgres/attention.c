#include "postgres.h"

#include "attention.h"
#include "settings.h"

// The scan that made a read is not always the next to run, so a few get a look after each.
#define LOOKS 4

int64 attention_mark = -1;

static int64 reads_seen;
static int looks_left;
static int holders;

void attention_pay(void) {
    if (blocks_read() != reads_seen)
        attention_ask();
    else if (looks_left > 0)
        looks_left--;
    else if (holders == 0 && !setting_debug_always)
        attention_mark = reads_seen;
}

void attention_ask(void) {
    reads_seen = blocks_read();
    looks_left = LOOKS;
    attention_mark = -1;
}

void attention_hold(bool hold) {
    holders += hold ? 1 : -1;
    attention_mark = -1;
}
