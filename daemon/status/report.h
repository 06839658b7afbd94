/* The daemon's state as the JSON of docs/status.md. Control thread. */
#pragma once

#include <stdint.h>

#define STATUS_VERSION 1

struct daemon;

/* What the user `viewer` may see, on one line that the caller frees. NULL if there is no memory. */
char *status_report(struct daemon *daemon, uint32_t viewer);
