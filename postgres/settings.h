// The extension's settings, which ringtune.c defines.

#pragma once

#define MAX_DEPTH_LIMIT 1024

extern bool setting_enabled;
extern int setting_max_depth;
extern char *setting_agent_socket;
// For tests: look ahead of every scan, whether it waits or not.
extern bool setting_debug_always;
