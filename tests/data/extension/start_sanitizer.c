// Starts a preloaded AddressSanitizer before any other library does. Some of those that Debian's
// server links would start it from inside gettext, which then hangs. Link it with -z initfirst.

#include <stdlib.h>

__attribute__((constructor)) static void allocate(void) {
    void *volatile memory = malloc(1);
    free(memory);
}
