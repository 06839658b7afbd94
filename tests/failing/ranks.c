/* Nothing here allocates or makes a call that the shim fails: those are all the library's. */
#include "tests/failing/ranks.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/system/harness/reference.h"

#define LARGE 12000 /* elements: too many to ride in a ring or to go eagerly */
#define LOOK_NS (5 * NS_PER_MS)

struct player {
	struct cast *cast;
	int rank;
	bool has_paused;
	rail_client *client;
	rail_comm *comm;
	uint32_t *shared;
};

static uint32_t private_memory[2 * LARGE];

static void fill(const struct player *self, uint32_t *data, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		data[i] = (i + 1) * (uint32_t)(self->rank + 1);
}

static void check_sum(const uint32_t *data, uint32_t count)
{
	for (uint32_t i = 0; i < count; i++)
		CHECK_EQUAL(data[i], (i + 1) * (CAST_RANKS * (CAST_RANKS + 1) / 2));
}

static int sum(const struct player *self, rail_comm *comm, uint32_t *data, uint32_t count)
{
	int r;

	fill(self, data, count);
	r = rail_allreduce(comm, data, data, count, RAIL_U32, RAIL_SUM, NULL, NULL);
	if (r == 0)
		check_sum(data, count);
	return r;
}

static int attach(struct player *self)
{
	rail_attach_options options = { .size = sizeof(options), .dir = node_dir(self->rank / 2) };

	return rail_attach(&options, &self->client);
}

/* A rank that never came is waited for until the timeout, so the others give up as a launcher
 * would have them do. */
static int join(struct player *self)
{
	struct cast *cast = self->cast;
	rail_join *joining;
	int r = self->rank ? 0 : rail_id_create(self->client, &cast->id);

	if (r < 0)
		return r;
	if (!self->rank)
		cast->has_id = true;
	while (!cast->has_id && !cast->is_short)
		sleep_ms(1);
	if (cast->is_short)
		return 1;
	r = rail_comm_join_begin(self->client, &cast->id, self->rank, CAST_RANKS, NULL, &joining);
	while (r == 0 && !cast->is_short)
		r = rail_join_wait_for(joining, LOOK_NS, &self->comm);
	if (r)
		return MIN(r, 0);
	rail_join_cancel(joining);
	return 1;
}

static int allocate(struct player *self)
{
	return rail_mem_alloc(self->client, sizeof(private_memory), RAIL_MEM_HOST,
			      (void **)&self->shared);
}

static int sum_each_way(struct player *self)
{
	int r = sum(self, self->comm, private_memory, 3);

	if (r == 0)
		r = sum(self, self->comm, self->shared, LARGE);
	return r ? r : sum(self, self->comm, private_memory, LARGE);
}

static int gather_unevenly(struct player *self)
{
	static const uint64_t counts[CAST_RANKS] = { 5000, 0, 70 };
	uint32_t *all = self->shared + LARGE;
	int r;

	pattern_fill(self->shared, 4 * counts[self->rank], (uint64_t)self->rank);
	r = rail_allgatherv(self->comm, self->shared, all, counts, NULL, RAIL_U32, NULL, NULL);
	for (int rank = 0; r == 0 && rank < CAST_RANKS; all += counts[rank++])
		pattern_check(all, 4 * counts[rank], (uint64_t)rank);
	return r;
}

static int pass_round(const struct player *self, uint32_t *data, size_t bytes)
{
	int to = (self->rank + 1) % CAST_RANKS, from = (to + 1) % CAST_RANKS;
	int r = rail_group_begin();

	if (r < 0)
		return r;
	pattern_fill(data, bytes, bytes + (uint64_t)self->rank);
	rail_recv(self->comm, data + LARGE, bytes, RAIL_U8, from, 0, NULL, NULL);
	rail_send(self->comm, data, bytes, RAIL_U8, to, 0, NULL, NULL);
	r = rail_group_end(NULL);
	if (r == 0)
		pattern_check(data + LARGE, bytes, bytes + (uint64_t)from);
	return r;
}

static int pass_messages(struct player *self)
{
	int r = pass_round(self, private_memory, 2000);

	return r ? r
		 : pass_round(self, self->rank % 2 ? private_memory : self->shared,
			      LARGE * sizeof(uint32_t));
}

/* Rank 2 posts only after the pause. */
static int pause_in_flight(struct player *self)
{
	rail_request *request = NULL;
	int r = 0;

	fill(self, self->shared, LARGE);
	if (self->rank != 2)
		r = rail_allreduce(self->comm, self->shared, self->shared, LARGE, RAIL_U32,
				   RAIL_SUM, NULL, &request);
	if (r < 0)
		return r;
	self->has_paused = true;
	self->cast->paused++;
	while (!self->cast->may_finish)
		sleep_ms(2);
	if (!request)
		return sum(self, self->comm, self->shared, LARGE);
	r = rail_wait(request);
	if (r == 0)
		check_sum(self->shared, LARGE);
	return r;
}

static int release(struct player *self)
{
	return rail_mem_free(self->client, self->shared);
}

static int leave(struct player *self)
{
	return rail_comm_destroy(self->comm);
}

static void check_error(const struct player *self, int error)
{
	const char *text = rail_last_error();

	fprintf(stderr, "rank %d: %s: %s\n", self->rank, strerrorname_np(-error), text);
	CHECK_THAT(self->cast->shortage && self->cast->shortage->began_ns, "no call had failed");
	CHECK_THAT(strchr(text, ' ') && !strstr(text, "(null)") && !strstr(text, "Success"),
		   "that says nothing");
	CHECK_THAT(error != RAIL_ERR_ARGUMENT && error != RAIL_ERR_MISMATCH && error != -EPROTO &&
			   error != RAIL_ERR_LIMIT && error != RAIL_ERR_TIMEOUT,
		   "that blames the wrong cause");
}

static _Noreturn void play(struct cast *cast, int rank)
{
	static int (*const steps[])(struct player *) = {
		attach,		 join,	  allocate, sum_each_way, gather_unevenly, pass_messages,
		pause_in_flight, release, leave,
	};
	struct player self = { .cast = cast, .rank = rank };
	int r = 0;

	if (cast->starves_rank && !rank)
		shim_attach(cast->shortage);
	for (size_t i = 0; i < ARRAY_SIZE(steps) && r == 0; i++)
		r = steps[i](&self);
	if (r < 0)
		check_error(&self, r);
	if (!self.comm)
		cast->is_short = true;
	cast->failed += r != 0;
	if (self.client)
		CHECK_OK(rail_detach(self.client));
	cast->paused += !self.has_paused;
	if (cast->starves_rank && !rank) {
		cast->shortage->is_on = false;
		CHECK_EQUAL(process_memfd_bytes(getpid()), 0);
	}
	exit(EXIT_SUCCESS);
}

struct cast *cast_begin(struct shortage *shortage, bool starves_rank)
{
	struct cast *cast = shared_alloc(sizeof(*cast));

	cast->shortage = shortage;
	cast->starves_rank = starves_rank;
	for (int rank = 0; rank < CAST_RANKS; rank++)
		if (process_fork(&cast->ranks[rank], text_of("rank %d", rank)))
			play(cast, rank);
	while (cast->paused < CAST_RANKS)
		watchdog_nap();
	return cast;
}

void cast_finish(struct cast *cast)
{
	cast->may_finish = true;
	for (int rank = 0; rank < CAST_RANKS; rank++)
		process_wait(&cast->ranks[rank]);
}
