#include "daemon/clients/domains.h"

#include <stdlib.h>

#include "daemon/daemon.h"
#include "daemon/io/system.h"

struct domain_charge {
	struct list node;
	uint32_t generation;
	uint64_t slots;
	struct allotment allotment;
};

static struct domain_charge *charge_new(struct member_record *member)
{
	struct domain_charge *charge = calloc(1, sizeof(*charge));

	if (charge)
		list_append(&member->domains, &charge->node);
	return charge;
}

static void charge_free(struct domain_charge *charge)
{
	allotment_refund(&charge->allotment);
	list_remove(&charge->node);
	free(charge);
}

void domains_refund(struct member_record *member)
{
	list_for_each_safe(charge, &member->domains, struct domain_charge, node)
		charge_free(charge);
}

static int command(const struct member_record *member, enum engine_command_kind kind,
		   const struct control_domain *request, const char *doing, struct fault *fault)
{
	int r = member_record_command(member,
				      &(struct engine_command){ .kind = kind,
								.handle = request->object.handle,
								.bytes = request->object.bytes,
								.domain = request->spec });

	return r < 0 ? system_fault(fault, r, doing) : 0;
}

/* Every rank of the communicator reads a refusal, and they may be other tenants'. */
static int take_slots(struct member_record *member, struct domain_charge *charge,
		      struct fault *fault)
{
	struct client *client = member->client;
	int r = allotment_take(&charge->allotment, &client->tenancy, QUOTA_SIGNALS,
			       &client->daemon->ledger.signals, charge->slots,
			       member->site->site_count > 1 ? AUDIENCE_ANYONE : AUDIENCE_OWN_TENANT,
			       fault);

	if (r < 0)
		tenancy_record_failure(&client->tenancy, client->daemon, "signals_refused", fault);
	return r;
}

static int open_domain(struct member_record *member, const struct control_domain *request,
		       struct fault *fault)
{
	struct domain_charge *charge;
	uint32_t count = 0;

	list_for_each(other, &member->domains, struct domain_charge, node)
		count++;
	if (count >= RAIL_MAX_DOMAINS)
		return fault_set(fault, FAULT_LIMIT,
				 "a rank may have %u one-sided domains on a communicator; destroy "
				 "one, or give one more contexts",
				 RAIL_MAX_DOMAINS);
	if (shape_check(&request->spec.shape, fault) < 0)
		return fault->code;
	charge = charge_new(member);
	if (!charge)
		return system_fault(fault, -ENOMEM, "create the domain");
	charge->generation = request->spec.generation;
	charge->slots = shape_slots(&request->spec.shape);
	if ((charge->slots && take_slots(member, charge, fault) < 0) ||
	    command(member, ENGINE_OPEN_DOMAIN, request, "create the domain", fault) < 0)
		charge_free(charge);
	return fault->code;
}

/* The proxy lets go first, so no slot is ever two jobs'. */
static int close_domain(struct member_record *member, const struct control_domain *request,
			struct fault *fault)
{
	if (command(member, ENGINE_CLOSE_DOMAIN, request, "destroy the domain", fault) < 0)
		return fault->code;
	list_for_each_safe(charge, &member->domains, struct domain_charge, node)
		if (charge->generation == request->spec.generation)
			charge_free(charge);
	return 0;
}

int domains_serve(struct client *client, enum control_kind kind,
		  const struct control_domain *request, struct fault *fault)
{
	struct member_record *member = member_record_of_client(client, &request->object, fault);

	if (!member)
		return fault->code;
	switch (kind) {
	case CONTROL_OPEN_DOMAIN:
		return open_domain(member, request, fault);
	case CONTROL_CLOSE_DOMAIN:
		return close_domain(member, request, fault);
	case CONTROL_OPEN_WINDOW:
		return command(member, ENGINE_OPEN_WINDOW, request, "create the window", fault);
	default:
		return command(member, ENGINE_CLOSE_WINDOW, request, "destroy the window", fault);
	}
}

static void keep_charge(struct domain_charge *charge, struct archive archive)
{
	archive_number(archive, "generation", &charge->generation);
	archive_number(archive, "slots", &charge->slots);
}

static void load_charge(struct member_record *member, struct archive archive)
{
	struct domain_charge *charge = charge_new(member);
	struct client *client = member->client;

	if (!charge) {
		archive_check(archive, -ENOMEM, "keep a one-sided domain");
		return;
	}
	keep_charge(charge, archive);
	if (charge->slots)
		allotment_restore(&charge->allotment, &client->tenancy, QUOTA_SIGNALS,
				  &client->daemon->ledger.signals, charge->slots, archive);
}

void domains_keep(struct member_record *member, struct archive archive)
{
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "domains")
			load_charge(member, item);
		return;
	}
	list_for_each(charge, &member->domains, struct domain_charge, node)
		keep_charge(charge, archive_append(archive, "domains"));
}
