/* Host threads that use device.h as a kernel's do: they poll, and cannot ring the daemon. */
#include <pthread.h>
#include <unistd.h>

#include "tests/rma/every_call.h"
#include "tests/rma/support.h"
#include "tests/system/harness/namespace.h"

#define THREADS 8
#define PUTS 100
#define STRIDE (48 * KIB)
#define DEPTH 4 /* a thread's puts that its peer has yet to check */
#define HALF (STRIDE * THREADS * DEPTH)
#define RING_ENTRIES 8

enum {
	HOST_CALLS,
	DEVICE_CALLS,
};

struct worker {
	const struct rank *self;
	const struct domain *domain;
	rail_dev dev;
	uint32_t index;
	pthread_t thread;
};

/* So that signals and counters wrap at 32 and 64 bits on the way. */
static uint64_t start_of(const struct worker *worker)
{
	return (worker->index % 2 ? UINT32_MAX : UINT64_MAX) - PUTS / 2;
}

static uint32_t bits_of(const struct worker *worker)
{
	return worker->index % 2 ? 32 : 64;
}

static uint64_t seed_of(const struct worker *worker, uint32_t rank, uint64_t put)
{
	return hash_of(rank * THREADS + worker->index, put);
}

static uint64_t offset_of(const struct worker *worker, uint64_t put)
{
	return ((uint64_t)worker->index * DEPTH + put % DEPTH) * STRIDE;
}

static uint64_t bytes_of(uint64_t seed)
{
	return seed % 3 ? 1 + seed % 500 : STRIDE - seed % 500;
}

/* A thread's signals: one for each of its places, since weak signals may pass each other, and one
 * that tells how many puts have been checked. */
static uint32_t signal_for(const struct worker *worker, uint64_t place)
{
	return worker->index * (DEPTH + 1) + (uint32_t)place;
}

static void await_signal(const struct worker *worker, uint64_t place, uint64_t gain)
{
	uint32_t signal = signal_for(worker, place);
	uint64_t least = (start_of(worker) + gain) & low_bits(bits_of(worker));

	if (worker->self->argument == HOST_CALLS)
		CHECK_OK(rail_signal_wait(worker->domain->rma, 0, signal, least, bits_of(worker)));
	else
		CHECK_EQUAL(rail_dev_signal_wait(&worker->dev, 0, signal, least, bits_of(worker)),
			    0);
}

static void post(const struct worker *worker, rail_peer peer, uint64_t offset, uint64_t bytes,
		 rail_notify notify)
{
	rail_place to = place_at(worker->domain, HALF + offset),
		   from = place_at(worker->domain, offset);

	if (worker->self->argument == HOST_CALLS)
		CHECK_OK(rail_put(worker->domain->rma, 0, peer, to, from, bytes, notify));
	else
		CHECK_EQUAL(rail_dev_put(&worker->dev, 0, peer, to, from, bytes, notify), 0);
}

static void send_one(const struct worker *worker, uint64_t put)
{
	uint64_t seed = seed_of(worker, (uint32_t)worker->self->rank, put);
	uint32_t signal = signal_for(worker, put % DEPTH);

	if (put >= DEPTH)
		await_signal(worker, DEPTH, put - DEPTH + 1);
	pattern_fill(worker->domain->memory + offset_of(worker, put), bytes_of(seed), seed);
	post(worker, next_rank(worker->self), offset_of(worker, put), bytes_of(seed),
	     rail_counted(seed % 5 ? rail_weak(signal, DEPTH) : rail_strong(signal, DEPTH),
			  worker->index));
}

static void check_one(const struct worker *worker, uint64_t put)
{
	uint32_t sender = previous_rank(worker->self);
	uint64_t seed = seed_of(worker, sender, put);
	char *data = worker->domain->memory + HALF + offset_of(worker, put);

	await_signal(worker, put % DEPTH, (put / DEPTH + 1) * DEPTH);
	pattern_check(data, bytes_of(seed), seed);
	poison(data, bytes_of(seed));
	post(worker, rail_in_world(sender), 0, 0, rail_weak(signal_for(worker, DEPTH), 1));
}

static void *work(void *context)
{
	const struct worker *worker = context;
	uint64_t counted = 0, all = start_of(worker) + PUTS;

	for (uint64_t put = 0; put < PUTS + DEPTH - 1; put++) {
		if (put < PUTS)
			send_one(worker, put);
		if (put >= DEPTH - 1)
			check_one(worker, put - (DEPTH - 1));
	}
	await_signal(worker, DEPTH, PUTS);
	CHECK_EQUAL(rail_dev_counter_wait(&worker->dev, 0, worker->index,
					  all & low_bits(bits_of(worker)), bits_of(worker)),
		    0);
	CHECK_EQUAL(rail_dev_counter_read(&worker->dev, 0, worker->index, &counted), 0);
	CHECK_EQUAL(counted, all);
	return NULL;
}

static void a_seen_signal_implies_its_data(struct rank *self)
{
	struct domain domain =
		domain_open(self,
			    OPTIONS(.signals = THREADS * (DEPTH + 1), .counters = THREADS,
				    .ring_entries = RING_ENTRIES),
			    2 * HALF);
	rail_dev dev = domain_arm(&domain);
	struct worker workers[THREADS];

	if (self->argument == HOST_CALLS)
		CHECK_OK(rail_rma_disarm(domain.rma));
	for (uint32_t i = 0; i < THREADS; i++) {
		struct worker *worker = &workers[i];

		*worker =
			(struct worker){ .self = self, .domain = &domain, .dev = dev, .index = i };
		for (uint32_t place = 0; place <= DEPTH; place++)
			CHECK_EQUAL(rail_dev_signal_reset(&dev, 0, signal_for(worker, place),
							  start_of(worker)),
				    0);
		CHECK_EQUAL(rail_dev_counter_reset(&dev, 0, i, start_of(worker)), 0);
	}
	rank_sync(self);
	for (uint32_t i = 0; i < THREADS; i++)
		CHECK_EQUAL(pthread_create(&workers[i].thread, NULL, work, &workers[i]), 0);
	for (uint32_t i = 0; i < THREADS; i++)
		CHECK_EQUAL(pthread_join(workers[i].thread, NULL), 0);
	if (self->argument == DEVICE_CALLS)
		CHECK_OK(rail_rma_disarm(domain.rma));
	domain_close_together(self, &domain);
}

/* What takes the second rail queues for a slow wire, so later puts pass it on the first. */
static void with_a_slow_rail(const struct scenario *scenario)
{
	close(network_new());
	network_shape("qdisc add dev lo root handle 1: htb");
	network_shape("class add dev lo parent 1: classid 1:2 htb rate 200mbit quantum 65536");
	network_shape(
		"filter add dev lo parent 1: protocol ip u32 match ip dst 127.0.0.2 flowid 1:2");
	network_shape(
		"filter add dev lo parent 1: protocol ip u32 match ip src 127.0.0.2 flowid 1:2");
	job_start(scenario);
}

static void every_call_works(struct rank *self)
{
	struct domain domain =
		domain_open(self, OPTIONS(.signals = 1, .counters = 1, .barriers = 2), 32);
	rail_dev dev = domain_arm(&domain);

	CHECK_EQUAL(make_every_call(&dev, domain.window, (uint64_t *)domain.memory), 0);
	CHECK_OK(rail_rma_disarm(domain.rma));
	domain_close(&domain);
}

static _Atomic uint32_t posted;

static void *signal_rank_1(void *dev)
{
	for (; posted < 3 * RING_ENTRIES; posted++)
		CHECK_EQUAL(rail_dev_signal(dev, 0, rail_in_world(1), rail_weak(0, BIT(posted))),
			    0);
	return NULL;
}

static void a_full_ring_pushes_back(struct rank *self)
{
	struct domain domain =
		domain_open(self, OPTIONS(.signals = 1, .ring_entries = RING_ENTRIES), 8);
	rail_dev dev = domain_arm(&domain);
	pthread_t thread;

	rank_sync(self);
	if (self->rank == 0) {
		process_freeze(node_process(0));
		CHECK_EQUAL(pthread_create(&thread, NULL, signal_rank_1, &dev), 0);
		AWAIT(rail_load64(&rail_cursor_of(&dev, 0)->reserved) > RING_ENTRIES);
		sleep_ms(20);
		CHECK_EQUAL(posted, RING_ENTRIES);
		process_thaw(node_process(0));
		CHECK_EQUAL(pthread_join(thread, NULL), 0);
	} else {
		CHECK_EQUAL(rail_dev_signal_wait(&dev, 0, 0, low_bits(3 * RING_ENTRIES), 64), 0);
		CHECK_EQUAL(signal_of(&domain, 0, 0), low_bits(3 * RING_ENTRIES));
	}
	rank_sync(self);
	CHECK_OK(rail_rma_disarm(domain.rma));
	domain_close(&domain);
}

static void an_idle_armed_domain_costs_little(struct rank *self)
{
	struct domain domain = domain_open(self, OPTIONS(.signals = 1), 8);
	rail_dev dev = domain_arm(&domain);
	pid_t daemon = node_process(0)->pid;
	uint64_t start_ms = now_ms(), used_ns = process_cpu_ns(daemon);

	/* Arms nest. */
	domain_arm(&domain);
	CHECK_OK(rail_rma_disarm(domain.rma));
	sleep_ms(500);
	CHECK(process_cpu_ns(daemon) - used_ns < (now_ms() - start_ms) * NS_PER_MS / 8);
	CHECK_EQUAL(rail_dev_signal(&dev, 0, rail_in_world(0), rail_weak(0, 1)), 0);
	AWAIT(signal_of(&domain, 0, 0) == 1);
	CHECK_OK(rail_rma_disarm(domain.rma));
	AWAIT(process_rests(daemon));
	domain_close(&domain);
}

static const struct scenario scenarios[] = {
	SCENARIO(every_call_works, "001"),
	SCENARIO(a_seen_signal_implies_its_data, "00", WITH(DEVICE_CALLS)),
	SCENARIO(a_seen_signal_implies_its_data, "01", WITH(DEVICE_CALLS), TWO_RAILS),
	SCENARIO(a_seen_signal_implies_its_data, "001", WITH(HOST_CALLS), TWO_RAILS),
	PAIR_HERE_AND_ACROSS(a_full_ring_pushes_back),
	SCENARIO(an_idle_armed_domain_costs_little, "0"),
	/* Last, since the test stays in its own network. */
	DRIVEN(with_a_slow_rail, "01", .main = a_seen_signal_implies_its_data, WITH(DEVICE_CALLS),
	       TWO_RAILS),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
