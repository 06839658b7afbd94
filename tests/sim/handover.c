/* Replaces a node's engine by a new one, through a real archive, as an upgrade does. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/sim/ranks.h"

#define FENCE_NS (2 * NS_PER_S) /* as long as a proxy waits */

void sim_engine_fence(struct sim *sim, uint32_t node)
{
	uint64_t limit_ns = sim->now_ns + FENCE_NS;

	while (!engine_fence(sim->nodes[node].engine, sim->now_ns)) {
		uint64_t next_ns = sim_device_deadline(&sim->nodes[node].device);

		sim_check(sim, sim->now_ns < limit_ns, "node n%u cannot be fenced", node);
		next_ns = MIN(next_ns, memory_net_deadline(sim->net));
		sim->now_ns = CLAMP(next_ns, sim->now_ns, sim->now_ns + NS_PER_MS);
		sim_advance_devices(sim);
		sim_advance_network(sim);
	}
}

void sim_engine_keep(struct sim *sim, uint32_t node, struct archive archive)
{
	sim_apply(sim, node, &(struct engine_command){ .kind = ENGINE_KEEP, .archive = archive });
	sim_check(sim, !archive_failed(archive), "%s", archive.file->fault.text);
}

void sim_engine_replace(struct sim *sim, uint32_t node)
{
	engine_free(sim->nodes[node].engine);
	sim_forget_relays(sim, node);
	sim_node_start(sim, node);
	sim->nodes[node].generation++;
	for (struct sim_comm *comm = sim->comms; comm < sim->comms + sim->comm_count; comm++)
		for (uint32_t site = 0; !comm->is_joined && site < comm->sites; site++)
			if (comm->nodes[site].node == sim_node_id(node) &&
			    !comm->segments[site].released)
				sim_site_give(comm, site);
}

static void visit_regions(struct sim *sim, uint32_t node, enum engine_command_kind kind)
{
	list_for_each(buffer, &sim->buffers, struct sim_buffer, node)
		if (buffer->is_region && buffer->owner->node == node &&
		    (kind == ENGINE_EXPOSE || buffer->owner->gone))
			sim_buffer_command(buffer, kind);
}

void sim_engine_load(struct sim *sim, uint32_t node, struct archive archive)
{
	visit_regions(sim, node, ENGINE_EXPOSE);
	sim_engine_keep(sim, node, archive);
	visit_regions(sim, node, ENGINE_WITHDRAW);
}

void sim_node_upgrade(struct sim *sim, uint32_t node)
{
	struct archive_file file;
	int state;

	if (sim->nodes[node].dead)
		return;
	sim_engine_fence(sim, node);
	sim_engine_keep(sim, node, archive_file_new(&file));
	state = archive_file_write(&file);
	assert_true(state >= 0);
	archive_file_free(&file);
	/* Ranks go on with what needs no daemon. */
	for (uint64_t steps = sim_below(sim, 4) * sim_below(sim, 20); steps; steps--)
		sim_step_ranks(sim);
	sim_engine_replace(sim, node);
	sim_engine_load(sim, node, archive_file_read(&file, state, NULL, 0));
	archive_file_free(&file);
	close(state);
	for (uint32_t each = 0; each < sim->node_count; each++)
		sim->nodes[each].due_ns = 0;
}
