/* The relays' part of status. Control thread. */
#pragma once

#include <jansson.h>

#include "daemon/clients/site_record.h"
#include "daemon/tenants/owner.h"

/* What this node relays, and for whom. */
json_t *relays_describe(struct daemon *daemon, const struct viewer *viewer);
/* Which relays a site has. JSON's null if it has no wiring. */
json_t *relays_describe_wiring(const struct site_record *site, const struct wiring_report *state);
