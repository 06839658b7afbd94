/* Asks a daemon for its status, by the protocol in docs/status.md. */
#pragma once

#include <jansson.h>

#include "base/fault.h"

#define STATUS_TIMEOUT_S 3

/* The caller releases `status`. A daemon that does not answer in time yields -ETIMEDOUT. */
int status_query(const char *dir, unsigned timeout_s, json_t **status, struct fault *fault);
