/* Finds the daemon that a client should use, and starts a per-user one when there is no other. */
#pragma once

#include <limits.h>

#include "base/fault.h"

/*
 * Returns a socket connected to the daemon's client.sock, and stores its directory in `found`.
 * `dir` is the caller's choice, or NULL. A per-user daemon may exit, idle, just after accepting
 * the connection; the caller then tries again.
 */
int locate_daemon(const char *dir, char found[PATH_MAX], struct fault *fault);
