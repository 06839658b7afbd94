/* The control thread's side of one-sided domains: their charge for signal slots. */
#pragma once

#include "daemon/clients/site_record.h"

/* `kind` is one of the four requests for domains and windows. */
int domains_serve(struct client *client, enum control_kind kind,
		  const struct control_domain *request, struct fault *fault);
/* The proxy has closed the member's domains. */
void domains_refund(struct member_record *member);
void domains_keep(struct member_record *member, struct archive archive);
