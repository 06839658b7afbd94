/*
 * A fabric over the memory transport. It counts what each NIC is really asked for, and fails the
 * test if that passes the NIC's budget.
 */
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>

#include <cmocka.h>

#include "tests/sim/chaos/daemons.h"

#define CONN_PINNED_BYTES (64 * KIB)

struct sim_conn {
	struct fabric_conn outer;
	struct list node;
	uint64_t id;
	struct transport_conn *inner; /* NULL until either end has connected */
	bool is_interrupted, is_broken, is_closing;
};

struct offer {
	uint64_t conn;
	uint32_t node;
};

static struct sim_fabric *fabric_of(struct fabric *fabric)
{
	return CONTAINER_OF(fabric, struct sim_fabric, fabric);
}

static struct sim_conn *conn_of(struct transport_conn *outer)
{
	return CONTAINER_OF(outer, struct sim_conn, outer.conn);
}

static void use(struct fabric *fabric, int64_t qps, int64_t pinned_bytes)
{
	struct sim_daemon *daemon = fabric_of(fabric)->daemon;
	const struct nic *nic = daemon->daemon.rails.all[fabric_of(fabric)->rail].nic;
	struct nic_use *used = &daemon->uses[nic - daemon->nics];

	used->qps += (uint64_t)qps;
	used->pinned_bytes += (uint64_t)pinned_bytes;
	sim_check(
		daemons.sim, used->qps <= nic->qps.limit && used->pinned_bytes <= nic->pinned.limit,
		"%s of node n%u has been asked for more than its budget", nic->name, daemon->index);
}

/* ---- Upcalls ---- */

static struct transport_conn *heard_by(struct sim_conn *conn)
{
	conn->outer.activity++;
	return &conn->outer.conn;
}

static void on_frame(void *owner, const void *data, size_t bytes)
{
	struct transport_conn *outer = heard_by(owner);

	outer->upcalls->frame(outer->owner, data, bytes);
}

static void *on_locate(void *owner, uint32_t tag, size_t bytes)
{
	struct transport_conn *outer = heard_by(owner);

	return outer->upcalls->locate(outer->owner, tag, bytes);
}

static void on_landed(void *owner, uint32_t tag)
{
	struct transport_conn *outer = heard_by(owner);

	outer->upcalls->landed(outer->owner, tag);
}

static void on_writable(void *owner)
{
	struct transport_conn *outer = &((struct sim_conn *)owner)->outer.conn;

	outer->upcalls->writable(outer->owner);
}

static void on_broken(void *owner)
{
	struct sim_conn *conn = owner;

	if (conn->is_broken || conn->is_closing)
		return;
	conn->is_broken = true;
	conn->outer.conn.upcalls->broken(conn->outer.conn.owner);
}

static void on_closed(void *owner)
{
	struct sim_conn *conn = owner;

	if (!conn)
		return;
	if (conn->outer.conn.upcalls)
		conn->outer.conn.upcalls->closed(conn->outer.conn.owner);
	conn->outer.released(&conn->outer);
}

static const struct transport_upcalls upcalls = { on_frame,    on_locate, on_landed,
						  on_writable, on_broken, on_closed };

/* ---- The transport ---- */

static void conn_start(struct transport_conn *outer)
{
	transport_start(conn_of(outer)->inner, &upcalls, conn_of(outer));
}

static int conn_send(struct transport_conn *outer, const void *head, size_t head_bytes,
		     const void *body, size_t body_bytes)
{
	struct sim_conn *conn = conn_of(outer);
	int r = conn->inner->ops->send(conn->inner, head, head_bytes, body, body_bytes);

	conn->outer.activity += r == 0;
	return r;
}

static int conn_write(struct transport_conn *outer, const void *source, size_t bytes, void *local,
		      const struct transport_place *place, uint32_t tag)
{
	struct sim_conn *conn = conn_of(outer);
	int r = conn->inner->ops->write(conn->inner, source, bytes, local, place, tag);

	sim_check(daemons.sim, local && place->address, "a NIC is given unregistered memory");
	conn->outer.activity += r == 0;
	return r;
}

static void conn_flush(UNUSED struct transport_conn *outer)
{
}

static void conn_close(struct transport_conn *outer)
{
	struct sim_conn *conn = conn_of(outer);

	conn->is_closing = true;
	conn->inner->ops->close(conn->inner);
	/* Only an end that has started hears of its fence. */
	if (!outer->upcalls)
		conn_start(outer);
}

static const struct transport_ops transport = {
	.name = "simulated",
	.qp_cost = 1,
	.start = conn_start,
	.send = conn_send,
	.write = conn_write,
	.flush = conn_flush,
	.close = conn_close,
};

/* ---- The fabric ---- */

static int pin(struct fabric *fabric, void *base, size_t bytes, struct transport_pin *pin,
	       UNUSED struct fault *fault)
{
	const struct sim_fabric *self = fabric_of(fabric);
	struct transport_memory *memory = calloc(1, sizeof(*memory));

	assert_non_null(memory);
	use(fabric, 0, (int64_t)bytes);
	memory_net_pin(memory, base, bytes);
	memory_net_rekey(memory, daemons.sim->nodes[self->daemon->index].generation);
	*pin = memory->rails[self->rail];
	return 0;
}

static void unpin(struct fabric *fabric, struct transport_pin *pin)
{
	struct transport_pin *first = (struct transport_pin *)pin->local - fabric_of(fabric)->rail;
	struct transport_memory *memory = CONTAINER_OF(first, struct transport_memory, rails);

	use(fabric, 0, -(int64_t)memory->bytes);
	free(memory);
}

static int create(struct fabric *fabric, struct fabric_conn **made, struct fabric_offer *mine,
		  UNUSED struct fault *fault)
{
	struct sim_daemon *daemon = fabric_of(fabric)->daemon;
	struct offer offer = { ++daemons.last_conn, daemon->index };
	struct sim_conn *conn = calloc(1, sizeof(*conn));

	assert_non_null(conn);
	use(fabric, 1, CONN_PINNED_BYTES);
	conn->outer.conn.ops = &transport;
	conn->outer.fabric = fabric;
	conn->id = offer.conn;
	list_append(&daemon->conns, &conn->node);
	memcpy(mine->bytes, &offer, sizeof(offer));
	*made = &conn->outer;
	return 0;
}

/* The end that answers is the first to connect, and makes both. */
static int connect_to(struct fabric_conn *outer, const struct fabric_offer *theirs,
		      UNUSED struct fault *fault)
{
	const struct sim_fabric *self = fabric_of(outer->fabric);
	struct sim_conn *conn = conn_of(&outer->conn);
	struct sim *sim = daemons.sim;
	uint32_t here = self->daemon->index;
	struct transport_conn *far;
	struct offer offer;

	if (conn->inner)
		return 0;
	memcpy(&offer, theirs->bytes, sizeof(offer));
	memory_net_connect_rail(sim->net, self->rail, &far, &conn->inner);
	memory_net_expect_keys(conn->inner, sim->nodes[here].generation);
	memory_net_expect_keys(far, sim->nodes[offer.node].generation);
	sim->nodes[here].conns[offer.node] = conn->inner;
	sim->nodes[offer.node].conns[here] = far;
	sim_wire_connection(sim, here, offer.node);
	list_for_each(other, &daemons.all[offer.node].conns, struct sim_conn, node) {
		if (other->id == offer.conn) {
			other->inner = far;
			return 0;
		}
	}
	transport_discard(far);
	return 0;
}

static void destroy(struct fabric_conn *outer)
{
	struct sim_conn *conn = conn_of(&outer->conn);

	if (conn->inner && !conn->is_closing)
		transport_discard(conn->inner);
	if (conn->inner)
		conn->inner->owner = NULL;
	use(outer->fabric, -1, -(int64_t)CONN_PINNED_BYTES);
	list_remove(&conn->node);
	free(conn);
}

static void adopt(UNUSED struct fabric_conn *conn)
{
}

static void interrupt(struct fabric_conn *outer)
{
	struct sim_conn *conn = conn_of(&outer->conn);

	if (!conn->is_closing && !outer->conn.upcalls)
		conn_close(&outer->conn);
	conn->is_interrupted = true;
}

static bool is_to_be_broken(const struct sim_conn *conn)
{
	return conn->is_interrupted && !conn->is_broken && !conn->is_closing;
}

bool fabric_needs_polling(const struct sim_daemon *self)
{
	list_for_each(conn, &self->conns, struct sim_conn, node)
		if (is_to_be_broken(conn))
			return true;
	return false;
}

void fabric_poll(struct sim_daemon *self)
{
	list_for_each(conn, &self->conns, struct sim_conn, node) {
		if (is_to_be_broken(conn)) {
			daemons.sim->nodes[self->index].due_ns = 0;
			on_broken(conn);
		}
	}
}

void fabric_open(struct sim_daemon *self, uint32_t rail)
{
	static const struct fabric_ops ops = {
		.name = "simulated",
		.pin = pin,
		.unpin = unpin,
		.create = create,
		.connect = connect_to,
		.destroy = destroy,
		.adopt = adopt,
		.interrupt = interrupt,
	};

	self->fabrics[rail] = (struct sim_fabric){
		.fabric = { .ops = &ops,
			    .qp_cost = 1,
			    .conn_pinned_bytes = CONN_PINNED_BYTES,
			    .owner = self },
		.daemon = self,
		.rail = rail,
	};
	self->daemon.rails.all[rail].fabric = &self->fabrics[rail].fabric;
}
