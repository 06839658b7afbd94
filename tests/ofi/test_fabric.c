/*
 * What the conformance suite cannot see, over the provider that the argument names: sleep, dead
 * peers, the fence itself, refusals, and what libfabric leaves behind.
 */
#include <glob.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "proxy/transport/fabric.h"
#include "proxy/transport/ofi/wire.h"
#include "tests/link/random.h"
#include "tests/link/testing.h"

#define EXIT_SKIPPED 77
#define CHUNKS 8
#define MEMORY_BYTES (CHUNKS * TRANSPORT_CHUNK_BYTES)
#define PATIENCE_NS (20 * NS_PER_S)
#define SPENT 0xdd

struct end {
	struct fabric *fabric;
	struct fabric_conn *made;
	struct transport_conn *conn;
	struct fabric_offer offer;
	unsigned char *memory;
	struct transport_pin pin;
	bool dead; /* gets no polls */
	bool broken, closed, released;
	uint32_t frames, landed; /* a count, and a bit for each chunk */
};

static const struct fabric_ops *const ofi = &ofi_fabric;
static struct fabric_spec spec = { .address = { .version = 4, .bytes = { 127, 0, 0, 1 } } };
static struct poller *poller;
static struct worker *worker;
static struct end ends[2], *const a = &ends[0], *const b = &ends[1];
static struct fault fault;
/* The fabrics' clock. It stands still while this thread waits for a CPU. */
static uint64_t now_ns;
static uint64_t haste; /* how many times faster than real time it runs in a sleep */
static uint32_t sleeps;

#define assert_works(call) assert_string_equal((call) == 0 ? "" : fault.text, "")
#define assert_says(text, words) assert_string_equal(strstr(text, words) ? (words) : (text), words)

#define UNTIL(condition)                                                             \
	for (uint64_t limit_ns = clock_now_ns() + PATIENCE_NS; !(condition); step()) \
	assert_true(clock_now_ns() < limit_ns)

static unsigned char byte_at(size_t position)
{
	return (unsigned char)(position % 211);
}

static void on_frame(void *owner, const void *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		assert_true(((const unsigned char *)data)[i] == byte_at(i));
	((struct end *)owner)->frames++;
}

/* Tags count down from the highest, so that all 32 bits are used. */
static void on_landed(void *owner, uint32_t tag)
{
	struct end *end = owner;
	size_t first = ~tag * TRANSPORT_CHUNK_BYTES, at = first;

	assert_in_range(~tag, 0, CHUNKS - 1);
	while (at < first + TRANSPORT_CHUNK_BYTES && end->memory[at] == byte_at(at))
		at++;
	assert_int_equal(at - first, TRANSPORT_CHUNK_BYTES);
	end->landed |= 1U << ~tag;
}

static void on_writable(UNUSED void *owner)
{
}

static void on_broken(void *owner)
{
	((struct end *)owner)->broken = true;
}

static void on_closed(void *owner)
{
	((struct end *)owner)->closed = true;
}

static void on_released(struct fabric_conn *conn)
{
	((struct end *)conn->token)->released = true;
}

static const struct transport_upcalls upcalls = {
	.frame = on_frame,
	.landed = on_landed,
	.writable = on_writable,
	.broken = on_broken,
	.closed = on_closed,
};

/* One round of a proxy thread that sleeps whenever it may, for `longest_ns` at most. */
static void step_within(uint64_t longest_ns)
{
	uint64_t due_ns = now_ns + longest_ns, before_ns = clock_now_ns();
	bool moved = worker_collect(worker);

	for (struct end *end = a; end <= b; end++)
		moved |= !end->dead && ofi->poll(end->fabric, now_ns);
	for (struct end *end = a; end <= b; end++) {
		uint64_t rest_ns = moved       ? now_ns
				   : end->dead ? NEVER
					       : ofi->rest(end->fabric, now_ns);

		due_ns = MIN(due_ns, rest_ns);
	}
	sleeps++;
	poller_sleep(poller, now_ns, now_ns + (due_ns - now_ns) / haste);
	now_ns += MIN((clock_now_ns() - before_ns) * haste, due_ns - now_ns + 100 * NS_PER_US);
}

static void step(void)
{
	step_within(20 * NS_PER_MS);
}

static void pass(uint64_t delay_ns)
{
	uint64_t end_ns = now_ns + delay_ns;

	while (now_ns < end_ns)
		step_within(end_ns - now_ns);
}

static void send_frame(struct end *from, size_t bytes)
{
	static unsigned char frame[TRANSPORT_FRAME_BYTES];
	size_t head_bytes = MIN(bytes, TRANSPORT_HEAD_BYTES);

	for (size_t i = 0; i < bytes; i++)
		frame[i] = byte_at(i);
	UNTIL(!from->conn->ops->send(from->conn, frame, head_bytes, frame + head_bytes,
				     bytes - head_bytes));
	from->conn->ops->flush(from->conn);
}

/* All of a's memory, to b's. */
static void write_chunks(void)
{
	for (size_t at = 0; at < MEMORY_BYTES; at++)
		a->memory[at] = byte_at(at);
	for (uint32_t i = 0; i < CHUNKS; i++) {
		size_t at = i * TRANSPORT_CHUNK_BYTES;
		struct transport_place place = { b->pin.place.address + at, b->pin.place.key };

		assert_int_equal(a->conn->ops->write(a->conn, a->memory + at, TRANSPORT_CHUNK_BYTES,
						     a->pin.local, &place, ~i),
				 0);
	}
	a->conn->ops->flush(a->conn);
}

static int set_up(UNUSED void **state)
{
	assert_true(!poller_new(&poller) && !worker_new("test-worker", &worker));
	now_ns = NS_PER_S;
	haste = 1;
	for (struct end *end = a; end <= b; end++) {
		*end = (struct end){ .memory = calloc(1, MEMORY_BYTES) };
		assert_works(ofi->open(&spec, &end->fabric, &fault));
		assert_int_equal(ofi->start(end->fabric, poller, worker), 0);
		assert_works(ofi->pin(end->fabric, end->memory, MEMORY_BYTES, &end->pin, &fault));
		assert_works(ofi->create(end->fabric, &end->made, &end->offer, &fault));
		end->conn = &end->made->conn;
		end->made->released = on_released;
		end->made->token = end;
	}
	return 0;
}

static int tear_down(UNUSED void **state)
{
	worker_free(worker);
	for (struct end *end = a; end <= b; end++) {
		ofi->stop(end->fabric);
		ofi->destroy(end->made);
		ofi->unpin(end->fabric, &end->pin);
		ofi->close(end->fabric);
		free(end->memory);
	}
	poller_free(poller);
	return 0;
}

static void adopt_both(void)
{
	assert_works(ofi->connect(b->made, &a->offer, &fault));
	assert_works(ofi->connect(a->made, &b->offer, &fault));
	ofi->adopt(b->made);
	ofi->adopt(a->made);
}

/* Leaves nothing unacknowledged. */
static void meet(void)
{
	adopt_both();
	transport_start(a->conn, &upcalls, a);
	transport_start(b->conn, &upcalls, b);
	send_frame(a, 1);
	UNTIL(b->frames == 1);
	haste = 5;
	pass(250 * NS_PER_MS);
}

static void test_frames_of_every_length_arrive(UNUSED void **state)
{
	uint64_t seed = 4;
	uint32_t sent = 1;

	meet();
	for (size_t bytes = OFI_PAYLOAD_BYTES - 24; bytes < OFI_PAYLOAD_BYTES + 24; bytes++, sent++)
		send_frame(a, bytes);
	for (; sent < 300; sent++)
		send_frame(a, TRANSPORT_FRAME_BYTES - random_below(&seed, sent % 2 ? 33 * KIB : 2));
	UNTIL(b->frames == sent);
	assert_int_equal(a->made->activity, sent);
	assert_int_equal(b->made->activity, sent);
}

static void test_traffic_waits_for_start(UNUSED void **state)
{
	adopt_both();
	transport_start(a->conn, &upcalls, a);
	send_frame(a, 100);
	write_chunks();
	pass(50 * NS_PER_MS);
	transport_start(b->conn, &upcalls, b);
	UNTIL(b->frames == 1 && b->landed == low_bits(CHUNKS));
}

static void test_idle_ends_sleep_and_are_woken(UNUSED void **state)
{
	uint64_t sent_ns;

	meet();
	/* rxm has a wait object. The others are polled, and less often as time passes. */
	sleeps = 0;
	pass(500 * NS_PER_MS);
	assert_in_range(sleeps, 1, strstr(a->fabric->provider, "ofi_rxm") ? 10 : 200);
	send_frame(b, 8);
	/* Each sleep is as long as the fabrics allow, so a lost wake-up is not made good. */
	for (sent_ns = now_ns; !a->frames; step_within(NS_PER_S))
		assert_true(now_ns - sent_ns < 150 * NS_PER_MS);
	assert_false(a->broken || b->broken);
}

static void check_a_gives_up(void)
{
	uint64_t died_ns = now_ns;

	UNTIL(a->broken);
	assert_in_range(now_ns - died_ns, 900 * NS_PER_MS, 1300 * NS_PER_MS);
	a->conn->ops->close(a->conn);
	UNTIL(a->released);
	assert_true(a->closed);
	assert_int_equal(a->made->why_broken.code, FAULT_LINK);
	assert_says(a->made->why_broken.text, "does not answer");
}

static void test_a_sender_finds_its_peer_dead(UNUSED void **state)
{
	meet();
	b->dead = true;
	send_frame(a, 8);
	check_a_gives_up();
}

static void test_a_receiver_waits_for_the_living_only(UNUSED void **state)
{
	meet();
	a->conn->expects_writes = true;
	/* Skipping time leaves each probe its answer, and takes the wait far past the limit. */
	for (int i = 0; i < 10; i++) {
		now_ns += 300 * NS_PER_MS;
		pass(25 * NS_PER_MS);
	}
	assert_false(a->broken);
	send_frame(b, 8);
	UNTIL(a->frames);
	b->dead = true;
	check_a_gives_up();
}

static void close_and_spend(struct end *end)
{
	end->conn->ops->close(end->conn);
	UNTIL(end->released);
	memset(end->memory, SPENT, MEMORY_BYTES);
}

static void test_nothing_lands_after_the_fence(UNUSED void **state)
{
	meet();
	a->dead = true;
	write_chunks();
	close_and_spend(b);
	a->dead = false;
	UNTIL(a->broken);
	assert_true(b->memory[0] == SPENT && !memcmp(b->memory, b->memory + 1, MEMORY_BYTES - 1));
}

static void test_nothing_is_read_after_the_fence(UNUSED void **state)
{
	meet();
	b->dead = true;
	write_chunks();
	close_and_spend(a);
	b->dead = false;
	pass(100 * NS_PER_MS);
	assert_null(memchr(b->memory, SPENT, MEMORY_BYTES));
}

static void test_an_interrupt_blames_nobody(UNUSED void **state)
{
	adopt_both();
	transport_start(a->conn, &upcalls, a);
	ofi->interrupt(a->made);
	ofi->interrupt(b->made);
	assert_false(a->broken);
	UNTIL(a->broken && b->released);
	close_and_spend(a);
	ofi->interrupt(a->made);
	assert_true(a->closed && !b->closed);
	assert_int_equal(a->made->why_broken.code, 0);
}

static void *pin_repeatedly(void *stop)
{
	static char memory[64 * KIB];
	struct transport_pin pin;
	struct fault own;

	do {
		if (ofi->pin(b->fabric, memory, sizeof(memory), &pin, &own) < 0)
			return stop;
		ofi->unpin(b->fabric, &pin);
		usleep(20);
	} while (!*(_Atomic bool *)stop);
	return NULL;
}

static void test_memory_is_pinned_beside_traffic(UNUSED void **state)
{
	static _Atomic bool stop;
	pthread_t thread;
	void *failed;

	meet();
	assert_int_equal(pthread_create(&thread, NULL, pin_repeatedly, &stop), 0);
	for (int round = 0; round < 4; round++) {
		b->landed = 0;
		write_chunks();
		UNTIL(b->landed == low_bits(CHUNKS));
	}
	stop = true;
	pthread_join(thread, &failed);
	assert_null(failed);
}

/* Its name is an address that the CPU cannot follow. */
static void make_device_memory(struct device_span *span)
{
	*span = (struct device_span){
		.base = mmap(NULL, TRANSPORT_CHUNK_BYTES, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS,
			     -1, 0),
		.bytes = TRANSPORT_CHUNK_BYTES,
		.dmabuf = memfd_create("device", MFD_CLOEXEC),
	};
	assert_true(span->base != MAP_FAILED && span->dmabuf >= 0);
	assert_int_equal(ftruncate(span->dmabuf, TRANSPORT_CHUNK_BYTES), 0);
}

static void on_landed_on_device(void *owner, UNUSED uint32_t tag)
{
	((struct end *)owner)->landed++;
}

static void write_between_devices(const struct device_span spans[2])
{
	static const struct transport_upcalls on_device = { .landed = on_landed_on_device,
							    .writable = on_writable };
	struct transport_pin pins[2];
	char found[5] = "";

	assert_works(ofi->pin_device(a->fabric, &spans[0], &pins[0], &fault));
	assert_works(ofi->pin_device(b->fabric, &spans[1], &pins[1], &fault));
	assert_int_equal(pwrite(spans[0].dmabuf, "data", 4, 100), 4);
	meet();
	b->conn->upcalls = &on_device;
	pins[1].place.address += 200;
	UNTIL(a->conn->ops->write(a->conn, (char *)spans[0].base + 100, 4, pins[0].local,
				  &pins[1].place, 0) == 0);
	a->conn->ops->flush(a->conn);
	UNTIL(b->landed);
	assert_int_equal(pread(spans[1].dmabuf, found, 4, 200), 4);
	assert_string_equal(found, "data");
	pins[1].place.address += TRANSPORT_CHUNK_BYTES;
	UNTIL(a->conn->ops->write(a->conn, spans[0].base, 4, pins[0].local, &pins[1].place, 0) ==
	      0);
	a->conn->ops->flush(a->conn);
	UNTIL(a->broken);
	assert_says(a->made->why_broken.text, "Invalid argument (provider code 7)");
	ofi->unpin(a->fabric, &pins[0]);
	ofi->unpin(b->fabric, &pins[1]);
}

static void test_device_memory_is_moved_or_refused(void **state)
{
	struct device_span spans[2];
	struct transport_pin pin;

	spec.wants_devices = true;
	set_up(state);
	spec.wants_devices = false;
	make_device_memory(&spans[0]);
	make_device_memory(&spans[1]);
	if (!strcmp(spec.provider, "efa-direct") && !getenv("MODEL_LACKS_PEER_ACCESS")) {
		write_between_devices(spans);
	} else {
		assert_true(ofi->pin_device(a->fabric, &spans[0], &pin, &fault) < 0);
		assert_says(fault.text, "takes no GPU memory");
		meet();
	}
	for (size_t i = 0; i < ARRAY_SIZE(spans); i++) {
		munmap(spans[i].base, spans[i].bytes);
		close(spans[i].dmabuf);
	}
	tear_down(state);
}

static void test_a_nic_without_peer_access_takes_no_device_memory(void **state)
{
	setenv("MODEL_LACKS_PEER_ACCESS", "1", 1);
	test_device_memory_is_moved_or_refused(state);
	unsetenv("MODEL_LACKS_PEER_ACCESS");
}

static void check_refused(const struct ofi_offer *offer, const char *words)
{
	assert_int_equal(ofi->connect(a->made, (const struct fabric_offer *)offer, &fault),
			 -EPROTO);
	assert_says(fault.text, words);
}

static void test_bad_offers_are_refused(UNUSED void **state)
{
	struct ofi_offer good, bad = { 0 };

	memcpy(&good, &b->offer, sizeof(good));
	check_refused(&bad, "link.transport");
	bad = good;
	bad.address_bytes = OFI_ADDRESS_BYTES + 1;
	check_refused(&bad, "link.transport");
	bad = good;
	memset(bad.provider, 'x', sizeof(bad.provider));
	check_refused(&bad, "xxx and this node uses");
	bad = good;
	bad.address_format = UINT16_MAX;
	check_refused(&bad, "kind of address");
}

static void test_what_is_missing_is_named(UNUSED void **state)
{
	struct fabric_spec wrong = spec;
	struct fabric *fabric;

	wrong.provider = "pigeon";
	assert_int_equal(ofi->open(&wrong, &fabric, &fault), -ENODEV);
	assert_says(fault.text, "\"pigeon\"");
	wrong.provider = NULL;
	wrong.device = "model";
	assert_int_equal(ofi->open(&wrong, &fabric, &fault), -ENODEV);
	assert_says(fault.text, "device model");
}

static size_t count_paths(const char *pattern)
{
	glob_t paths = { 0 };
	size_t count;

	glob(pattern, 0, NULL, &paths);
	count = paths.gl_pathc;
	globfree(&paths);
	return count;
}

static void test_nothing_is_left_behind(void **state)
{
	size_t descriptors = count_paths("/proc/self/fd/*");
	char own_files[32];

	snprintf(own_files, sizeof(own_files), "/dev/shm/%d:*", getpid());
	set_up(state);
	meet();
	write_chunks();
	assert_int_equal(count_paths(own_files), strcmp(spec.provider, "shm") ? 0 : 2);
	tear_down(state);
	assert_int_equal(count_paths(own_files), 0);
	assert_int_equal(count_paths("/proc/self/fd/*"), descriptors);
}

/* Loads the library, before cmocka takes over the signals. Zero, or the status to exit with. */
static int check_loading(const char *conventions)
{
	struct sigaction action;
	struct fabric *fabric;
	int r = ofi->open(&spec, &fabric, &fault);

	if (r < 0) {
		fprintf(stderr, "%s%s\n", r == -ENOSYS ? "skipped: " : "", fault.text);
		return r == -ENOSYS ? EXIT_SKIPPED : 1;
	}
	printf("%s: %s\n", fabric->provider, fabric->detail);
	r = !strstr(fabric->detail, conventions);
	if (r)
		fprintf(stderr, "this provider was to exercise %s\n", conventions);
	ofi->close(fabric);
	if (sigaction(SIGTERM, NULL, &action) < 0 || action.sa_handler != SIG_DFL) {
		fprintf(stderr, "loading libfabric installed a handler for SIGTERM\n");
		r = 1;
	}
	return r;
}

#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		TEST(test_frames_of_every_length_arrive),
		TEST(test_traffic_waits_for_start),
		TEST(test_idle_ends_sleep_and_are_woken),
		TEST(test_a_sender_finds_its_peer_dead),
		TEST(test_a_receiver_waits_for_the_living_only),
		TEST(test_nothing_lands_after_the_fence),
		TEST(test_nothing_is_read_after_the_fence),
		TEST(test_an_interrupt_blames_nobody),
		TEST(test_memory_is_pinned_beside_traffic),
		TEST(test_bad_offers_are_refused),
		cmocka_unit_test(test_device_memory_is_moved_or_refused),
		cmocka_unit_test(test_a_nic_without_peer_access_takes_no_device_memory),
		cmocka_unit_test(test_what_is_missing_is_named),
		cmocka_unit_test(test_nothing_is_left_behind),
	};
	int status;

	if (argc < 3 || argc > 4) {
		fprintf(stderr, "usage: %s PROVIDER CONVENTIONS [ADDRESS]\n", argv[0]);
		return 2;
	}
	spec.provider = argv[1];
	if (argc == 4 && address_resolve_local(argv[3], &spec.address, &fault) < 0) {
		fprintf(stderr, "%s\n", fault.text);
		return 2;
	}
	status = check_loading(argv[2]);
	return status ? status : cmocka_run_group_tests(tests, NULL, NULL);
}
