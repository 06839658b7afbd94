/* What only a real NIC asks of the verbs fabric, on the model of one. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/clock.h"
#include "proxy/transport/verbs/state.h"
#include "tests/link/rig_fabric.h"
#include "tests/link/testing.h"
#include "tests/verbs/model.h"

#define PATIENCE_NS (60 * NS_PER_S)

struct end {
	struct transport_conn *conn;
	struct verbs *verbs;
	unsigned frames, landed;
	bool closed;
	struct fault why;
};

static struct poller *poller;
static struct fabric_net *net;
static struct end ends[2], *const a = &ends[0], *const b = &ends[1];
static struct fault fault;

/* The fabrics' clock stands still, so a fence that needs its time limit never ends. */
static void step(uint64_t deadline_ns)
{
	assert_true(clock_now_ns() < deadline_ns);
	poller_poll(poller, clock_now_ns());
	fabric_net_poll(net, 0, false);
}

#define UNTIL(condition)                                                         \
	for (uint64_t deadline_ns = clock_now_ns() + PATIENCE_NS; !(condition);) \
	step(deadline_ns)

static void on_frame(void *owner, UNUSED const void *data, UNUSED size_t bytes)
{
	((struct end *)owner)->frames++;
}

static void on_landed(void *owner, UNUSED uint32_t tag)
{
	((struct end *)owner)->landed++;
}

static void on_writable(UNUSED void *owner)
{
}

static void on_broken(void *owner)
{
	struct end *end = owner;

	end->why = verbs_conn_of(end->conn)->base.why_broken;
	end->conn->ops->close(end->conn);
}

static void on_closed(void *owner)
{
	((struct end *)owner)->closed = true;
}

static void send_frame(struct end *from)
{
	assert_int_equal(from->conn->ops->send(from->conn, "frame", 5, NULL, 0), 0);
	from->conn->ops->flush(from->conn);
}

static void connect_ends(void)
{
	static const struct transport_upcalls upcalls = {
		.frame = on_frame,
		.landed = on_landed,
		.writable = on_writable,
		.broken = on_broken,
		.closed = on_closed,
	};

	memset(ends, 0, sizeof(ends));
	fabric_net_connect(net, &a->conn, &b->conn);
	for (struct end *end = a; end <= b; end++) {
		end->verbs = verbs_conn_of(end->conn)->verbs;
		transport_start(end->conn, &upcalls, end);
		send_frame(end);
	}
	UNTIL(a->frames && b->frames);
}

static void begin(const char *medium)
{
	assert_string_equal(fabric_net_choose(medium, &fault) < 0 ? fault.text : "", "");
	net = fabric_net_new(poller);
	connect_ends();
}

static int tear_down(UNUSED void **state)
{
	if (net)
		fabric_net_free(net);
	net = NULL;
	return 0;
}

static void test_infiniband_with_little_room_to_inline(UNUSED void **state)
{
	begin("verbs:ib0,ib1");
	assert_string_equal(a->verbs->fabric.provider, "infiniband");
	assert_string_equal(a->verbs->fabric.detail,
			    "port 1, GID 0 (InfiniBand fe80::1), LID 1, MTU 4096");
	assert_in_range(verbs_conn_of(a->conn)->sender.inline_bytes, 48, 96);
}

static void test_roce_v1_on_a_nic_with_many_ports(UNUSED void **state)
{
	begin("verbs:roce0,roce1");
	assert_string_equal(b->verbs->fabric.detail, "port 1, GID 0 (RoCE v1 fe80::4), MTU 1024");
}

static void test_the_whole_completion_queue_is_counted(UNUSED void **state)
{
	begin("verbs:ib0,ib1");
	assert_int_equal(a->verbs->cq->cqe, 4095);
	assert_int_equal(a->verbs->fabric.own_pinned_bytes, a->verbs->receives.bytes + 256 * KIB);
}

static void test_fences_amid_traffic_lose_no_receive_buffer(UNUSED void **state)
{
	begin("verbs:ib0,ib1");
	model_lost_receives = 0;
	for (int round = 0; round < 12; round++) {
		for (int i = 0; i < VERBS_CREDITS - 1; i++)
			send_frame(a);
		UNTIL(b->frames > 1);
		b->conn->ops->close(b->conn);
		UNTIL(a->closed && b->closed);
		connect_ends();
	}
	assert_int_equal(model_lost_receives, 0);
}

static void test_a_new_lid_breaks_connections(UNUSED void **state)
{
	begin("verbs:ib0,ib1");
	model_change_lid(a->verbs->context);
	UNTIL(a->closed && b->closed);
	assert_string_equal(a->why.text, "ib0: the port's LID changed");
	connect_ends();
}

static void test_a_lost_device_is_fenced_without_its_help(UNUSED void **state)
{
	struct fabric_offer offer;
	struct fabric_conn *conn;

	begin("verbs:ib0,ib1");
	send_frame(a);
	model_unplug(a->verbs->context);
	UNTIL(a->closed && b->closed);
	assert_string_equal(a->why.text, "ib0: local catastrophic error");
	assert_int_equal(verbs_fabric.create(&a->verbs->fabric, &conn, &offer, &fault), -EIO);
	assert_non_null(strstr(fault.text, "restart raild"));
}

static void write_word(const char *source, void *local, struct transport_place place)
{
	assert_int_equal(a->conn->ops->write(a->conn, source, 4, local, &place, 0), 0);
	a->conn->ops->flush(a->conn);
}

/* The CPU cannot follow the spans' addresses, so even the smallest write must not be inlined. */
static void test_a_dmabuf_is_read_and_written_by_the_nic_alone(UNUSED void **state)
{
	struct device_span span = {
		.base = mmap(NULL, 64 * KIB, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0),
		.bytes = 64 * KIB,
		.dmabuf = memfd_create("device", MFD_CLOEXEC),
	};
	struct transport_pin pins[2];
	char found[5] = "";

	begin("verbs:ib0,ib1");
	assert_int_equal(ftruncate(span.dmabuf, (off_t)span.bytes), 0);
	assert_int_equal(pwrite(span.dmabuf, "data", 4, 100), 4);
	for (int i = 0; i < 2; i++)
		assert_int_equal(
			verbs_fabric.pin_device(&ends[i].verbs->fabric, &span, &pins[i], &fault),
			0);
	pins[1].place.address += 200;
	write_word((char *)span.base + 100, pins[0].local, pins[1].place);
	UNTIL(b->landed);
	assert_int_equal(pread(span.dmabuf, found, 4, 200), 4);
	assert_string_equal(found, "data");

	pins[1].place.address += span.bytes;
	write_word(span.base, pins[0].local, pins[1].place);
	UNTIL(a->closed && b->closed);
	assert_non_null(strstr(a->why.text, "remote access error"));
	for (int i = 0; i < 2; i++)
		verbs_fabric.unpin(&ends[i].verbs->fabric, &pins[i]);
	munmap(span.base, span.bytes);
	close(span.dmabuf);
}

static void test_a_qp_is_in_the_lane_that_was_asked_for(UNUSED void **state)
{
	struct fabric_spec spec = { "roce0", 1, .most_conns = 1, .lane = { 106, 3, MODEL_PKEYS } };
	const struct pair *pair;
	struct fabric_offer offer;
	struct fabric_conn *conn;
	struct fabric *fabric;

	assert_int_equal(verbs_fabric.open(&spec, &fabric, &fault), -ERANGE);
	assert_non_null(strstr(fault.text, "link.pkey_index"));
	spec.lane.pkey_index = MODEL_PKEYS - 1;
	assert_int_equal(verbs_fabric.open(&spec, &fabric, &fault), 0);
	assert_int_equal(verbs_fabric.create(fabric, &conn, &offer, &fault), 0);
	assert_int_equal(verbs_fabric.connect(conn, &offer, &fault), 0);
	pair = (const struct pair *)verbs_conn_of(&conn->conn)->qp;
	assert_int_equal(pair->to_receive.ah_attr.grh.traffic_class, 106);
	assert_int_equal(pair->to_receive.ah_attr.sl, 3);
	assert_int_equal(pair->pkey_index, MODEL_PKEYS - 1);
	verbs_fabric.destroy(conn);
	verbs_fabric.close(fabric);
}

#define TEST(name) cmocka_unit_test_teardown(name, tear_down)

int main(void)
{
	const struct CMUnitTest tests[] = {
		TEST(test_infiniband_with_little_room_to_inline),
		TEST(test_roce_v1_on_a_nic_with_many_ports),
		TEST(test_the_whole_completion_queue_is_counted),
		TEST(test_fences_amid_traffic_lose_no_receive_buffer),
		TEST(test_a_new_lid_breaks_connections),
		TEST(test_a_lost_device_is_fenced_without_its_help),
		TEST(test_a_dmabuf_is_read_and_written_by_the_nic_alone),
		TEST(test_a_qp_is_in_the_lane_that_was_asked_for),
	};
	int failures;

	if (poller_new(&poller) < 0)
		return EXIT_FAILURE;
	failures = cmocka_run_group_tests(tests, NULL, NULL);
	poller_free(poller);
	return failures;
}
