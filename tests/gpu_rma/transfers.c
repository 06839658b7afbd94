/* Windows in device memory, from kernels and from host threads, and what is refused. */
#include <stdlib.h>

#include "tests/gpu_rma/support.h"

#define HALF (4 * MIB + 4 * KIB) /* more than the bounce memory for puts */
#define PIECE_BYTES (PIECE_WORDS * sizeof(uint32_t))

static uint64_t daemon_launches(const struct rank *self)
{
	return stand_in_is_present() ? stand_in_control(node_process(self->node)->pid)->launches
				     : 0;
}

static void kernels_exchange_data(struct rank *self)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, sizeof(struct circuit));
	uint64_t launches = daemon_launches(self);

	LAUNCH(&post, circulate, 4);
	LAUNCH(&post, circulate, 2);
	CHECK_EQUAL(post_finish(&post), 0);
	CHECK_EQUAL(daemon_launches(self), launches);
	rank_sync(self);
	post_close(&post);
}

static void release(const struct post *post)
{
	CHECK_OK(rail_team_barrier(post->domain.rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE));
}

static void put_and_get(const struct post *post, uint64_t bytes, uint64_t round)
{
	const struct domain *domain = &post->domain;
	const struct rank *self = post->self;

	check_context("%llu bytes", (unsigned long long)bytes);
	window_fill(post, 1, bytes, bytes + (uint64_t)self->rank);
	CHECK_OK(rail_put(domain->rma, 0, next_rank(self), place_at(domain, HALF + 3),
			  place_at(domain, 1), bytes, rail_counted(rail_weak(0, 1), 0)));
	CHECK_OK(rail_signal_wait(domain->rma, 0, 0, round, 64));
	window_check(post, HALF + 3, bytes, bytes + previous_rank(self));
	CHECK_OK(rail_counter_wait(domain->rma, 0, 0, round, 64));
	CHECK_OK(rail_get(domain->rma, 0, next_rank(self), place_at(domain, 2),
			  place_at(domain, HALF + 3), bytes, rail_quiet()));
	release(post);
	window_check(post, 2, bytes, bytes + (uint64_t)self->rank);
}

/* The last rank's window is in host memory. */
static void host_threads_mix_both_kinds(struct rank *self)
{
	static const uint64_t sizes[] = { 1, 32 * KIB, 32 * KIB + 1, 4 * MIB + 5 };
	rail_mem_kind kind = self->rank == self->size - 1 ? RAIL_MEM_HOST : RAIL_MEM_DEVICE;
	struct post post = post_open(self, HOST_THREADS, kind, 2 * HALF);

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		put_and_get(&post, sizes[i], i + 1);
	post_close(&post);
}

/* Rank 0's kernel leaves its puts in the ring, and rank 1 has no GPU domain. */
static void the_host_flushes_what_kernels_posted(struct rank *self)
{
	struct post post =
		post_open(self, self->rank ? HOST_THREADS : KERNELS,
			  self->rank ? RAIL_MEM_HOST : RAIL_MEM_DEVICE, sizeof(struct circuit));
	uint64_t mark = 0;

	if (self->rank) {
		CHECK_OK(rail_signal_wait(post.domain.rma, 0, 0, 3, 64));
		window_check(&post, offsetof(struct circuit, incoming), 3 * PIECE_BYTES, 7);
	} else {
		window_fill(&post, 0, 3 * PIECE_BYTES, 7);
		process_freeze(node_process(self->node));
		LAUNCH(&post, post_only, 3);
		CHECK_EQUAL(post_finish(&post), 0);
		CHECK_EQUAL(rail_try_flush(post.domain.rma, 0, &mark), 0);
		process_thaw(node_process(self->node));
		CHECK_OK(rail_flush(post.domain.rma, 0));
		CHECK_EQUAL(rail_try_flush(post.domain.rma, 0, &mark), 1);
		window_fill(&post, 0, 3 * PIECE_BYTES, 8);
	}
	post_close(&post);
}

static void refuse_options(const struct rank *self)
{
	rail_rma *rma;

	CHECK_ERROR(rail_rma_create(self->comm, OPTIONS(.flags = 6), &rma), RAIL_ERR_ARGUMENT,
		    "flags");
	CHECK_ERROR(rail_rma_create(self->comm, OPTIONS(.device = 1), &rma), RAIL_ERR_ARGUMENT,
		    "RAIL_ON_GPU");
	CHECK_ERROR(rail_rma_create(self->comm,
				    OPTIONS(.flags = RAIL_ON_GPU, .device = self->rank ? 99 : 0),
				    &rma),
		    RAIL_ERR_NO_GPU, "rank 1");
}

static void misuse_is_refused(struct rank *self)
{
	struct post post = post_open(self, KERNELS, RAIL_MEM_DEVICE, MIB);
	struct domain *domain = &post.domain;
	void *foreign = app_alloc(KIB);
	rail_window window;
	uint64_t value;

	CHECK_ERROR(rail_signal(domain->rma, 0, next_rank(self), rail_weak(0, 1)),
		    RAIL_ERR_ARGUMENT, "kernels");
	CHECK_ERROR(rail_team_barrier(domain->rma, 0, 0, RAIL_TEAM_WORLD, RAIL_BARRIER_RELEASE),
		    RAIL_ERR_ARGUMENT, "kernels");
	CHECK_ERROR(rail_signal_read(domain->rma, 0, 0, &value), RAIL_ERR_ARGUMENT, "kernels");
	CHECK_ERROR(rail_value_wait(domain->rma, domain->memory, 1, 64, RAIL_ANYONE),
		    RAIL_ERR_ARGUMENT, "device memory");
	CHECK_ERROR(rail_window_create(domain->rma, foreign, KIB, &window), RAIL_ERR_ARGUMENT,
		    "rail_mem_alloc");
	CHECK_ERROR(rail_mem_free(self->client, domain->memory), -EBUSY, "pending");
	app_free(foreign);
	post_close(&post);
	refuse_options(self);
	check_comm_works(self, self->comm);

	post = post_open(self, HOST_THREADS, RAIL_MEM_DEVICE, MIB);
	rank_sync(self);
	if (self->rank == 0)
		CHECK_OK(rail_put(domain->rma, 0, rail_in_world(0), place_at(domain, 8),
				  place_at(domain, 0), 16, rail_quiet()));
	CHECK_ERROR(rail_signal_wait(domain->rma, 0, 0, 1, 64), RAIL_ERR_ARGUMENT, "overlap");
	post_close(&post);
}

static void without_peer_access(void)
{
	CHECK_EQUAL(setenv("CUDA_STAND_IN_LACKS", "peer", 1), 0);
}

static const struct scenario scenarios[] = {
	SCENARIO(kernels_exchange_data, "000"),
	SCENARIO(kernels_exchange_data, "001", TWO_RAILS),
	SCENARIO(host_threads_mix_both_kinds, "000"),
	SCENARIO(host_threads_mix_both_kinds, "0101", TWO_RAILS),
	ON_STAND_IN(host_threads_mix_both_kinds, "000", .variant = "no peer access",
		    .node.prepare = without_peer_access),
	PAIR_HERE_AND_ACROSS(the_host_flushes_what_kernels_posted),
	SCENARIO(misuse_is_refused, "00"),
};

int main(int argc, char **argv)
{
	stand_in_require();
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
