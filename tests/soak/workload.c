#include "tests/soak/workload.h"

#include <malloc.h>
#include <unistd.h>

#include "tests/system/harness/trial.h"

#define PAUSE_MS 40
#define SPLIT_EVERY 16

uint64_t workload_seed;

static const uint64_t counts[] = { 1, 300, 2001, 9001, 30011, 100003 };

static int exchange(const struct rank *self, uint64_t draw)
{
	int to = (self->rank + 1) % self->size, from = (self->rank + self->size - 1) % self->size;
	size_t bytes = 4 * counts[draw % ARRAY_SIZE(counts)];
	enum memory memory = (draw >> 8) % MEMORIES;
	struct buffer out = buffer_of(self, memory, bytes, draw + (uint64_t)self->rank);
	struct buffer in = buffer_new(self, memory, bytes);
	int r;

	CHECK_OK(rail_group_begin());
	rail_recv(self->comm, in.data, bytes, RAIL_U8, draw >> 16 & 1 ? from : RAIL_ANY_SOURCE,
		  draw, NULL, NULL);
	rail_send(self->comm, out.data, bytes, RAIL_U8, to, draw, NULL, NULL);
	r = rail_group_end(NULL);
	if (r < 0)
		return r;
	pattern_check(in.data, bytes, draw + (uint64_t)from);
	buffer_free(&out);
	buffer_free(&in);
	return 0;
}

/* Half of them are left to the daemon and the helper thread for a while. */
static int collective(const struct rank *self, rail_comm *comm, uint64_t draw)
{
	struct trial trial = { .kind = draw % COLLECTIVES,
			       .type = draw >> 8 & 1 ? RAIL_U32 : RAIL_F32,
			       .count = counts[(draw >> 16) % ARRAY_SIZE(counts)],
			       .root = (int)((draw >> 24) % (uint64_t)self->size),
			       .memory = (draw >> 32) % MEMORIES,
			       .in_place = draw >> 40 & 1,
			       .seed = draw,
			       .comm = comm };
	rail_request *request = NULL;
	int r;

	trial_prepare(&trial, self);
	r = trial_post(&trial, draw >> 41 & 1 ? &request : NULL);
	if (request) {
		sleep_ms(PAUSE_MS / 4);
		r = rail_wait(request);
	}
	if (r >= 0)
		trial_finish(&trial, NULL);
	return r;
}

static int collective_on_child(const struct rank *self, uint64_t draw)
{
	rail_comm *child;
	int r = rail_comm_split(self->comm, 0, self->rank, NULL, &child);

	if (r < 0)
		return r;
	r = collective(self, child, draw);
	if (r >= 0)
		CHECK_OK(rail_comm_destroy(child));
	return r;
}

/* Returns the order that all ranks will follow, or an error. */
static int run_round(const struct rank *self, uint64_t draw)
{
	int r = exchange(self, hash_of(draw, 1)), order;

	if (r >= 0)
		r = hash_of(draw, 2) % SPLIT_EVERY ? collective(self, self->comm, draw)
						   : collective_on_child(self, draw);
	order = (int)self->job->notes[NOTE_ORDER];
	if (r >= 0)
		r = rail_allreduce(self->comm, &order, &order, 1, RAIL_I32, RAIL_MAX, NULL, NULL);
	return r < 0 ? r : order;
}

static void rest(struct job *job)
{
	malloc_trim(0); /* what the test's own buffers took */
	job->notes[NOTE_RESTING]++;
	while (job->notes[NOTE_ORDER] == ORDER_REST)
		sleep_ms(PAUSE_MS);
	job->notes[NOTE_RESTING]--;
}

/* It stays until all have their errors, so that its own going is not what the others report. */
static _Noreturn void mourn(const struct rank *self, int error)
{
	uint64_t killed = 0;

	for (int rank = 0; rank < self->size; rank++)
		killed |= self->job->ranks[rank].doomed ? BIT(rank) : 0;
	CHECK_THAT(killed, "a job that nobody killed has failed: %s", rail_last_error());
	CHECK_THAT(error == RAIL_ERR_RANK_DEAD && text_ranks(rail_last_error()) & killed,
		   "the error does not name the rank that died: %s", rail_last_error());
	rank_sync(self);
	_exit(0);
}

void workload_run(struct rank *self)
{
	struct job *job = self->job;
	uint64_t seed = hash_of(workload_seed, (uint64_t)job->index);

	for (uint64_t round = 0;; round++) {
		int r = run_round(self, hash_of(seed, round));

		if (r < 0)
			mourn(self, r);
		if (self->rank == 0)
			job->notes[NOTE_ROUNDS]++;
		if (r == ORDER_LEAVE)
			return;
		if (r == ORDER_REST)
			rest(job);
		sleep_ms(PAUSE_MS);
	}
}
