#include "daemon/clients/site_record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "daemon/clients/allocation.h"
#include "daemon/clients/domains.h"
#include "daemon/clients/pins.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/peers/company.h"
#include "daemon/peers/route.h"
#include "daemon/relays/crew.h"
#include "ipc/segment.h"

/* A roster, in the forms that segments and the engine take. */
struct blueprint {
	const struct roster *roster;
	struct client *const *clients; /* by rank */
	struct topology *topology;
	struct site_node *nodes; /* by site */
};

void site_records_init(struct daemon *daemon)
{
	list_init(&daemon->sites.all);
}

void site_records_fini(struct daemon *daemon)
{
	list_for_each_safe(site, &daemon->sites.all, struct site_record, node)
		site_record_free(site);
	map_clear(&daemon->sites.by_key);
}

void site_record_free(struct site_record *site)
{
	struct daemon *daemon = site->daemon;

	exposures_released(&site->exposures);
	crew_free(site->crew);
	if (site->segment)
		pins_unmap(&site->pins, site->segment, site->segment_bytes);
	descriptor_close(&site->segment_fd);
	allotment_refund(&site->charge);
	for (uint32_t local = 0; local < site->member_count; local++) {
		list_remove(&site->members[local].node);
		domains_refund(&site->members[local]);
		client_unref(site->members[local].client);
	}
	daemon->proxies.slots[site->thread].sites--;
	daemon->sites.spanning -= site->site_count > 1;
	if (map_get(&daemon->sites.by_key, site->key) == site)
		map_remove(&daemon->sites.by_key, site->key);
	list_remove(&site->node);
	free(site->nodes);
	free(site->routes);
	free(site->site_of);
	free(site);
}

struct site_record *site_record_new(struct daemon *daemon, uint32_t thread, uint32_t size,
				    uint32_t site_count, uint32_t member_count)
{
	struct site_record *site = malloc(sizeof(*site) + member_count * sizeof(*site->members));

	if (!site)
		return NULL;
	*site = (struct site_record){
		.daemon = daemon,
		.size = size,
		.site_count = site_count,
		.thread = thread,
		.segment_fd = -1,
		.nodes = calloc(site_count, sizeof(*site->nodes)),
		.routes = calloc(site_count, sizeof(*site->routes)),
		.site_of = calloc(size, sizeof(*site->site_of)),
	};
	list_init(&site->exposures);
	list_init(&site->pins);
	list_append(&daemon->sites.all, &site->node);
	daemon->proxies.slots[thread].sites++;
	daemon->sites.spanning += site_count > 1;
	if (site->nodes && site->routes && site->site_of)
		return site;
	site_record_free(site);
	return NULL;
}

struct member_record *site_record_seat(struct site_record *site, struct client *client,
				       uint32_t rank)
{
	struct member_record *member = &site->members[site->member_count++];

	*member =
		(struct member_record){ .site = site, .client = client_ref(client), .rank = rank };
	list_init(&member->domains);
	list_append(&client->members, &member->node);
	return member;
}

static struct site_record *record_new(struct daemon *daemon, const struct blueprint *blueprint,
				      uint32_t index)
{
	const struct topology *topology = blueprint->topology;
	const struct roster *roster = blueprint->roster;
	uint32_t count = topology_site_size(topology, index);
	/* A site shares its thread with the links that it uses. */
	uint32_t thread = topology->sites > 1 ? daemon->rails.all[roster->rail].thread
					      : proxies_least_loaded(&daemon->proxies);
	struct site_record *site =
		site_record_new(daemon, thread, roster->size, topology->sites, count);

	if (!site)
		return NULL;
	site->key = roster->communicator + index;
	site->rail = roster->rail;
	site->tuning = roster->tuning;
	text_copy(site->name, sizeof(site->name), roster->name);
	memcpy(site->site_of, topology->site_of, site->size * sizeof(*site->site_of));
	for (uint32_t i = 0; i < topology->sites; i++) {
		site->routes[i] = blueprint->nodes[i];
		site->nodes[i] = blueprint->nodes[i].node;
	}
	for (uint32_t local = 0; local < count; local++) {
		uint32_t rank = topology_rank(topology, index, local);

		site_record_seat(site, blueprint->clients[rank], rank);
	}
	return site;
}

static int create_segment(struct site_record *site, const struct blueprint *blueprint)
{
	const struct tuning *tuning = &blueprint->roster->tuning;
	uint32_t index = (uint32_t)(site->key & SITE_INDEX_MASK);
	int r;

	site->segment_bytes = segment_bytes(blueprint->topology, index, tuning);
	site->segment_fd = sealed_memfd_create("rail-segment", site->segment_bytes);
	if (site->segment_fd < 0)
		return site->segment_fd;
	r = descriptor_afford(site->segment_fd);
	if (r == 0)
		r = shared_map(site->segment_fd, site->segment_bytes, &site->segment);
	if (r < 0)
		return r;
	segment_format(site->segment, blueprint->topology, index, tuning, site->name);
	return 0;
}

static struct share_terms terms_of(const struct site_record *site)
{
	const struct client *first = site->members[0].client;

	return tenancy_terms(&first->tenancy, first->weight);
}

/* A site's job never changes, and the proxy reads the rate cap from the meter. */
static bool terms_equal(const struct share_terms *one, const struct share_terms *other)
{
	return one->tenant == other->tenant && one->tenant_weight == other->tenant_weight &&
	       one->job_weight == other->job_weight && one->meter == other->meter;
}

void site_records_renew_terms(struct daemon *daemon)
{
	list_for_each(site, &daemon->sites.all, struct site_record, node) {
		struct share_terms terms = terms_of(site);
		struct engine_command command = { .kind = ENGINE_SET_TERMS, .terms = &terms };

		if (!terms_equal(&terms, &site->terms) &&
		    member_record_command(site->members, &command) == 0)
			site->terms = terms;
	}
}

int site_record_start(struct site_record *site)
{
	struct site_member members[SITE_MAX_RANKS];
	struct site_spec spec = {
		.key = site->key,
		.name = site->name,
		.ranks = site->size,
		.site_of = site->site_of,
		.nodes = site->routes,
		.members = members,
		.tuning = site->tuning,
		.rail = site->rail,
		.segment = site->segment,
		.terms = terms_of(site),
	};
	struct map *by_key = &site->daemon->sites.by_key;
	int r = map_get(by_key, site->key) ? -EEXIST : map_put(by_key, site->key, site);

	if (r < 0)
		return r;
	site->terms = spec.terms;
	crew_describe(site->crew, &spec);
	for (uint32_t local = 0; local < site->member_count; local++) {
		const struct client *client = site->members[local].client;

		members[local] = (struct site_member){ client->id, client->page, client->pid };
	}
	return proxies_command(&site->daemon->proxies, site->thread,
			       &(struct engine_command){
				       .kind = ENGINE_ADD_SITE,
				       .site = site->key,
				       .spec = &spec,
			       });
}

void site_record_watch(const struct site_record *site)
{
	struct company company = { site->nodes, site->site_count,
				   (uint32_t)(site->key & SITE_INDEX_MASK) };

	company_watch(&site->daemon->peers, company, site->watch);
}

static int acquire(struct site_record *site, const struct blueprint *blueprint, struct fault *fault)
{
	struct daemon *daemon = site->daemon;
	int r = allotment_take(&site->charge, &site->members[0].client->tenancy,
			       QUOTA_COMMUNICATORS, &daemon->ledger.communicators, 1,
			       site->site_count > 1 ? AUDIENCE_ANYONE : AUDIENCE_OWN_TENANT, fault);

	if (r < 0)
		return r;
	r = create_segment(site, blueprint);
	if (r == 0)
		r = crew_prepare(site, blueprint->roster);
	if (r == 0)
		r = site_record_start(site);
	return r < 0 ? system_fault(fault, r, "create the communicator") : 0;
}

/* Whatever a roster says, only this node's ranks of one uid and tenant share a segment. */
static bool may_share_segment(const struct blueprint *blueprint, uint32_t index)
{
	const struct topology *topology = blueprint->topology;
	struct applicant *const *applicants = blueprint->roster->applicants;
	const struct applicant *first = applicants[topology_rank(topology, index, 0)];

	for (uint32_t local = 0; local < topology_site_size(topology, index); local++) {
		const struct applicant *other = applicants[topology_rank(topology, index, local)];

		if (!first || !other || other->application.uid != first->application.uid ||
		    other->application.tenant != first->application.tenant)
			return false;
	}
	return true;
}

static int add_site(struct daemon *daemon, const struct blueprint *blueprint, uint32_t index,
		    struct fault *fault)
{
	struct site_record *site;
	int r;

	if (!may_share_segment(blueprint, index))
		return system_fault(fault, -EPROTO, "follow the roster");
	site = record_new(daemon, blueprint, index);
	if (!site)
		return system_fault(fault, -ENOMEM, "create the communicator");
	r = acquire(site, blueprint, fault);
	if (r < 0)
		site_record_free(site);
	else if (site->site_count > FEW_SITES)
		site_record_watch(site);
	return r;
}

static int draw_blueprint(struct blueprint *blueprint)
{
	const struct roster *roster = blueprint->roster;
	uint32_t *site_of = calloc(roster->size, sizeof(*site_of));
	int r;

	if (!site_of)
		return -ENOMEM;
	for (uint32_t rank = 0; rank < roster->size; rank++)
		site_of[rank] = roster->seats[rank].site;
	r = topology_new(roster->size, site_of, &blueprint->topology);
	free(site_of);
	if (r < 0)
		return r;
	blueprint->nodes = calloc(blueprint->topology->sites, sizeof(*blueprint->nodes));
	if (!blueprint->nodes)
		return -ENOMEM;
	for (uint32_t site = 0; site < blueprint->topology->sites; site++) {
		uint32_t rank = topology_rank(blueprint->topology, site, 0);
		const struct node_card *card = &roster->nodes[roster->seats[rank].node];

		blueprint->nodes[site].node = card->node;
		text_copy(blueprint->nodes[site].name, NAME_BYTES, card->name);
	}
	return 0;
}

int site_route_find(const struct daemon *daemon, struct site_node *node, uint32_t rail,
		    struct fault *fault)
{
	const struct node_card *own = &daemon->peers.card,
			       *other = peers_card(&daemon->peers, node->node);

	node->rails = route_rails(own, other, rail);
	node->is_all_rdma = true;
	for_each_bit(each, node->rails) {
		struct fault why;
		int transport = route_transport(own, other, (uint32_t)each, &why);

		if (transport < 0) {
			*fault = why;
			return transport;
		}
		node->needs_pins |= transport != TRANSPORT_TCP;
		node->is_all_rdma &= transport != TRANSPORT_TCP;
	}
	return 0;
}

int site_records_prepare(struct daemon *daemon, const struct roster *roster,
			 struct client *const *clients, struct fault *fault)
{
	struct blueprint blueprint = { .roster = roster, .clients = clients };
	int r = draw_blueprint(&blueprint);

	if (r == 0)
		r = company_meet(&daemon->peers, roster->nodes, roster->node_count,
				 blueprint.topology->sites, roster->gatherer);
	if (r < 0)
		system_fault(fault, r, "follow the roster");
	for (uint32_t site = 0; r == 0 && site < blueprint.topology->sites; site++)
		r = site_route_find(daemon, &blueprint.nodes[site], roster->rail, fault);
	for (uint32_t site = 0; r == 0 && site < blueprint.topology->sites; site++)
		if (blueprint.nodes[site].node == daemon->peers.card.node)
			r = add_site(daemon, &blueprint, site, fault);
	if (r < 0)
		site_records_discard(daemon, roster->communicator);
	topology_free(blueprint.topology);
	free(blueprint.nodes);
	return r;
}

static void member_set_state(struct member_record *member, enum member_state state)
{
	member->state = state;
	if (state == MEMBER_GONE)
		list_remove(&member->node);
}

static bool awaits_verdict(const struct site_record *site)
{
	for (uint32_t local = 0; local < site->member_count; local++)
		if (site->members[local].state == MEMBER_PREPARED)
			return true;
	return false;
}

void site_records_discard(struct daemon *daemon, uint64_t communicator)
{
	list_for_each(site, &daemon->sites.all, struct site_record, node) {
		/* One that awaits none has been discarded, or has lost every member. */
		if ((site->key & ~SITE_INDEX_MASK) != communicator || !awaits_verdict(site))
			continue;
		for (uint32_t local = 0; local < site->member_count; local++)
			member_set_state(&site->members[local], MEMBER_GONE);
		member_record_command(site->members,
				      &(struct engine_command){ .kind = ENGINE_DISCARD_SITE });
	}
}

static uint32_t local_index(const struct member_record *member)
{
	return (uint32_t)(member - member->site->members);
}

int member_record_command(const struct member_record *member, struct engine_command *command)
{
	const struct site_record *site = member->site;

	command->site = site->key;
	command->local = local_index(member);
	return proxies_command(&site->daemon->proxies, site->thread, command);
}

struct member_record *member_record_prepared(const struct client *client, uint64_t communicator,
					     uint32_t rank)
{
	list_for_each(member, &client->members, struct member_record, node)
		if ((member->site->key & ~SITE_INDEX_MASK) == communicator && member->rank == rank)
			return member;
	return NULL;
}

static void record_creation(const struct site_record *site)
{
	struct journal_entry entry =
		tenancy_entry(&site->members[0].client->tenancy, "communicator_created");

	entry.communicator_id = site->key & ~SITE_INDEX_MASK;
	text_copy(entry.communicator, sizeof(entry.communicator), site->name);
	fault_set(&entry.what, 0,
		  "communicator %s was created, with %u of its %u ranks at this site", site->name,
		  site->member_count, site->size);
	journal_record(site->daemon, &entry);
}

void member_record_admit(struct member_record *member, uint32_t serial)
{
	const struct site_record *site = member->site;
	struct control_answer answer = {
		.serial = serial,
		.object = { .site = site->key,
			    .bytes = site->segment_bytes,
			    .local = local_index(member) },
	};

	trace_member_admitted(member);
	client_answer(member->client, &answer, &(struct control_fds){ 1, { site->segment_fd } });
	member_set_state(member, MEMBER_ADMITTED);
	crew_admit(site->crew);
	if (member == site->members)
		record_creation(site);
}

void member_record_leave(struct member_record *member)
{
	member_set_state(member, MEMBER_GONE);
	member_record_command(member, &(struct engine_command){ .kind = ENGINE_MEMBER_GONE });
	domains_refund(member);
}

static bool is_admitted_as(const struct client *client, const struct member_record *member)
{
	return member->client == client && member->state == MEMBER_ADMITTED;
}

static struct member_record *member_named(const struct client *client,
					  const struct control_object *object)
{
	struct site_record *site = map_get(&client->daemon->sites.by_key, object->site);

	return site && object->local < site->member_count ? &site->members[object->local] : NULL;
}

static struct member_record *refuse_outsider(const struct control_object *object,
					     struct fault *fault)
{
	fault_set(fault, -EPERM, "this client has no right to member %u of site %016" PRIx64,
		  object->local, object->site);
	return NULL;
}

struct member_record *member_record_of_client(const struct client *client,
					      const struct control_object *object,
					      struct fault *fault)
{
	struct member_record *member = member_named(client, object);

	return member && is_admitted_as(client, member) ? member : refuse_outsider(object, fault);
}

struct member_record *member_record_beside_client(const struct client *client,
						  const struct control_object *object,
						  struct fault *fault)
{
	struct member_record *member = member_named(client, object);

	for (uint32_t local = 0; member && local < member->site->member_count; local++) {
		if (!is_admitted_as(client, &member->site->members[local]))
			continue;
		if (member->state != MEMBER_GONE)
			return member;
		fault_set(fault, -ESRCH, "rank %u has gone", member->rank);
		return NULL;
	}
	return refuse_outsider(object, fault);
}
