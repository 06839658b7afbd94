/* node.topology: the file that a config names, and this node's place in it. */
#pragma once

#include "daemon/config.h"

extern const struct cabling config_no_cabling;

/* Reads the file, once all other settings are known, and refuses one that is not for this host. */
int config_load_topology(struct config *config, struct fault *fault);
/* Sets `own_links_digest`, from the topology and the node's name. */
void config_find_own_links(struct config *config);
/* Takes over `cabling`, which malloc() gave, or none if it is NULL. Frees the one it had. */
void config_set_topology(struct config *config, struct cabling *cabling);

static inline void config_release_topology(struct config *config)
{
	config_set_topology(config, NULL);
}

/*
 * For a reload: `running` gets the topology of `loaded`, and leaves it the old one. Peers and
 * listeners depend on this node's own links, so nothing happens if those differ. Returns whether
 * the topology has changed.
 */
bool config_swap_topology(struct config *running, struct config *loaded);
/* Logs what is odd about this node's place in the file, but need not be a mistake. */
void config_warn_of_topology(const struct config *config);
