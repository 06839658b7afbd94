/* Cluster key files. */
#pragma once

#include <jansson.h>

#include "ini/key_file.h"
#include "ipc/errand.h"

#define SYSTEM_KEY_FILE "/etc/railyard/key"
#define SERVICE_USER "railyard" /* and its group */

struct fingerprint {
	char text[2 * KEY_FINGERPRINT_BYTES + 1];
};

/* As the daemon works it out for the key that it holds. */
int key_fingerprint(const char *path, struct fingerprint *fingerprint);
/* The `key` of the facts. */
json_t *key_describe(const char *path);
