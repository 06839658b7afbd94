/* One entry of a report's `communicators`. Control thread. */
#pragma once

#include <jansson.h>

struct domain_report;
struct site_record;
struct site_report;

/* The domain with the longest slow wait, or NULL. */
const struct domain_report *site_slowest_domain(const struct site_report *state);
json_t *describe_site(const struct site_record *site, const struct site_report *state);
