#include "tests/hostile/offender.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/hostile/vandal.h"
#include "tests/system/harness/trial.h"

#define STAGE_ARMED 0
#define MESSAGE_BYTES (300 * KIB)

/* The ranks inherit these. */
static struct offence chosen;
static uint64_t chosen_seed;

struct workload {
	struct rank self;
	struct trial trials[COLLECTIVES];
	struct buffer outgoing, incoming;
	rail_request *requests[COLLECTIVES + 1 + 6 * MAX_JOB_RANKS];
	size_t posted;
	rail_rma *rma;
	rail_window window;
};

static void prepare(struct workload *work, const struct rank *self)
{
	static const uint64_t counts[] = { 3, 3000, 40000 };
	static struct pool pool;

	pool = pool_new(self);
	work->self = *self;
	for (int kind = 0; kind < COLLECTIVES; kind++) {
		work->trials[kind] = (struct trial){
			.kind = kind,
			.type = RAIL_I32,
			.op = RAIL_SUM,
			.count = counts[(chosen_seed + kind) % ARRAY_SIZE(counts)],
			.memory = (chosen_seed / ARRAY_SIZE(counts) + kind) % MEMORIES,
			.pool = &pool,
		};
		trial_prepare(&work->trials[kind], self);
	}
	work->outgoing = buffer_new(self, chosen_seed & 1 ? SHARED : PRIVATE, MESSAGE_BYTES);
	work->incoming = buffer_new(self, SHARED, MESSAGE_BYTES);
	/* From here on the daemon knows the allocation, so garbage may name it. */
	CHECK_OK(rail_allreduce(self->comm, work->incoming.data, work->incoming.data, MESSAGE_BYTES,
				RAIL_U8, RAIL_MAX, NULL, NULL));
}

static void post_all(struct workload *work)
{
	static const uint64_t sizes[] = { 8, 4 * KIB, MESSAGE_BYTES };
	rail_request **next = work->requests;
	rail_comm *comm = work->self.comm;

	for (int kind = 0; kind < COLLECTIVES; kind++)
		next += trial_post(&work->trials[kind], next) == 0;
	next += rail_barrier(comm, NULL, next) == 0;
	for (int peer = 0; peer < work->self.size; peer++) {
		for (size_t tag = 0; tag < ARRAY_SIZE(sizes); tag++) {
			next += rail_send(comm, work->outgoing.data, sizes[tag], RAIL_U8, peer, tag,
					  NULL, next) == 0;
			next += rail_recv(comm, work->incoming.data, sizes[tag], RAIL_U8,
					  tag == 1 ? RAIL_ANY_SOURCE : peer, tag, NULL, next) == 0;
		}
	}
	work->posted = next - work->requests;
}

static void *keep_working(void *context)
{
	struct workload *work = context;

	while (work->posted) {
		for (size_t i = 0; i < work->posted; i++)
			rail_wait(work->requests[i]);
		post_all(work);
	}
	return NULL;
}

static void open_domain(struct workload *work, struct vandal *vandal)
{
	rail_rma_options options = { .size = sizeof(options),
				     .contexts = 2,
				     .signals = 2,
				     .counters = 2,
				     .barriers = 2,
				     .ring_entries = 8 };

	CHECK_OK(rail_rma_create(work->self.comm, &options, &work->rma));
	CHECK_OK(rail_window_create(work->rma, work->incoming.data, MESSAGE_BYTES, &work->window));
	vandal->window = work->window;
	vandal->dev.size = sizeof(vandal->dev);
	CHECK_OK(rail_rma_arm(work->rma, &vandal->dev));
}

static void *keep_putting(void *context)
{
	const struct workload *work = context;
	rail_place start = rail_at(work->window, 0);
	int r = 0;

	for (uint32_t i = 0; r >= 0; i++) {
		rail_peer peer = rail_in_world(i % (uint32_t)work->self.size);
		uint64_t bytes = i % 5 < 2 ? MESSAGE_BYTES : 100;

		r = i % 7 ? rail_put(work->rma, 0, peer, start, start, bytes, rail_strong(0, 1))
			  : rail_get(work->rma, 0, peer, start, start, bytes, rail_quiet());
	}
	return NULL;
}

static void park(UNUSED int signal)
{
	for (;;)
		pause();
}

/* The library trusts its own job, so it may now go wrong in any way. That must neither end the
 * mischief, nor print, nor write in the memory that the harness shares. */
static void cut_loose(struct job *job)
{
	static const int crashes[] = { SIGSEGV, SIGBUS, SIGABRT, SIGFPE, SIGILL };
	FILE *maps = fopen("/proc/self/maps", "re");
	char line[512];

	CHECK(maps);
	for (size_t i = 0; i < ARRAY_SIZE(crashes); i++)
		signal(crashes[i], park);
	stage_reach(job, STAGE_ARMED);
	stage_await(job, STAGE_ARMED, job->size);
	dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
	while (fgets(line, sizeof(line), maps)) {
		char *rest;
		uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
		uintptr_t offset = (uintptr_t)job - start;

		if (offset < end - start)
			mprotect((char *)job - offset, end - start, PROT_READ);
	}
	fclose(maps);
}

static void offend(struct rank *self)
{
	static struct workload work;
	struct vandal *vandal;
	pthread_t worker;

	prepare(&work, self);
	vandal = vandal_of(self->comm, chosen_seed, work.incoming.data, MESSAGE_BYTES);
	if (chosen.has_domain)
		open_domain(&work, vandal);
	/* Garbage is posted in place of some jobs' operations, and on top of the others'. */
	if (chosen.mischief != post_garbage || chosen_seed % 4 == 0) {
		post_all(&work);
		CHECK_EQUAL(work.posted, COLLECTIVES + 1 + 6 * self->size);
	}
	self->job->ranks[self->rank].doomed = true;
	cut_loose(self->job);
	if (chosen.collects)
		pthread_create(&worker, NULL, keep_working, &work);
	if (chosen.has_domain)
		pthread_create(&worker, NULL, keep_putting, &work);
	for (uint32_t act = 0; !chosen.acts || act < chosen.acts; act++) {
		chosen.mischief(vandal);
		if (chosen.pause_us)
			usleep(chosen.pause_us);
	}
	_exit(EXIT_SUCCESS);
}

struct job *offender_start(const struct offence *offence, const char *placement, uint64_t seed)
{
	static const char *const progress[] = { NULL, "RAIL_PROGRESS=daemon" };
	struct job *job;

	chosen = *offence;
	chosen_seed = seed;
	job = job_start(&(struct scenario){
		.main = offend, .placement = placement, .environment = progress[seed / 2 % 2] });
	stage_await(job, STAGE_ARMED, job->size);
	return job;
}
