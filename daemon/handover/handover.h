/*
 * Passes the daemon's clients and work to its successor: by exec on request, or through systemd's
 * store when it is stopped. Control thread; see docs/upgrades.md.
 */
#pragma once

#include "proxy/archive.h"

struct config;
struct daemon;
struct status_request;

/* ---- The successor ---- */

/* Whether the program was started only to say if it would take over. Then `result` is its answer.
 */
bool handover_is_only_asked(int *result, struct fault *fault);

/* Whether a successor has brought this program back. Its config is then in the parcel. */
bool handover_is_coming_back(void);

/* Opens what a predecessor left, if anything. handover_stop() follows even a failure. */
int handover_start(struct daemon *daemon, struct fault *fault);
/* Before the directory is opened. */
int handover_load_settings(struct daemon *daemon, struct fault *fault);
/* That state, which does not exist for a daemon that starts afresh. */
struct archive handover_state(const struct daemon *daemon);
/* These two load it, before the peers start and after the proxies have. */
int handover_load_early(struct daemon *daemon, struct fault *fault);
int handover_load_late(struct daemon *daemon, struct fault *fault);
/* The daemon has started, and takes up the work. */
void handover_accept(struct daemon *daemon);
/* It could not start. If there was a predecessor, brings it back in this process, or else exits. */
void handover_decline(struct daemon *daemon, const struct fault *fault);
/* The same, after a failure so early that there is no daemon. Otherwise it returns. */
void handover_retreat(const struct config *config, const struct fault *fault);
void handover_stop(struct daemon *daemon);

/* ---- The predecessor ---- */

/* `program` is the rest of the request's line: a path, or empty for the one that was started. */
void handover_serve_upgrade(struct daemon *daemon, struct status_request *request,
			    const char *program);
/* Between two turns of the loop. Does not return if an upgrade is due and succeeds. */
void handover_settle(struct daemon *daemon);
/* The daemon is stopping with jobs attached. Ends the process if systemd takes their state. */
int handover_to_store(struct daemon *daemon, struct fault *fault);
