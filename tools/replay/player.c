#include "tools/replay/player.h"

#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>

#include "base/clock.h"

/* Going to sleep and waking cost about this much, so a shorter wait polls. */
#define SHORTEST_SLEEP_NS (20 * NS_PER_US)

struct player {
	const struct program *program;
	struct schedule *schedule;
	rail_comm **comms; /* by seat */
	/* Every transfer shares these. They hold zeros, and nothing writes anything else. */
	void *input, *output;
	int completions;
	uint64_t start_ns;

	size_t in_flight;
	rail_request *requests[SCHEDULE_WINDOW + 1];
	const struct transfer *transfers[SCHEDULE_WINDOW + 1];
};

static int join_groups(struct player *player, rail_comm *world)
{
	const struct program *program = player->program;
	uint32_t next = 0;
	int r = 0;

	for (uint32_t round = 0; r >= 0 && round < program->sizes.rounds; round++) {
		rail_comm_options options = { .size = sizeof(options) };
		const struct seat *seat;
		rail_comm *none;

		if (next == program->sizes.seats || program->seats[next].round != round) {
			r = rail_comm_split(world, RAIL_NO_COLOR, 0, NULL, &none);
			continue;
		}
		seat = &program->seats[next];
		options.name = seat->name;
		r = rail_comm_split(world, (int)seat->group, (int)seat->position, &options,
				    &player->comms[next++]);
	}
	return r;
}

static int equip(struct player *player, rail_client *client, rail_comm *world)
{
	const struct program_sizes *sizes = &player->program->sizes;
	int r = join_groups(player, world);

	if (r >= 0)
		r = rail_mem_alloc(client, MAX(sizes->input_bytes, 1), RAIL_MEM_HOST,
				   &player->input);
	if (r >= 0)
		r = rail_mem_alloc(client, MAX(sizes->output_bytes, 1), RAIL_MEM_HOST,
				   &player->output);
	if (r >= 0)
		r = player->completions = rail_client_fd(client);
	return r;
}

static int post(const struct player *player, const struct transfer *transfer,
		rail_request **request)
{
	static const uint64_t zero;
	const rail_options options = { .size = sizeof(options),
				       .flags = transfer->exact ? RAIL_EXACT : 0,
				       .scalar = transfer->op == RAIL_PREMUL_SUM ? &zero : NULL };
	const uint64_t *counts = player->program->counts, count = transfer->count;
	rail_comm *comm = player->comms[transfer->seat];
	void *in = player->input, *out = player->output;
	rail_type type = transfer->type;
	int peer = (int)transfer->peer;
	rail_op op = transfer->op;

	switch (transfer->kind) {
	case TRANSFER_ALLREDUCE:
		return rail_allreduce(comm, in, out, count, type, op, &options, request);
	case TRANSFER_REDUCE:
		return rail_reduce(comm, in, out, count, type, op, peer, &options, request);
	case TRANSFER_REDUCE_SCATTER:
		return rail_reduce_scatter(comm, in, out, count, type, op, &options, request);
	case TRANSFER_BROADCAST:
		return rail_broadcast(comm, in, out, count, type, peer, NULL, request);
	case TRANSFER_ALLGATHER:
		return rail_allgather(comm, in, out, count, type, NULL, request);
	case TRANSFER_ALLGATHERV:
		return rail_allgatherv(comm, in, out, counts + transfer->lists, NULL, type, NULL,
				       request);
	case TRANSFER_ALLTOALL:
		return rail_alltoall(comm, in, out, count, type, NULL, request);
	case TRANSFER_ALLTOALLV:
		counts += transfer->lists;
		return rail_alltoallv(comm, in, counts + transfer->list_length, NULL, out, counts,
				      NULL, type, NULL, request);
	case TRANSFER_GATHER:
		return rail_gather(comm, in, out, count, type, peer, NULL, request);
	case TRANSFER_SCATTER:
		return rail_scatter(comm, in, out, count, type, peer, NULL, request);
	case TRANSFER_SEND:
		return rail_send(comm, in, count, type, peer, transfer->tag, NULL, request);
	case TRANSFER_RECV:
		return rail_recv(comm, out, count, type, peer, transfer->tag, NULL, request);
	default:
		return rail_barrier(comm, NULL, request);
	}
}

static uint64_t elapsed_ns(const struct player *player)
{
	return clock_now_ns() - player->start_ns;
}

static void retire(struct player *player, size_t slot)
{
	schedule_advance(player->schedule, elapsed_ns(player));
	schedule_end_transfer(player->schedule, player->transfers[slot]);
	player->in_flight--;
	player->requests[slot] = player->requests[player->in_flight];
	player->transfers[slot] = player->transfers[player->in_flight];
}

/* The rank is away, as one that computes is, so its transfers are left to the daemon. */
static int compute(struct player *player, uint64_t until_ns)
{
	struct pollfd ended = { .fd = player->completions, .events = POLLIN };
	uint64_t now_ns = elapsed_ns(player), left_ns = until_ns - MIN(until_ns, now_ns);
	struct timespec timeout = clock_timespec(left_ns < SHORTEST_SLEEP_NS ? 0 : left_ns);
	eventfd_t ignored;

	if (ppoll(&ended, player->in_flight != 0, &timeout, NULL) <= 0)
		return 0;
	eventfd_read(player->completions, &ignored);
	for (size_t slot = player->in_flight; slot--;) {
		int r = rail_test(player->requests[slot]);

		if (r < 0) {
			player->requests[slot] = NULL;
			return r;
		}
		if (r)
			retire(player, slot);
	}
	return 0;
}

static int play(struct player *player)
{
	int r = 0;

	player->start_ns = clock_now_ns();
	while (r >= 0) {
		const struct transfer *transfer;
		uint64_t deadline_ns;
		size_t slot;

		schedule_advance(player->schedule, elapsed_ns(player));
		transfer = schedule_take(player->schedule);
		deadline_ns = schedule_deadline(player->schedule);
		if (transfer) {
			player->transfers[player->in_flight] = transfer;
			r = post(player, transfer, &player->requests[player->in_flight]);
			player->in_flight += r >= 0;
		} else if (deadline_ns != NEVER) {
			r = compute(player, deadline_ns);
		} else if (player->in_flight) {
			r = rail_wait_any(player->requests, player->in_flight, &slot);
			if (r >= 0)
				retire(player, slot);
		} else {
			break;
		}
	}
	return r;
}

/* A request outlives its communicator until it is collected. */
static void give_up(struct player *player)
{
	for (size_t slot = 0; slot < player->in_flight; slot++)
		rail_comm_abort(player->comms[player->transfers[slot]->seat]);
	for (size_t slot = 0; slot < player->in_flight; slot++)
		if (player->requests[slot])
			rail_wait(player->requests[slot]);
}

int play_program(rail_client *client, rail_comm *world, const struct program *program,
		 double compute_scale, struct tally *tally, struct fault *fault)
{
	struct player player = { .program = program,
				 .schedule = schedule_new(program, compute_scale),
				 .comms = calloc(program->sizes.seats + 1, sizeof(rail_comm *)) };
	int r = player.schedule && player.comms ? from_library(equip(&player, client, world), fault)
						: out_of_memory(fault);

	/* By default a sleep may last 50 us too long, which is more than most nodes take. */
	prctl(PR_SET_TIMERSLACK, 1ul);
	if (r >= 0)
		r = from_library(rail_barrier(world, NULL, NULL), fault);
	if (r >= 0)
		r = from_library(play(&player), fault);
	if (r >= 0)
		*tally = *schedule_tally(player.schedule);
	else
		give_up(&player);
	schedule_free(player.schedule);
	free(player.comms);
	return r;
}
