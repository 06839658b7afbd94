/* The ranks' requests to their daemons, made by calls in place of the control socket. */
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#include "daemon/clients/allocation_state.h"
#include "daemon/clients/domains.h"
#include "daemon/clients/join.h"
#include "daemon/clients/pins.h"
#include "tests/sim/chaos/daemons.h"

#define FIRST_PID 1000

/* A join's serial is the index. */
static struct sim_attachment attachments[SIM_MAX_COMMS * SIM_MAX_RANKS];

struct sim_attachment *attachment_of(const struct sim_rank *rank)
{
	const struct sim_comm *comm = rank->comm;

	return &attachments[(comm - comm->sim->comms) * SIM_MAX_RANKS + (rank - comm->ranks)];
}

void client_take_answer(const struct client *client, const struct control_answer *answer)
{
	struct sim_attachment *attachment = &attachments[answer->serial];

	sim_check(daemons.sim, attachment->client == client && !attachment->is_answered,
		  "a join is answered twice, or to another client");
	attachment->is_answered = true;
	attachment->answer = *answer;
}

void client_join(struct sim_rank *rank, uint32_t uid, const struct control_join *request)
{
	struct sim_attachment *attachment = attachment_of(rank);
	uint32_t serial = (uint32_t)(attachment - attachments);
	struct daemon *daemon = &daemons.all[rank->node].daemon;
	struct client *client = client_new(daemon);
	struct fault fault;

	assert_non_null(client);
	attachment->client = client_ref(client);
	client->id = (uintptr_t)rank->client;
	client->page = &rank->client->page;
	client->uid = uid;
	client->pid = FIRST_PID + serial;
	client->weight = DEFAULT_WEIGHT;
	text_copy(client->job, sizeof(client->job), rank->comm->name);
	snprintf(client->holder, sizeof(client->holder), "job %s", client->job);
	assert_int_equal(tenancy_open(&client->tenancy, daemon, (int)uid, client->job,
				      client->holder, &fault),
			 0);
	assert_int_equal(allotment_take(&client->charge, &client->tenancy, QUOTA_CLIENTS,
					&daemon->ledger.clients, 1, AUDIENCE_OWN_TENANT, &fault),
			 0);
	assert_int_equal(map_put(&daemon->clients.by_id, client->id, client), 0);
	list_append(&daemon->clients.attached, &client->node);
	join_start(client, serial, request);
}

void client_open(struct sim_rank *rank)
{
	struct sim_attachment *attachment = attachment_of(rank);
	const struct control_object *joined = &attachment->answer.object;
	uint32_t index = joined->site & SITE_INDEX_MASK;
	struct sim_comm *comm = rank->comm;
	const struct site_record *site;
	struct topology *topology;
	struct fault fault = { 0 };

	attachment->member = member_record_of_client(attachment->client, joined, &fault);
	sim_check(comm->sim, attachment->member, "%s", fault.text);
	site = attachment->member->site;
	sim_check(comm->sim, attachment->member->rank == rank - comm->ranks,
		  "a rank is admitted as another");
	sim_check(comm->sim,
		  !comm->sites ||
			  (comm->id == site->key - index &&
			   !memcmp(comm->site_of, site->site_of, comm->size * sizeof(uint32_t))),
		  "the ranks of %s are admitted to different communicators", comm->name);
	comm->id = site->key - index;
	comm->sites = site->site_count;
	comm->tuning = site->tuning;
	comm->segments[index].memory = site->segment;
	memcpy(comm->site_of, site->site_of, comm->size * sizeof(uint32_t));
	assert_int_equal(topology_new(comm->size, comm->site_of, &topology), 0);
	sim_rank_open(rank, topology, index, joined->local, comm->name);
	topology_free(topology);
	rank->stopped = false;
}

static void expose(struct sim_buffer *buffer)
{
	const struct sim_attachment *attachment = attachment_of(buffer->owner);
	struct client *client = attachment->client;
	struct allocation *allocation = allocation_new(client);
	struct fault fault;

	assert_non_null(allocation);
	allocation->handle = buffer->handle;
	allocation->memory = buffer->words;
	allocation->bytes = buffer->bytes;
	assert_int_equal(allotment_take(&allocation->charge, &client->tenancy, QUOTA_MEMORY,
					&client->daemon->ledger.memory, buffer->bytes,
					AUDIENCE_OWN_TENANT, &fault),
			 0);
	assert_int_equal(allocation_enrol(allocation), 0);
	assert_int_equal(allocation_expose_to(allocation, attachment->member), 0);
}

void client_free_buffer(const struct sim_buffer *buffer)
{
	struct fault fault;

	if (buffer->owner->comm->is_joined && buffer->handle && !buffer->is_device)
		assert_int_equal(
			allocation_unregister(attachment_of(buffer->owner)->client,
					      &(struct control_object){ .handle = buffer->handle },
					      &fault),
			0);
}

static int command_domain(const struct sim_rank *rank, const struct engine_command *command)
{
	struct control_domain request = {
		.object = { command->site, command->bytes, command->local, command->handle },
		.spec = command->domain,
	};
	enum control_kind kind = command->kind == ENGINE_OPEN_DOMAIN   ? CONTROL_OPEN_DOMAIN
				 : command->kind == ENGINE_OPEN_WINDOW ? CONTROL_OPEN_WINDOW
								       : CONTROL_CLOSE_DOMAIN;
	struct fault fault = { 0 };

	return domains_serve(attachment_of(rank)->client, kind, &request, &fault);
}

static void exit_rank(struct sim_rank *rank, bool cleanly)
{
	const struct sim_attachment *attachment = attachment_of(rank);
	struct client *client = attachment->client;

	if (cleanly && attachment->member)
		member_record_leave(attachment->member);
	/* An eviction is the one way to have a client dropped that needs no descriptor. */
	if (client)
		client->daemon->clients.lobby.evicted(&client->guest);
}

const struct sim_control clients_control = { events_take, expose, command_domain, exit_rank };

#define for_each_exposure(exposure, self)                                        \
	list_for_each(site, &(self)->daemon.sites.all, struct site_record, node) \
		list_for_each(exposure, &site->exposures, struct exposure, site_node)

void clients_drop_pins(struct sim_daemon *self)
{
	for_each_exposure(exposure, self)
		pins_unmap(&exposure->allocation->pins, NULL, 0);
}

void clients_expose_again(struct sim_daemon *self)
{
	for_each_exposure(exposure, self) {
		struct engine_command command = { .kind = ENGINE_EXPOSE,
						  .handle = exposure->allocation->handle,
						  .memory = exposure->allocation->memory,
						  .bytes = exposure->allocation->bytes,
						  .token = exposure };

		assert_int_equal(member_record_command(exposure->member, &command), 0);
	}
}

void clients_withdraw_again(struct sim_daemon *self)
{
	for_each_exposure(exposure, self)
		if (exposure->allocation->is_given_up)
			allocation_withdraw(exposure->allocation);
}

void clients_forget(struct sim_daemon *self)
{
	list_for_each_safe(client, &self->daemon.clients.departed, struct client, in_departed) {
		sim_check(daemons.sim, client->references == 1, "node n%u still refers to a client",
			  self->index);
		attachments[client->pid - FIRST_PID] = (struct sim_attachment){ 0 };
		client->page = NULL;
		client_unref(client);
	}
}
