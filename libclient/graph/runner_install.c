/* Checks a rank's program, writes it where the daemon can read it, and takes it away again. */
#include <inttypes.h>
#include <stdlib.h>

#include "ipc/program.h"
#include "libclient/graph/runner_state.h"

_Static_assert(RUNNER_MAX_COMMS <= PROGRAM_MAX_LANES, "a lane for each");

#define refuse(node, format, ...) \
	error_set(RAIL_ERR_ARGUMENT, "the graph's node at place %u " format, node, ##__VA_ARGS__)

static int check_comms(const struct rail_client *client, const struct runner_program *program)
{
	for (uint32_t i = 0; i < program->comm_count; i++) {
		const struct rail_comm *comm = program->comms[i];
		int r = comm_check(comm);

		if (r < 0)
			return r;
		if (comm->client != client)
			return error_set(RAIL_ERR_ARGUMENT,
					 "a graph's communicators must belong to one client");
		if (comm->member.posted || comm->member.mailbox.high_water ||
		    comm->member.area->lane.bytes)
			return error_set(RAIL_ERR_ARGUMENT,
					 "communicator %s has been used, and a graph needs its own",
					 comm->member.site.name);
	}
	return 0;
}

static int check_shape(const struct runner_program *program)
{
	uint64_t edges = 0;

	for (uint32_t i = 0; i < MIN(program->node_count, RUNNER_MAX_NODES); i++) {
		const struct runner_node *node = &program->nodes[i];

		if (node->comm != RUNNER_COMPUTE && (uint32_t)node->comm >= program->comm_count)
			return refuse(i, "has no communicator");
		for (uint32_t at = 0; at < node->after_count; at++)
			if (node->after[at] >= i)
				return refuse(i, "waits for place %u, which is not earlier",
					      node->after[at]);
		edges += node->after_count;
	}
	if (program->node_count > RUNNER_MAX_NODES || edges > RUNNER_MAX_EDGES ||
	    program->comm_count > RUNNER_MAX_COMMS)
		return error_set(RAIL_ERR_LIMIT,
				 "a rank's graph may have %u nodes, %u dependencies and %d "
				 "communicators; split it",
				 RUNNER_MAX_NODES, RUNNER_MAX_EDGES, RUNNER_MAX_COMMS);
	return 0;
}

/* 1 if the buffer lies in an allocation, 0 if not. */
static int share(struct runner *runner, struct rail_comm *comm, const void *buffer, uint64_t bytes,
		 struct buffer_ref *ref)
{
	struct allocation *allocation = NULL;
	int r = bytes ? memory_use(runner->client, buffer, bytes, &allocation) : 1;

	*ref = (struct buffer_ref){ 0 };
	if (!allocation)
		return r;
	runner->allocations[runner->allocation_count++] = allocation;
	*ref = allocation_ref(allocation, buffer);
	comm_lock(comm);
	r = mappings_expose(comm, allocation);
	comm_unlock(comm);
	return r < 0 ? r : 1;
}

static int describe_step(struct runner *runner, uint32_t index, const struct runner_node *node,
			 struct program_node *step)
{
	struct rail_comm *comm = runner->lanes[node->comm].comm;
	enum operation_kind kind = node->descriptor.signature.kind;
	struct descriptor *descriptor = &step->descriptor;
	struct fault fault;
	int r;

	*descriptor = node->descriptor;
	r = share(runner, comm, node->input, node->input_bytes, &descriptor->input);
	if (r > 0)
		r = share(runner, comm, node->output, node->output_bytes, &descriptor->output);
	if (r <= 0)
		return r < 0 ? r : refuse(index, "has a buffer that is not from rail_mem_alloc()");
	if (lane_check_descriptor(descriptor, comm->size, &fault) < 0)
		return refuse(index, "cannot run: %s", fault.text);
	if ((kind == OP_ALLTOALL || kind == OP_ALLTOALLV) && node->input_bytes &&
	    node->output_bytes && node->input == node->output)
		return refuse(index, "is an all-to-all in place; give it two buffers");
	if (operation_has_table(kind) && !node->table)
		return refuse(index, "has no counts");
	step->table = operation_has_table(kind) ? node->table : NULL;
	step->input_bytes = node->input_bytes;
	step->table_rows = comm->size;
	return 0;
}

static int describe_nodes(struct runner *runner, const struct runner_program *program,
			  struct program_node *described)
{
	int r = 0;

	for (uint32_t i = 0; r >= 0 && i < program->node_count; i++) {
		const struct runner_node *node = &program->nodes[i];

		described[i] =
			(struct program_node){ .lane = node->comm == RUNNER_COMPUTE ? NO_LANE
										    : node->comm,
					       .after = node->after,
					       .after_count = node->after_count };
		runner->nodes[i + 1].first_edge = runner->nodes[i].first_edge + node->after_count;
		runner->nodes[i].is_compute = node->comm == RUNNER_COMPUTE;
		runner->compute_count += node->comm == RUNNER_COMPUTE;
		if (node->comm == RUNNER_COMPUTE)
			continue;
		for (uint32_t at = 0; at < node->after_count; at++)
			runner->nodes[node->after[at]].next_lanes |= BIT(node->comm);
		r = describe_step(runner, i, node, &described[i]);
	}
	return r;
}

static int install_lane(struct runner *runner, struct runner_lane *own,
			const struct lane_spec *spec)
{
	struct buffer_ref program;
	int r = share(runner, own->comm, runner->program, spec->bytes, &program);

	if (r < 0)
		return r;
	own->lane = (struct lane){ .member = &own->comm->member,
				   .program = runner->program,
				   .spec = *spec,
				   .ended = runner_lane_ended,
				   .is_blocked = runner_is_blocked };
	own->lane.spec.handle = program.handle;
	comm_lock(own->comm);
	r = lane_install(&own->lane);
	comm_unlock(own->comm);
	return r < 0 ? error_from_errno(-r, "install the graph") : 0;
}

static int install(struct runner *runner, const struct runner_program *program)
{
	struct program_node *described = calloc(program->node_count + 1, sizeof(*described));
	struct program_source source = { described, program->node_count, program->comm_count,
					 program->is_never_eager };
	struct lane_spec specs[PROGRAM_MAX_LANES];
	int r;

	runner->nodes = calloc(program->node_count + 1, sizeof(*runner->nodes));
	runner->allocations =
		calloc(2 * (size_t)program->node_count + program->comm_count + 1, sizeof(void *));
	r = described && runner->nodes && runner->allocations
		    ? describe_nodes(runner, program, described)
		    : error_from_errno(ENOMEM, "install the graph");
	if (r >= 0)
		r = rail_mem_alloc(runner->client, program_measure(&source, specs), RAIL_MEM_HOST,
				   (void **)&runner->program);
	if (r >= 0)
		program_write(&source, specs, runner->program);
	free(described);
	for (uint32_t i = 0; r >= 0 && i < program->comm_count; i++)
		r = install_lane(runner, &runner->lanes[i], &specs[i]);
	return r < 0 ? r : helper_start(runner->client);
}

int runner_new(rail_client *client, const struct runner_program *program, struct runner **out)
{
	struct runner *runner;
	int r = client_check(client);

	if (r >= 0)
		r = check_shape(program);
	if (r >= 0)
		r = check_comms(client, program);
	if (r < 0)
		return r;
	runner = calloc(1, sizeof(*runner) + program->comm_count * sizeof(*runner->lanes));
	if (!runner)
		return error_from_errno(ENOMEM, "install the graph");
	runner->client = client;
	runner->node_count = program->node_count;
	runner->lane_count = program->comm_count;
	pthread_mutex_init(&runner->lock, NULL);
	atomic_fetch_add(&client->references, 1);
	for (uint32_t i = 0; i < program->comm_count; i++) {
		runner->lanes[i] =
			(struct runner_lane){ .runner = runner, .comm = program->comms[i] };
		comm_lock(program->comms[i]);
		program->comms[i]->references++;
		comm_unlock(program->comms[i]);
	}
	r = install(runner, program);
	if (r < 0) {
		struct fault cause = *error_slot();

		runner_free(runner);
		return error_from(&cause);
	}
	*out = runner;
	return 0;
}

void runner_free(struct runner *runner)
{
	if (!runner || client_check(runner->client) < 0)
		return;
	runner_stop(runner);
	for (struct runner_lane *own = runner->lanes; own < runner->lanes + runner->lane_count;
	     own++) {
		comm_lock(own->comm);
		if (own->lane.mirrors && !own->comm->closed)
			lane_remove(&own->lane);
		lane_destroy(&own->lane);
		comm_unref_and_unlock(own->comm);
	}
	while (runner->allocation_count)
		atomic_fetch_sub(&runner->allocations[--runner->allocation_count]->users, 1);
	if (!runner->client->is_detached)
		rail_mem_free(runner->client, runner->program);
	client_unref(runner->client);
	free(runner->allocations);
	free(runner->nodes);
	free(runner->trace.nodes);
	free(runner);
}
