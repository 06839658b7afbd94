/* The rig's hosts, its spy between link and transport, and its network. */
#include "tests/link/rig.h"

#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "proxy/link/state.h"
#include "tests/link/random.h"
#include "tests/link/spy.h"

#define NO_FLOW UINT32_MAX
#define SPENT 0xdd

struct message {
	uint32_t number, bytes;
	uint32_t arrived_flow;
};

static struct rig *the_rig;

static void require(bool done, const char *what)
{
	if (done)
		return;
	fprintf(stderr, "the rig could not %s\n", what);
	abort();
}

static void expect(bool kept, const char *violation)
{
	if (!kept && !the_rig->violation)
		the_rig->violation = violation;
}

static void fill(char *data, size_t bytes, uint64_t seed)
{
	for (size_t at = 0; at < bytes; at += 8) {
		uint64_t word = random_next(&seed);

		memcpy(data + at, &word, MIN(8, bytes - at));
	}
}

static bool matches(const char *data, size_t bytes, uint64_t seed)
{
	for (size_t at = 0; at < bytes; at += 8) {
		uint64_t word = random_next(&seed);

		if (memcmp(data + at, &word, MIN(8, bytes - at)) != 0)
			return false;
	}
	return true;
}

static void send_due(struct side *side)
{
	while (!side->refused && side->messages_sent < side->messages_due) {
		size_t longest = MAX(side->longest_message, sizeof(struct message));
		size_t bytes = random_below(&the_rig->random, longest + longest / 8);
		struct message *message;

		bytes = CLAMP(bytes, sizeof(*message), longest);
		message = link_reserve(side->link, bytes);
		side->refused = !message;
		if (!message)
			return;
		*message = (struct message){ side->messages_sent++, (uint32_t)bytes, NO_FLOW };
		if (side->notices_sent < side->notices_due)
			message->arrived_flow = side->notices[side->notices_sent++];
		fill((char *)(message + 1), bytes - sizeof(*message), message->number);
		link_commit(side->link, bytes);
	}
}

void rig_send(struct side *from, uint32_t count, size_t longest)
{
	from->messages_due += count;
	from->longest_message = longest;
	send_due(from);
}

static void on_message(void *context, const void *data, size_t bytes)
{
	struct side *side = context;
	const struct message *message = data;

	expect((uintptr_t)data % 8 == 0, "a message is misaligned");
	expect(message->number == side->messages_taken++, "a message is lost, repeated or late");
	expect(message->bytes == bytes && matches((const char *)(message + 1),
						  bytes - sizeof(*message), message->number),
	       "a message is damaged");
	if (message->arrived_flow < RIG_FLOWS)
		expect(the_rig->flows[message->arrived_flow].source_result != PENDING,
		       "a message from a receive's `done` overtook the last ACK");
}

static struct link_transfer *on_source(UNUSED void *context, const struct link_source_id *id)
{
	struct flow *flow = &the_rig->flows[id->words[0]];

	return flow->source_result == PENDING && !flow->hidden ? &flow->source : NULL;
}

static void on_writable(void *context)
{
	struct side *side = context;

	side->writable_calls++;
	side->refused = false;
	send_due(side);
}

static void on_hopeless(UNUSED void *context, UNUSED uint32_t rail)
{
	abort(); /* neither side sends what the other must reject */
}

static void on_wanted(void *context, UNUSED uint32_t rail, uint32_t epoch)
{
	((struct side *)context)->wanted_calls++;
	the_rig->dial |= epoch == the_rig->epoch;
}

static void on_active(void *context)
{
	((struct side *)context)->active = true;
}

static void on_source_done(struct link_transfer *transfer, int result)
{
	struct flow *flow = CONTAINER_OF(transfer, struct flow, source);

	expect(flow->source_result == PENDING, "a source ended twice");
	expect(result || flow->receive_result != PENDING, "a source ended before its receive");
	flow->source_result = result;
	memset(transfer->data, ~SPENT, transfer->bytes);
}

static void on_receive_done(struct link_transfer *transfer, int result)
{
	struct flow *flow = CONTAINER_OF(transfer, struct flow, receive);
	struct side *side = flow->from->peer;
	uint32_t index = (uint32_t)(flow - the_rig->flows);

	expect(flow->receive_result == PENDING, "a receive ended twice");
	expect(result || matches(transfer->data, transfer->bytes, index), "a transfer is damaged");
	flow->receive_result = result;
	memset(transfer->data, SPENT, transfer->bytes);
	if (!result) {
		side->notices[side->notices_due++] = index;
		rig_send(side, 1, side->longest_message);
	}
}

static void pin(const struct side *side, struct link_transfer *transfer)
{
	transfer->memory = fabric_net_pin(the_rig->fabrics, side != the_rig->sides, transfer->data,
					  transfer->bytes);
}

struct link_stake *rig_job(struct rig *rig, const char *name, uint32_t weight)
{
	struct share_terms terms = { .job = name, .job_weight = weight };
	struct link_stake *stake = &rig->stakes[rig->stake_count++];

	require(rig->stake_count <= RIG_JOBS, "hold so many jobs");
	require(!share_get(rig->shares, 0, &terms, &stake->on_link), "allocate");
	return stake;
}

static struct flow *make_flow(struct side *from, uint64_t bytes, struct link_stake *stake)
{
	struct link_source_id id = { { the_rig->flow_count++ } };
	struct flow *flow = &the_rig->flows[id.words[0]];

	require(the_rig->flow_count <= RIG_FLOWS, "hold so many flows");
	stake = stake ? stake : the_rig->stakes;
	*flow = (struct flow){
		.from = from,
		.source = { malloc(bytes), bytes, stake, .done = on_source_done },
		.receive = { calloc(1, bytes), bytes, stake, .done = on_receive_done },
		.source_result = PENDING,
		.receive_result = PENDING,
	};
	require(flow->source.data && flow->receive.data, "allocate");
	fill(flow->source.data, bytes, id.words[0]);
	if (the_rig->fabrics) {
		pin(from, &flow->source);
		pin(from->peer, &flow->receive);
	}
	return flow;
}

static struct link_source_id id_of(const struct flow *flow)
{
	return (struct link_source_id){ { (uint64_t)(flow - the_rig->flows) } };
}

void rig_fetch(struct flow *flow)
{
	struct link_source_id id = id_of(flow);

	link_receive(flow->from->peer->link, &flow->receive, &id);
}

struct flow *rig_transfer(struct side *from, uint64_t bytes, struct link_stake *stake)
{
	struct flow *flow = make_flow(from, bytes, stake);

	rig_fetch(flow);
	return flow;
}

struct flow *rig_offer(struct side *from, uint64_t bytes)
{
	struct flow *flow = make_flow(from, bytes, NULL);
	struct link_source_id id = id_of(flow);

	require(link_offer(from->link, &flow->source, &id, true), "offer");
	return flow;
}

void rig_cancel_source(struct flow *flow)
{
	if (flow->source_result == PENDING)
		link_cancel(flow->from->link, &flow->source);
}

void rig_cancel_receive(struct flow *flow)
{
	if (flow->receive_result == PENDING)
		link_cancel(flow->from->peer->link, &flow->receive);
}

struct link_stats rig_stats(const struct side *side)
{
	struct link_stats stats;

	link_get_stats(side->link, 0, &stats);
	return stats;
}

/* The spy sees what reconnecting would hide: needless writes, and frames that a link rejects. */
static struct spy spy;

static struct side *side_of(const struct link_path *path)
{
	return &the_rig->sides[path->link != the_rig->sides[0].link];
}

static void spy_frame(void *owner, const void *data, size_t bytes)
{
	spy.real_upcalls->frame(owner, data, bytes);
	expect(rig_stats(side_of(owner)).up, "a link rejected its peer's frame");
}

static void *spy_locate(void *owner, uint32_t tag, size_t bytes)
{
	void *memory = spy.real_upcalls->locate(owner, tag, bytes);

	expect(memory, "a link had no place for its peer's write");
	return memory;
}

static void spy_landed(void *owner, uint32_t tag)
{
	side_of(owner)->landed_tags[tag % LINK_PLACES] = tag;
	spy.real_upcalls->landed(owner, tag);
	expect(rig_stats(side_of(owner)).up, "a link rejected its peer's write");
}

static int spy_write(struct transport_conn *conn, const void *source, size_t bytes, void *local,
		     const struct transport_place *place, uint32_t tag)
{
	expect(side_of(conn->owner)->peer->landed_tags[tag % LINK_PLACES] != tag,
	       "a chunk that had landed was sent again");
	return spy.real_ops->write(conn, source, bytes, local, place, tag);
}

static struct spy spy = {
	.frame = spy_frame, .locate = spy_locate, .landed = spy_landed, .write = spy_write
};

void rig_socket_pair(int fds[2])
{
	struct sockaddr_in address = { AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	struct sockaddr *name = (struct sockaddr *)&address;
	socklen_t length = sizeof(address);
	int listener = socket(AF_INET, SOCK_STREAM, 0);

	fds[0] = socket(AF_INET, SOCK_STREAM, 0);
	require(!bind(listener, name, length) && !listen(listener, 1) &&
			!getsockname(listener, name, &length) && !connect(fds[0], name, length),
		"connect on loopback");
	fds[1] = accept(listener, NULL, NULL);
	close(listener);
}

static void dial_sockets(struct rig *rig)
{
	int fds[2], buffer_bytes = (int)(64 * KIB) << random_below(&rig->random, 4);

	if (rig->loops)
		require(!socketpair(AF_UNIX, SOCK_STREAM, 0, fds), "make a socketpair");
	else
		rig_socket_pair(fds);
	/* Small buffers make sends block, and records arrive in pieces. */
	setsockopt(fds[0], SOL_SOCKET, SO_SNDBUF, &buffer_bytes, sizeof(buffer_bytes));
	if (rig->socket >= 0)
		close(rig->socket);
	rig->socket = dup(fds[0]);
	require(!tcp_adopt(rig->tcp, fds[0], fds[rig->loops], &rig->sides[0].dialled), "adopt");
	if (!rig->loops)
		require(!tcp_adopt(rig->tcp, fds[1], fds[1], &rig->sides[1].dialled), "adopt");
}

static void dial(struct rig *rig)
{
	rig->dial = false;
	rig->epoch++;
	for (int i = 0; i < 2; i++) {
		if (rig->sides[i].dialled)
			transport_discard(rig->sides[i].dialled);
		rig->sides[i].attach_ns = rig->now_ns + random_below(&rig->random, 300 * NS_PER_US);
	}
	if (rig->fabrics)
		fabric_net_connect(rig->fabrics, &rig->sides[0].dialled,
				   rig->loops ? NULL : &rig->sides[1].dialled);
	else if (rig->medium != MEDIUM_MEMORY)
		dial_sockets(rig);
	else if (rig->loops)
		memory_net_loop(rig->net, &rig->sides[0].dialled);
	else
		memory_net_connect(rig->net, &rig->sides[0].dialled, &rig->sides[1].dialled);
}

bool rig_cut(struct rig *rig, enum memory_cut kind)
{
	if (rig->net)
		return memory_net_cut(rig->net, kind);
	if (rig->fabrics)
		return fabric_net_cut(rig->fabrics, !rig->loops && random_below(&rig->random, 2));
	return shutdown(rig->socket, SHUT_RDWR) == 0;
}

static uint64_t next_due_ns(const struct rig *rig)
{
	uint64_t due_ns = rig->dial && !rig->offline ? 0 : memory_net_deadline(rig->net);

	for (int i = 0; i < 2; i++) {
		const struct side *side = &rig->sides[i];

		if (!side->frozen)
			due_ns = MIN(due_ns, side->active ? 0 : link_deadline(side->link));
		if (side->dialled)
			due_ns = MIN(due_ns, side->attach_ns);
	}
	return due_ns == NEVER ? rig->now_ns : MAX(due_ns, rig->now_ns);
}

static void step_side(struct rig *rig, struct side *side)
{
	if (side->dialled && side->attach_ns <= rig->now_ns) {
		spy_on(&spy, side->dialled);
		link_attach(side->link, 0, side->dialled, rig->epoch);
		side->dialled = NULL;
	}
	if (!side->frozen && (side->active || link_deadline(side->link) <= rig->now_ns)) {
		side->active = false;
		link_progress(side->link, rig->now_ns);
	}
}

/* Leaves out long waits for the CPU, so that a busy machine sets off no timeout. */
static void follow_real_time(struct rig *rig)
{
	uint64_t real_ns = clock_now_ns();

	rig->now_ns += rig_scaled(MIN(real_ns - rig->real_ns, 100 * NS_PER_US));
	rig->real_ns = real_ns;
}

void rig_step(struct rig *rig)
{
	if (rig->net) {
		rig->now_ns = next_due_ns(rig);
		memory_net_advance(rig->net, rig->now_ns);
	} else if (rig->fabrics) {
		uint64_t before_ns = rig->now_ns;

		follow_real_time(rig);
		poller_poll(rig->poller, rig->now_ns);
		fabric_net_poll(rig->fabrics, rig->now_ns - before_ns,
				!random_below(&rig->random, 4));
	} else {
		/* Leaves hot connections to the poller, as a thread does before it sleeps. */
		if (!random_below(&rig->random, 4))
			tcp_rest(rig->tcp);
		follow_real_time(rig);
		poller_poll(rig->poller, rig->now_ns);
		tcp_poll(rig->tcp, rig->now_ns);
	}
	if (rig->dial && !rig->offline)
		dial(rig);
	step_side(rig, &rig->sides[0]);
	step_side(rig, &rig->sides[1]);
}

void rig_skip(struct rig *rig, uint64_t delay_ns)
{
	rig->now_ns += delay_ns;
}

static bool is_finished(const struct rig *rig)
{
	for (uint32_t i = 0; i < rig->flow_count; i++)
		if (rig->flows[i].source_result == PENDING ||
		    rig->flows[i].receive_result == PENDING)
			return false;
	for (int i = 0; i < 2; i++) {
		const struct side *side = &rig->sides[i];

		if (side->messages_due && side->peer->messages_taken < side->messages_due)
			return false;
		if (rig_stats(side).bytes_unacknowledged)
			return false;
	}
	return true;
}

void rig_check_buffers(struct rig *rig)
{
	for (uint32_t i = 0; i < rig->flow_count; i++) {
		const struct link_transfer *receive = &rig->flows[i].receive;

		if (rig->flows[i].receive_result != PENDING)
			expect(receive->data[0] == (char)SPENT &&
				       !memcmp(receive->data, receive->data + 1,
					       receive->bytes - 1),
			       "a write landed after `done`");
	}
}

void rig_finish(struct rig *rig)
{
	RIG_UNTIL(rig, is_finished(rig));
	if (rig->net)
		RIG_UNTIL(rig, memory_net_deadline(rig->net) == NEVER);
	rig_check_buffers(rig);
}

struct rig *rig_new(enum medium medium, uint64_t seed, uint64_t bits_per_s)
{
	struct rig *rig = the_rig = calloc(1, sizeof(*rig));

	require(rig && !share_tree_new(&rig->shares), "allocate");
	rig_job(rig, "rig", 1);
	rig->medium = medium;
	rig->random = ~seed;
	rig->socket = -1;
	for (int i = 0; i < 2; i++) {
		struct link_host host = { on_message, on_source,   on_writable,	  on_wanted,
					  on_active,  on_hopeless, &rig->sides[i] };

		rig->sides[i].peer = &rig->sides[!i];
		require(!link_new(&host, 1, bits_per_s, &rig->sides[i].link), "make a link");
	}
	if (medium == MEDIUM_MEMORY) {
		rig->net = memory_net_new(seed);
		return rig;
	}
	require(!poller_new(&rig->poller) && !tcp_new(rig->poller, &rig->tcp), "make a poller");
	if (medium == MEDIUM_FABRIC)
		rig->fabrics = fabric_net_new(rig->poller);
	if (medium == MEDIUM_URING && poller_use_uring(rig->poller) < 0) {
		rig_free(rig);
		return NULL;
	}
	return rig;
}

void rig_loop(struct rig *rig)
{
	rig->loops = true;
	rig->sides[0].peer = &rig->sides[0];
}

void rig_free(struct rig *rig)
{
	if (rig->net)
		memory_net_free(rig->net);
	fabric_net_free(rig->fabrics);
	tcp_free(rig->tcp);
	poller_free(rig->poller);
	if (rig->socket >= 0)
		close(rig->socket);
	link_free(rig->sides[0].link);
	link_free(rig->sides[1].link);
	for (uint32_t i = 0; i < rig->flow_count; i++) {
		free(rig->flows[i].source.data);
		free(rig->flows[i].receive.data);
	}
	share_tree_free(rig->shares);
	free(rig);
}

uint64_t rig_scaled(uint64_t bytes)
{
	const char *setting = getenv("LINK_SHRINK");
	uint64_t divisor = setting ? strtoull(setting, NULL, 10) : 1;

	return bytes / MAX(divisor, 1);
}

static int choose_fabric(const char *name, enum medium *medium)
{
	struct fault fault;
	int r = fabric_net_choose(name, &fault);
	bool missing = r == -ENOSYS || r == -ENODEV;

	*medium = MEDIUM_FABRIC;
	if (r == 0)
		return 0;
	fprintf(stderr, "%s%s\n", missing ? "skipped: " : "", fault.text);
	return missing ? EXIT_SKIPPED : 2;
}

int rig_choose_medium(int argc, char **argv, enum medium *medium)
{
	static const char *const names[] = { "memory", "io_uring", "epoll" };

	if (argc == 2 && strchr(argv[1], ':'))
		return choose_fabric(argv[1], medium);
	for (size_t i = 0; argc == 2 && i < ARRAY_SIZE(names); i++) {
		struct rig *rig;

		if (strcmp(argv[1], names[i]) != 0)
			continue;
		*medium = (enum medium)i;
		rig = rig_new(*medium, 0, 0);
		if (!rig) {
			fprintf(stderr, "skipped: this kernel does not allow io_uring\n");
			return EXIT_SKIPPED;
		}
		rig_free(rig);
		return 0;
	}
	fprintf(stderr,
		"usage: %s memory|io_uring|epoll|verbs:END[,END]|ofi:PROVIDER[:END[,END]]\n"
		"An END is DEVICE, @ADDRESS or DEVICE@ADDRESS.\n",
		argv[0]);
	return 2;
}
