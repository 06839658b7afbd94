#include "daemon/clients/join.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/clients/join_state.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"

struct join *join_new(struct client *client)
{
	struct join *join = calloc(1, sizeof(*join));

	if (!join)
		return NULL;
	join->client = client_ref(client);
	list_append(&client->joins, &join->node);
	client->join_count++;
	return join;
}

void join_free(struct join *join)
{
	allotment_refund(&join->charge);
	join->client->join_count--;
	list_remove(&join->node);
	client_unref(join->client);
	free(join);
}

static void record_failure(const struct client *client, const char *name, const struct fault *fault)
{
	struct journal_entry entry = tenancy_entry(&client->tenancy, "join_failed");

	text_copy(entry.communicator, sizeof(entry.communicator), name);
	entry.what = *fault;
	journal_record(client->daemon, &entry);
}

static void answer_refusal(struct client *client, uint32_t serial, const char *name,
			   const struct fault *fault)
{
	struct control_answer answer = { .serial = serial };

	fault_set(&answer.fault, fault->code, "%s", fault->text);
	client->daemon->ledger.joins_refused++;
	record_failure(client, name, &answer.fault);
	client_answer(client, &answer, NULL);
}

static void refuse(struct join *join, const struct fault *fault)
{
	answer_refusal(join->client, join->serial, join->applicant.application.name, fault);
	join_free(join);
}

void join_on_found(struct seeker *seeker, const struct node_card *gatherer,
		   const struct fault *fault)
{
	struct join *join = CONTAINER_OF(seeker, struct join, seeker);
	struct fault own;
	int r;

	if (fault) {
		refuse(join, fault);
		return;
	}
	r = membership_apply(&join->client->daemon->membership, &join->applicant, gatherer,
			     join->deadline_ns, clock_now_ns());
	join->applied = r == 0;
	if (r < 0) {
		system_fault(&own, r, "start the join");
		refuse(join, &own);
	}
}

/* The kinds of key are hashed, apart, so that no id can stand for another user's launch. */
static void derive_key(struct application *application, const struct control_join *request)
{
	uint32_t scope[2] = { application->by_id, application->by_id ? 0 : application->uid };
	uint64_t parent = request->parent.site & ~SITE_INDEX_MASK;
	crypto_generichash_state state;

	if (parent)
		scope[0] = scope[1] = UINT32_MAX;
	crypto_generichash_init(&state, NULL, 0, sizeof(application->key));
	crypto_generichash_update(&state, (const uint8_t *)scope, sizeof(scope));
	crypto_generichash_update(&state, (const uint8_t *)&parent, sizeof(parent));
	if (application->by_id || parent)
		crypto_generichash_update(&state, request->secret, sizeof(request->secret));
	else
		crypto_generichash_update(&state, (const uint8_t *)request->launch,
					  strnlen(request->launch, sizeof(request->launch)));
	crypto_generichash_final(&state, application->key, sizeof(application->key));
}

static int check_request(const struct client *client, const struct control_join *request,
			 struct fault *fault)
{
	if (!request->size || request->size > COMM_MAX_RANKS)
		return fault_set(fault, request->size ? FAULT_LIMIT : -EINVAL,
				 "a communicator has 1 to %u ranks, not %u", COMM_MAX_RANKS,
				 request->size);
	if (request->rank >= request->size)
		return fault_set(fault, -EINVAL, "rank %u is outside a communicator of size %u",
				 request->rank, request->size);
	for (size_t i = 0; i < MEETING_ADDRESSES; i++) {
		uint8_t version = request->place.addresses[i].version;

		if (version && version != 4 && version != 6)
			return fault_set(fault, -EINVAL,
					 "the id is damaged: its address is neither IPv4 nor IPv6");
	}
	if (client->join_count == MAX_CLIENT_JOINS)
		return fault_set(fault, FAULT_LIMIT,
				 "a client may have %u joins under way; wait for one to end",
				 MAX_CLIENT_JOINS);
	return 0;
}

/* Being a member of the parent is what entitles a client to join its shrink. */
static int place_shrink(const struct client *client, const struct control_join *request,
			struct meeting_place *place, struct fault *fault)
{
	struct control_object parent = { .site = request->parent.site,
					 .local = request->parent.local };
	const struct member_record *member = member_record_of_client(client, &parent, fault);

	if (!member)
		return fault->code;
	if (request->parent.gathering_site >= member->site->site_count)
		return fault_set(fault, -EINVAL, "the communicator has no site %u",
				 request->parent.gathering_site);
	*place = (struct meeting_place){
		.node = member->site->nodes[request->parent.gathering_site]
	};
	if (!peers_card(&client->daemon->peers, place->node))
		return fault_set(fault, FAULT_LINK,
				 "the node that was to gather the ranks is lost");
	return 0;
}

void join_start(struct client *client, uint32_t serial, const struct control_join *request)
{
	struct meeting_place place = request->place;
	struct application *application;
	struct join *join = NULL;
	struct fault fault;

	if (check_request(client, request, &fault) == 0 &&
	    (!request->parent.site || place_shrink(client, request, &place, &fault) == 0)) {
		join = join_new(client);
		if (!join)
			system_fault(&fault, -ENOMEM, "start the join");
	}
	if (join && allotment_take(&join->charge, &client->tenancy, QUOTA_DESCRIPTORS, NULL, 1,
				   AUDIENCE_OWN_TENANT, &fault) < 0) {
		join_free(join);
		join = NULL;
	}
	if (!join) {
		answer_refusal(client, serial, request->name, &fault);
		return;
	}
	join->serial = serial;
	join->started_ns = clock_now_ns();
	join->deadline_ns = clock_after(join->started_ns, request->timeout_ns);

	application = &join->applicant.application;
	*application = (struct application){
		.rank = request->rank,
		.size = request->size,
		.uid = client->uid,
		.tenant = tenancy_tenant_number(&client->tenancy),
		.pid = client->pid,
		/* A shrink is tried again under the same key, so it must leave no tombstone. */
		.by_id = !request->parent.site &&
			 !sodium_is_zero(request->secret, sizeof(request->secret)),
		.roll = request->parent.site ? request->parent.roll | 1 : 0,
	};
	text_copy(application->name, sizeof(application->name), request->name);
	derive_key(application, request);
	seeker_start(&join->seeker, &client->daemon->peers, &place, join->deadline_ns,
		     join_on_found);
}

static void give_up(struct join *join, const struct fault *why)
{
	join->withdrawn = true;
	if (join->applied) {
		membership_withdraw(&join->client->daemon->membership, &join->applicant, why);
	} else {
		seeker_cancel(&join->seeker);
		join_free(join);
	}
}

void join_withdraw(struct client *client, const struct control_withdrawal *request)
{
	uint32_t serial = request->object.handle;
	bool unless_prepared = request->object.local;

	list_for_each(join, &client->joins, struct join, node) {
		struct control_answer answer = { .serial = serial };
		struct fault cause;

		if (join->serial != serial || join->withdrawn)
			continue;
		/* Others may have been admitted, and would take this survivor for a dead one. */
		if (unless_prepared && join->applicant.communicator)
			return;
		fault_import(&cause, &request->cause);
		if (request->cause.code)
			fault_set(&answer.fault, cause.code, PASSED_ON_LEAD "%s", cause.text);
		else
			fault_set(&answer.fault, FAULT_ABORTED, "rank %u gave up joining",
				  join->applicant.application.rank);
		client_answer(client, &answer, NULL);
		give_up(join, &answer.fault);
		return;
	}
}

void joins_abandon(struct client *client)
{
	list_for_each_safe(join, &client->joins, struct join, node)
		if (!join->withdrawn)
			give_up(join, &(struct fault){ .code = FAULT_RANK_DEAD });
}

void joins_report_seeking(const struct client *client,
			  void (*visit)(void *context, const struct seeking_report *report),
			  void *context)
{
	list_for_each(join, &client->joins, struct join, node) {
		const struct application *application = &join->applicant.application;

		if (!join->applied)
			visit(context, &(struct seeking_report){
					       .name = application->name,
					       .rank = application->rank,
					       .size = application->size,
					       .address = seeker_address(&join->seeker),
					       .setback = seeker_setback(&join->seeker),
				       });
	}
}

void joins_visit(const struct client *client,
		 void (*visit)(void *context, const struct pending_join *join), void *context)
{
	list_for_each(join, &client->joins, struct join, node) {
		struct pending_join pending = {
			.application = &join->applicant.application,
			.started_ns = join->started_ns,
		};

		if (join->withdrawn)
			continue;
		if (join->applied) {
			pending.gatherer = join->applicant.gatherer.node;
		} else {
			pending.address = seeker_address(&join->seeker);
			pending.setback = seeker_setback(&join->seeker);
		}
		visit(context, &pending);
	}
}

bool joins_pending(const struct client *client)
{
	list_for_each(join, &client->joins, struct join, node)
		if (!join->withdrawn)
			return true;
	return false;
}

bool join_is_visible(const struct daemon *daemon, const struct join_report *report,
		     const struct viewer *viewer)
{
	if (viewer_may_see_owner(viewer, &(struct owner){ .uid = report->uid }))
		return true;
	list_for_each(join, &daemon->membership.applicants, struct join, applicant.node) {
		struct owner owner;

		if (memcmp(join->applicant.application.key, report->key, MEETING_KEY_BYTES) != 0)
			continue;
		owner = owner_of_client(join->client);
		if (viewer_may_see_owner(viewer, &owner))
			return true;
	}
	return false;
}

static void host_send(void *context, uint64_t node, const void *message, size_t bytes)
{
	struct daemon *daemon = context;

	peers_send(&daemon->peers, node, PEER_MEMBERSHIP, message, bytes);
}

static uint64_t host_random(UNUSED void *context)
{
	uint64_t value;

	randombytes_buf(&value, sizeof(value));
	return value;
}

static int host_prepare(void *context, const struct roster *roster, struct fault *fault)
{
	struct client **clients = calloc(roster->size, sizeof(struct client *));
	int r;

	if (!clients)
		return system_fault(fault, -ENOMEM, "follow the roster");
	for (uint32_t rank = 0; rank < roster->size; rank++)
		if (roster->applicants[rank])
			clients[rank] =
				CONTAINER_OF(roster->applicants[rank], struct join, applicant)
					->client;
	r = site_records_prepare(context, roster, clients, fault);
	free(clients);
	return r;
}

static void host_discard(void *context, uint64_t communicator)
{
	site_records_discard(context, communicator);
}

/* The absent ranks may be waiting too, on another node or under another key. */
static void refuse_for_timeout(struct join *join, struct fault fault)
{
	fault_append(&fault, " on node %s, which gathers them", join->applicant.gatherer.name);
	if (!join->applicant.application.by_id && !join->applicant.application.roll)
		fault_append(
			&fault,
			"; ranks must agree on that node, the uid, RAIL_JOB, "
			"RAIL_LAUNCH_ID and the launcher's job and attempt, such as MASTER_PORT");
	refuse(join, &fault);
}

static void host_finish(UNUSED void *context, struct applicant *applicant,
			const struct fault *fault)
{
	struct join *join = CONTAINER_OF(applicant, struct join, applicant);
	struct member_record *member = member_record_prepared(join->client, applicant->communicator,
							      applicant->application.rank);
	bool unwanted = join->withdrawn || join->client->deaf;
	struct fault own;

	if (member && (fault || unwanted))
		member_record_leave(member);
	if (unwanted) {
		join_free(join);
	} else if (fault && fault->code == FAULT_TIMEOUT && !fault_is_passed_on(fault)) {
		refuse_for_timeout(join, *fault);
	} else if (fault) {
		refuse(join, fault);
	} else if (member) {
		member_record_admit(member, join->serial);
		join_free(join);
	} else {
		fault_set(&own, -EPROTO, "rank %u was admitted to a communicator that had ended",
			  applicant->application.rank);
		refuse(join, &own);
	}
}

void joins_init(struct daemon *daemon)
{
	struct membership_host host = {
		.send = host_send,
		.random = host_random,
		.prepare = host_prepare,
		.discard = host_discard,
		.finish = host_finish,
		.context = daemon,
		.canvass = relays_canvass,
	};

	membership_init(&daemon->membership, &host, daemon->peers.card.node, daemon->config->slots);
}
