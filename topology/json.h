/*
 * A topology as the status request "topology" shows it:
 *
 *	{"node": "n0", "file": "/etc/railyard/topology.conf" or null,
 *	 "rails": [{"address": "10.0.0.1:7477", "nic": "eth0", "transport": "tcp",
 *		    "bits_per_s": 0 if unknown}],
 *	 "nodes": [{"node": "n0", "address": "192.168.0.1:7477"}], of those with a [node] section
 *	 "links": [{"name": "a", "bits_per_s": 100000000, "discovered": false,
 *		    "ends": [{"node": "n0", "address": "10.0.1.1:7477"} or {"node": "n0", "gpu": 1},
 *...]}], "trees": [{"name": "t", "share": 2, "links": [0, 3], "root": END or null, "members":
 *[END]}]}
 *
 * The first three are the daemon's own. A tree's links are indexes into "links".
 */
#pragma once

#include <jansson.h>

#include "topology/cabling.h"

/* Sets "nodes", "links" and "trees". */
int cabling_to_json(const struct cabling *cabling, json_t *object);
/* One entry of "links", or NULL. */
json_t *cabling_link_to_json(const struct cabling *cabling, const struct cabling_link *link);
/* The reverse of cabling_to_json(), into an empty cabling, which stays empty on failure. */
int cabling_from_json(struct cabling *cabling, json_t *object, struct fault *fault);
