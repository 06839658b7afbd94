/* The daemons of one launch: private ones under a temporary directory, or one that was running. */
#pragma once

#include <limits.h>
#include <stdio.h>

#include "base/address.h"
#include "tools/run/placement.h"

struct cluster {
	const struct launch *launch;
	const char *dir;		 /* the temporary directory, or the running daemon's */
	pid_t daemons[LAUNCH_MAX_NODES]; /* zero unless started and not yet reaped */
	off_t log_shown[LAUNCH_MAX_NODES];
};

/* Starts the private daemons without waiting for them. `cpus` is NULL to leave them unbound. */
int cluster_start(struct cluster *cluster, const struct cpu_list *cpus, struct fault *fault);
bool cluster_is_ready(const struct cluster *cluster);
/* Where ranks meet, as ADDR:PORT; empty if the daemon listens nowhere. */
int cluster_root(const struct cluster *cluster, char root[ADDRESS_TEXT_BYTES], struct fault *fault);
void cluster_node_dir(const struct cluster *cluster, uint32_t node, char dir[PATH_MAX]);
/* Prints what the daemons have logged since the last call. */
void cluster_show_logs(struct cluster *cluster);
