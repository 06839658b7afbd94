#include "tools/replay/deal.h"

#include <stdlib.h>

#include "tools/replay/player.h"

/* Rank 0 sends to `rank`, which receives. A rank may wait long for its turn. */
static int move(rail_comm *world, int rank, void *data, uint64_t bytes)
{
	const rail_options patient = { .size = sizeof(patient), .timeout_ns = RAIL_NO_TIMEOUT };

	return rail_comm_rank(world) ? rail_recv(world, data, bytes, RAIL_U8, 0, 0, &patient, NULL)
				     : rail_send(world, data, bytes, RAIL_U8, rank, 0, NULL, NULL);
}

static int move_arrays(rail_comm *world, int rank, const struct program *program)
{
	const struct program_sizes *sizes = &program->sizes;
	const struct {
		void *data;
		uint64_t bytes;
	} arrays[] = {
		{ program->steps, sizes->steps * sizeof(*program->steps) },
		{ program->children, sizes->children * sizeof(*program->children) },
		{ program->transfers, sizes->transfers * sizeof(*program->transfers) },
		{ program->counts, sizes->counts * sizeof(*program->counts) },
		{ program->seats, sizes->seats * sizeof(*program->seats) },
	};
	int r = 0;

	for (size_t i = 0; r >= 0 && i < ARRAY_SIZE(arrays); i++)
		r = move(world, rank, arrays[i].data, arrays[i].bytes);
	return r;
}

static int receive(rail_comm *world, struct program *own, struct fault *fault)
{
	int r = move(world, 0, &own->sizes, sizeof(own->sizes));

	if (r < 0)
		return from_library(r, fault);
	own->steps = calloc(own->sizes.steps + 1, sizeof(*own->steps));
	own->children = calloc(own->sizes.children + 1, sizeof(*own->children));
	own->transfers = calloc(own->sizes.transfers + 1, sizeof(*own->transfers));
	own->counts = calloc(own->sizes.counts + 1, sizeof(*own->counts));
	own->seats = calloc(own->sizes.seats + 1, sizeof(*own->seats));
	if (!own->steps || !own->children || !own->transfers || !own->counts || !own->seats)
		return out_of_memory(fault);
	return from_library(move_arrays(world, 0, own), fault);
}

int deal_programs(rail_comm *world, struct traces *traces, struct program *own, struct fault *fault)
{
	int r = 0;

	if (rail_comm_rank(world))
		return receive(world, own, fault);
	for (int rank = 1; r >= 0 && rank < rail_comm_size(world); rank++) {
		struct program *program = &traces->programs[rank];

		r = move(world, rank, &program->sizes, sizeof(program->sizes));
		if (r >= 0)
			r = move_arrays(world, rank, program);
		program_release(program);
	}
	*own = traces->programs[0];
	traces->programs[0] = (struct program){ 0 };
	return from_library(r, fault);
}
