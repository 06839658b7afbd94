/* The wiring and the relays of one site on this node, for its record. Control thread. */
#pragma once

#include "daemon/clients/site_record.h"

/* Gives the site a crew, if the roster has a wiring. */
int crew_prepare(struct site_record *site, const struct roster *roster);
/* Saves its crew, or loads one if it had any. */
void crew_keep(struct site_record *site, struct archive archive);

/* These do nothing without a crew. */
void crew_describe(struct crew *crew, struct site_spec *spec);
void crew_admit(struct crew *crew);
void crew_free(struct crew *crew);
