/* A heap of timed events between ends, which last as long as their net. */
#include "tests/link/memory_transport.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/list.h"
#include "tests/link/random.h"

#define RAIL_ADDRESS_SHIFT 56
#define KEYS_PER_GENERATION 256

enum event_kind {
	EVENT_FRAME,
	EVENT_FIRST_PART,
	EVENT_SECOND_PART,
	EVENT_LANDED,
	EVENT_BROKEN,
	EVENT_CLOSED,
};

struct end {
	struct transport_conn conn;
	struct memory_net *net;
	struct end *peer;
	struct rail *wire;
	struct list node;
	uint32_t rail, side, generation;
	uint32_t queued, depth;
	uint32_t partial_writes;
	uint64_t deliveries, answered;
	bool refused, cut, drops_all, deaf, closing, closed;
};

struct event {
	enum event_kind kind;
	struct end *to;
	struct list node;
	const char *source;
	char *copy; /* replaces the source once its owner has been fenced */
	char *target;
	bool is_to_device;
	size_t bytes, split, head_bytes;
	uint32_t tag;
	uint64_t answers; /* the sender's deliveries at the time */
	char head[TRANSPORT_HEAD_BYTES];
};

struct timer {
	uint64_t due_ns;
	struct event *event;
};

struct rail {
	uint64_t bytes_per_ms, delay_ns;
	uint64_t free_ns[2]; /* when the wire toward each side has sent what it has */
	uint32_t deaf_sides;
};

struct memory_net {
	uint64_t random, now_ns;
	struct rail rails[MAX_RAILS], wires[MEMORY_WIRES];
	struct list ends;
	struct list timed, held; /* every event is on one of them */
	struct timer *heap;
	size_t count, capacity;
	bool stalled, unfenced;
	void (*landed_on_device)(void *context, const char *at, size_t bytes);
	void *context;
	_Alignas(8) char frame[TRANSPORT_FRAME_BYTES];
};

static void *must(void *memory)
{
	if (!memory)
		abort();
	return memory;
}

static uint64_t draw_due_ns(struct memory_net *net, const struct event *event)
{
	struct rail *rail = event->to->wire;
	uint64_t *free_ns = &rail->free_ns[event->to->side];

	if (!rail->bytes_per_ms)
		return net->now_ns + NS_PER_US + random_below(&net->random, 199 * NS_PER_US);
	if (event->kind != EVENT_FRAME && event->kind != EVENT_FIRST_PART)
		return net->now_ns + 1 + random_below(&net->random, NS_PER_US);
	*free_ns = MAX(*free_ns, net->now_ns) +
		   (event->bytes + CACHE_LINE) * NS_PER_MS / rail->bytes_per_ms;
	return *free_ns + rail->delay_ns + random_below(&net->random, 1 + rail->delay_ns / 8);
}

static void schedule(struct memory_net *net, struct event *event)
{
	struct timer timer = { draw_due_ns(net, event), event };
	size_t at = net->count++;

	if (net->count > net->capacity) {
		net->capacity = 2 * net->count;
		net->heap = must(reallocarray(net->heap, net->capacity, sizeof(timer)));
	}
	for (; at && net->heap[(at - 1) / 2].due_ns > timer.due_ns; at = (at - 1) / 2)
		net->heap[at] = net->heap[(at - 1) / 2];
	net->heap[at] = timer;
	list_append(&net->timed, &event->node);
}

static struct event *take_earliest(struct memory_net *net)
{
	struct event *event = net->heap[0].event;
	struct timer last = net->heap[--net->count];
	size_t at = 0;

	for (size_t child = 1; child < net->count; at = child, child = 2 * at + 1) {
		if (child + 1 < net->count && net->heap[child + 1].due_ns < net->heap[child].due_ns)
			child++;
		if (last.due_ns <= net->heap[child].due_ns)
			break;
		net->heap[at] = net->heap[child];
	}
	net->heap[at] = last;
	assert(!net->count || net->heap[0].event != event);
	list_remove(&event->node);
	return event;
}

static struct event *event_new(struct end *to, enum event_kind kind, size_t bytes)
{
	struct event *event = must(calloc(1, sizeof(*event)));

	event->kind = kind;
	event->to = to;
	event->bytes = bytes;
	schedule(to->net, event);
	return event;
}

static void event_free(struct event *event)
{
	free(event->copy);
	free(event);
}

static void release_held(struct memory_net *net)
{
	list_for_each_safe(event, &net->held, struct event, node) {
		list_remove(&event->node);
		schedule(net, event);
	}
}

static void cut(struct end *end)
{
	if (end->cut)
		return;
	end->cut = end->peer->cut = true;
	event_new(end, EVENT_BROKEN, 0);
	if (end->peer != end)
		event_new(end->peer, EVENT_BROKEN, 0);
}

static struct end *end_of(struct transport_conn *conn)
{
	return CONTAINER_OF(conn, struct end, conn);
}

static void memory_start(struct transport_conn *conn)
{
	release_held(end_of(conn)->net);
}

static struct event *enqueue(struct end *end, enum event_kind kind, const void *source,
			     size_t bytes)
{
	struct event *event;

	assert(end->conn.upcalls && !end->closing);
	if (end->queued == end->depth) {
		end->refused = true;
		return NULL;
	}
	end->queued++;
	event = event_new(end->peer, kind, bytes);
	event->source = source;
	return event;
}

static int memory_send(struct transport_conn *conn, const void *head, size_t head_bytes,
		       const void *body, size_t body_bytes)
{
	struct event *event = enqueue(end_of(conn), EVENT_FRAME, body, body_bytes);

	assert(head_bytes <= TRANSPORT_HEAD_BYTES);
	assert(head_bytes + body_bytes <= TRANSPORT_FRAME_BYTES);
	if (!event)
		return -EAGAIN;
	memcpy(event->head, head, head_bytes);
	event->head_bytes = head_bytes;
	event->answers = end_of(conn)->deliveries;
	return 0;
}

static char *target_of(const struct transport_place *place, uint32_t rail)
{
	uintptr_t address = place->address - ((uint64_t)rail << RAIL_ADDRESS_SHIFT);

	assert(place->key % KEYS_PER_GENERATION == (place->address ? rail + 1 : 0));
	return place->address ? (char *)address : NULL; /* NOLINT(performance-no-int-to-ptr) */
}

/* Only a NIC can do this, and only for memory that is registered. */
static char *true_address(const void *address)
{
	return (char *)((uintptr_t)address & ~MEMORY_DEVICE_BIT); /* NOLINT(*-no-int-to-ptr) */
}

static int memory_write(struct transport_conn *conn, const void *source, size_t bytes, void *local,
			const struct transport_place *place, uint32_t tag)
{
	struct end *end = end_of(conn);
	struct event *event =
		enqueue(end, EVENT_FIRST_PART, local ? true_address(source) : source, bytes);

	assert(bytes && bytes <= TRANSPORT_CHUNK_BYTES);
	if (!event)
		return -EAGAIN;
	assert(!local || ((struct transport_pin *)local)->place.key ==
				 end->generation * KEYS_PER_GENERATION + end->rail + 1);
	assert(!place->address ||
	       (local && place->key / KEYS_PER_GENERATION == end->peer->generation));
	event->is_to_device = place->address & MEMORY_DEVICE_BIT;
	event->target = true_address(target_of(place, end->rail));
	event->split = random_below(&end->net->random, bytes);
	event->tag = tag;
	return 0;
}

static void memory_flush(UNUSED struct transport_conn *conn)
{
}

static void memory_close(struct transport_conn *conn)
{
	struct end *end = end_of(conn);

	assert(!end->closing);
	end->closing = true;
	cut(end);
	event_new(end, EVENT_CLOSED, 0);
}

static const struct transport_ops memory_ops = {
	.name = "memory",
	.qp_cost = 1,
	.start = memory_start,
	.send = memory_send,
	.write = memory_write,
	.flush = memory_flush,
	.close = memory_close,
};

/* What a fenced end sent is on the wire: it may still arrive, but is no longer read from there. */
static void copy_sources(struct list *events, const struct end *from)
{
	list_for_each(event, events, struct event, node) {
		if (event->to != from->peer || !event->bytes || event->kind == EVENT_LANDED)
			continue;
		event->copy = must(malloc(event->bytes));
		event->source = memcpy(event->copy, event->source, event->bytes);
	}
}

static void finish_fence(struct end *end)
{
	end->closed = true;
	copy_sources(&end->net->timed, end);
	copy_sources(&end->net->held, end);
	if (end->conn.upcalls)
		end->conn.upcalls->closed(end->conn.owner);
}

static void deliver_frame(struct event *event)
{
	struct end *to = event->to;
	char *frame = to->net->frame;

	memcpy(frame, event->head, event->head_bytes);
	if (event->bytes) {
		memcpy(frame + event->head_bytes, event->source, event->bytes);
		to->deliveries++;
	}
	to->peer->answered = MAX(to->peer->answered, event->answers);
	to->conn.upcalls->frame(to->conn.owner, frame, event->head_bytes + event->bytes);
}

static bool is_lost(const struct event *event)
{
	struct end *to = event->to;
	bool is_upcall = event->kind == EVENT_FRAME || event->kind == EVENT_LANDED;

	if (!to->conn.upcalls)
		return true;
	if (event->kind == EVENT_FIRST_PART && !event->target && to->closing)
		return true;
	if (is_upcall ? to->closing || to->drops_all : to->closed && !to->net->unfenced)
		return true;
	return to->cut && !random_below(&to->net->random, 3);
}

/* Returns whether the event has a further stage. */
static bool carry(struct event *event)
{
	struct end *to = event->to;

	assert(to->conn.upcalls);
	switch (event->kind) {
	case EVENT_FIRST_PART:
		if (!event->target)
			event->target =
				to->conn.upcalls->locate(to->conn.owner, event->tag, event->bytes);
		if (!event->target)
			return false;
		memcpy(event->target + event->split, event->source + event->split,
		       event->bytes - event->split);
		to->partial_writes += event->split > 0;
		event->kind = EVENT_SECOND_PART;
		return true;
	case EVENT_SECOND_PART:
		memcpy(event->target, event->source, event->split);
		to->partial_writes -= event->split > 0;
		event->kind = EVENT_LANDED;
		if (event->is_to_device)
			to->net->landed_on_device(to->net->context, event->target, event->bytes);
		return true;
	case EVENT_LANDED:
		to->deliveries++;
		to->conn.upcalls->landed(to->conn.owner, event->tag);
		return false;
	default:
		deliver_frame(event);
		return false;
	}
}

static void retire(struct end *from)
{
	from->queued--;
	if (from->refused && !from->closing) {
		from->refused = false;
		from->conn.upcalls->writable(from->conn.owner);
	}
}

static void run(struct memory_net *net, struct event *event)
{
	struct end *to = event->to;

	if (event->kind == EVENT_CLOSED) {
		finish_fence(to);
	} else if (net->stalled || to->deaf || net->rails[to->rail].deaf_sides & BIT(to->side) ||
		   (!to->conn.upcalls && !to->closing)) {
		list_append(&net->held, &event->node);
		return;
	} else if (event->kind == EVENT_BROKEN) {
		if (!to->closing)
			to->conn.upcalls->broken(to->conn.owner);
	} else if (!is_lost(event) && carry(event)) {
		schedule(net, event);
		return;
	} else {
		retire(to->peer);
	}
	event_free(event);
}

struct memory_net *memory_net_new(uint64_t seed)
{
	struct memory_net *net = must(calloc(1, sizeof(*net)));

	net->random = seed;
	list_init(&net->ends);
	list_init(&net->timed);
	list_init(&net->held);
	return net;
}

void memory_net_free(struct memory_net *net)
{
	list_for_each_safe(event, &net->timed, struct event, node)
		event_free(event);
	list_for_each_safe(event, &net->held, struct event, node)
		event_free(event);
	list_for_each_safe(end, &net->ends, struct end, node)
		free(end);
	free(net->heap);
	free(net);
}

static struct end *end_new(struct memory_net *net, uint32_t rail, uint32_t side)
{
	struct end *end = must(calloc(1, sizeof(*end)));

	end->conn.ops = &memory_ops;
	end->net = net;
	end->peer = end;
	end->rail = rail;
	end->wire = &net->rails[rail];
	end->side = side;
	end->depth = 8U << random_below(&net->random, 6);
	list_append(&net->ends, &end->node);
	return end;
}

void memory_net_connect_rail(struct memory_net *net, uint32_t rail, struct transport_conn **a,
			     struct transport_conn **b)
{
	struct end *first = end_new(net, rail, 0);

	*a = &first->conn;
	if (!b)
		return;
	first->peer = end_new(net, rail, 1);
	first->peer->peer = first;
	*b = &first->peer->conn;
}

void memory_net_connect(struct memory_net *net, struct transport_conn **a,
			struct transport_conn **b)
{
	memory_net_connect_rail(net, 0, a, b);
}

void memory_net_loop(struct memory_net *net, struct transport_conn **conn)
{
	memory_net_connect_rail(net, 0, conn, NULL);
}

void memory_net_rekey(struct transport_memory *memory, uint32_t generation)
{
	for (uint32_t rail = 0; rail < MAX_RAILS; rail++)
		memory->rails[rail].place.key = generation * KEYS_PER_GENERATION + rail + 1;
}

void memory_net_expect_keys(struct transport_conn *conn, uint32_t generation)
{
	end_of(conn)->generation = generation;
}

void memory_net_pin(struct transport_memory *memory, char *base, uint64_t bytes)
{
	memory->base = base;
	memory->bytes = bytes;
	for (uint64_t rail = 0; rail < MAX_RAILS; rail++)
		memory->rails[rail] = (struct transport_pin){
			.place = { (uintptr_t)base + (rail << RAIL_ADDRESS_SHIFT), rail + 1 },
			.local = &memory->rails[rail],
		};
}

void memory_net_watch_devices(struct memory_net *net,
			      void (*landed)(void *context, const char *at, size_t bytes),
			      void *context)
{
	net->landed_on_device = landed;
	net->context = context;
}

void memory_net_shape(struct memory_net *net, uint32_t rail, uint64_t bytes_per_ms,
		      uint64_t delay_ns)
{
	net->rails[rail].bytes_per_ms = bytes_per_ms;
	net->rails[rail].delay_ns = delay_ns;
}

void memory_net_lay_on_wire(struct transport_conn *conn, uint32_t wire, uint64_t bytes_per_ms,
			    uint64_t delay_ns)
{
	struct end *end = end_of(conn);

	end->wire = end->peer->wire = &end->net->wires[wire];
	end->wire->bytes_per_ms = bytes_per_ms;
	end->wire->delay_ns = delay_ns;
}

bool memory_net_advance(struct memory_net *net, uint64_t now_ns)
{
	bool moved = false;

	net->now_ns = now_ns;
	for (; net->count && net->heap[0].due_ns <= now_ns; moved = true)
		run(net, take_earliest(net));
	return moved;
}

uint64_t memory_net_deadline(const struct memory_net *net)
{
	return net->count ? net->heap[0].due_ns : NEVER;
}

static bool can_cut(const struct end *end, enum memory_cut kind)
{
	if (end->cut)
		return false;
	if (kind == MEMORY_CUT_MID_WRITE)
		return end->partial_writes > 0;
	return kind == MEMORY_CUT_ANY || end->deliveries > end->answered;
}

bool memory_net_cut(struct memory_net *net, enum memory_cut kind)
{
	struct end *chosen = NULL;
	uint64_t candidates = 0;

	list_for_each(end, &net->ends, struct end, node)
		if (can_cut(end, kind) && !random_below(&net->random, ++candidates))
			chosen = end;
	if (!chosen)
		return false;
	chosen->peer->drops_all = kind == MEMORY_CUT_BEFORE_ACK;
	cut(chosen);
	return true;
}

void memory_net_cut_rail(struct memory_net *net, uint32_t rail)
{
	list_for_each(end, &net->ends, struct end, node)
		if (end->rail == rail)
			cut(end);
}

void memory_net_black_hole(struct memory_net *net, uint32_t rail, uint32_t sides)
{
	net->rails[rail].deaf_sides = sides;
	release_held(net);
}

void memory_net_deafen(struct transport_conn *conn, bool deaf)
{
	end_of(conn)->deaf = deaf;
	release_held(end_of(conn)->net);
}

void memory_net_stall(struct memory_net *net, bool stalled)
{
	net->stalled = stalled;
	if (!stalled)
		release_held(net);
}

void memory_net_remove_fences(struct memory_net *net)
{
	net->unfenced = true;
}
