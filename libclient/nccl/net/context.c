/*
 * A handle is a rail_id. The listener joins it as the receiver and whoever connects as the sender,
 * whose first message then says which process it is. An id can be joined again once a join has
 * ended, so a listener serves any number of connections, one after another.
 */
#include "libclient/nccl/net/context.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/map.h"
#include "base/text.h"
#include "libclient/nccl/net/report.h"

/* Above every tag of NCCL's. */
#define GREETING_TAG BIT(32)
/* How long a sender waits when another is connecting to the same listener. */
#define BUSY_LISTENER_NS (5 * NS_PER_MS)

_Static_assert(sizeof(rail_id) == NET_HANDLE_BYTES, "a handle is an id");

struct net_context {
	pthread_mutex_t lock;
	struct join_pool pool;
	char label[PROCESS_LABEL_BYTES]; /* HOST:PID */
	char comm_name[NAME_BYTES];	 /* of the connections that it accepts */
	struct list listeners, connections, dials;
	struct map dial_by_key;
};

struct listener {
	struct list node;
	struct net_context *context;
	rail_id id;
	struct pooled_join join;
	struct connection *arriving; /* joined, and waiting for `greeting` */
	rail_request *greeting;
};

/* A connect under way. The handle has no room for it, so it is found by the handle's contents:
 * callers that bring the same one share it, and whoever does not get its connection starts anew. */
struct dial {
	struct list node;
	rail_id id;
	struct pooled_join join;
	uint64_t not_before_ns;
};

static ncclResult_t failure(int error, const char *action)
{
	return REPORT_FAILURE(result_from_rail(error), "cannot %s: %s", action,
			      error == -ENOMEM ? "out of memory" : rail_last_error());
}

static void name_context(struct net_context *context, uint64_t comm_id)
{
	char host[HOST_NAME_MAX + 1] = "";

	gethostname(host, sizeof(host));
	host[strcspn(host, ".")] = '\0';
	snprintf(context->label, sizeof(context->label), "%.27s:%d", host, getpid());
	snprintf(context->comm_name, sizeof(context->comm_name), "nccl-%" PRIx64 "@%s", comm_id,
		 context->label);
}

ncclResult_t context_new(uint64_t comm_id, struct net_context **out)
{
	struct net_context *context = calloc(1, sizeof(*context));
	int r;

	if (!context)
		return failure(-ENOMEM, "start");
	r = join_pool_init(&context->pool);
	if (r < 0) {
		free(context);
		return REPORT_FAILURE(result_from_rail(r),
				      "cannot attach to this node's daemon: %s. Start raild, or "
				      "set RAIL_DIR to its directory. Unless NCCL_NET=" PLUGIN_NAME
				      " is set, NCCL now uses another network",
				      rail_last_error());
	}
	pthread_mutex_init(&context->lock, NULL);
	list_init(&context->listeners);
	list_init(&context->connections);
	list_init(&context->dials);
	name_context(context, comm_id);
	mirrors_hold();
	REPORT_INFO("Railyard %s; connections to this process show in its status as %s",
		    rail_version(), context->comm_name);
	*out = context;
	return ncclSuccess;
}

static struct connection *adopt(struct net_context *context, struct connection *connection)
{
	connection->context = context;
	list_append(&context->connections, &connection->in_context);
	return connection;
}

void context_close_connection(struct connection *connection)
{
	pthread_mutex_lock(&connection->context->lock);
	list_remove(&connection->in_context);
	pthread_mutex_unlock(&connection->context->lock);
	connection_free(connection);
}

/* All that a transfer will need of the GPU is made here, where NCCL allocates too. */
static int mirror_region(struct connection *connection, struct region *region, void *data,
			 size_t bytes, struct fault *fault)
{
	struct net_context *context = connection->context;
	int code = mirror_get(context->pool.client, data, bytes, &region->mirror, fault);

	if (!region->mirror)
		return code;
	pthread_mutex_lock(&context->lock);
	code = copier_open(&connection->copier, region->mirror->gpu->info.ordinal,
			   connection->rank == SENDER_RANK ? COPY_FROM_GPU : COPY_TO_GPU, fault);
	pthread_mutex_unlock(&context->lock);
	return code;
}

ncclResult_t context_register(struct connection *connection, void *data, size_t bytes, bool on_gpu,
			      struct region **out)
{
	struct region *region = calloc(1, sizeof(*region));
	struct fault fault;

	if (!region)
		return failure(-ENOMEM, "register memory");
	if (on_gpu && mirror_region(connection, region, data, bytes, &fault) < 0) {
		region_free(region);
		return REPORT_FAILURE(
			result_from_rail(fault.code),
			"cannot register GPU memory: %s. With NCCL_NET_GDR_LEVEL=LOC, "
			"NCCL uses host memory",
			fault.text);
	}
	pthread_mutex_lock(&connection->context->lock);
	list_append(&connection->regions, &region->in_connection);
	pthread_mutex_unlock(&connection->context->lock);
	*out = region;
	return ncclSuccess;
}

/* When it aborts, NCCL stops testing, deregisters and frees its buffers, and only then closes. */
void context_deregister(struct connection *connection, struct region *region)
{
	if (region->in_flight) {
		REPORT_INFO("ending a connection: memory was deregistered with requests in flight");
		connection_cut(connection);
	}
	pthread_mutex_lock(&connection->context->lock);
	list_remove(&region->in_connection);
	pthread_mutex_unlock(&connection->context->lock);
	region_free(region);
}

/* NCCL listens as soon as one rank needs a connection, and its peer may be any amount later. */
static int listener_join(struct listener *listener)
{
	rail_comm_options options = { .size = sizeof(options),
				      .name = listener->context->comm_name,
				      .timeout_ns = RAIL_NO_TIMEOUT };

	return pooled_join_begin(&listener->join, &listener->context->pool, &listener->id,
				 RECEIVER_RANK, &options);
}

/* It joins at once, so that a connect needs no accept, and hears if this process dies. */
ncclResult_t context_listen(struct net_context *context, void *handle, struct listener **out)
{
	struct listener *listener = calloc(1, sizeof(*listener));
	int r;

	if (!listener)
		return failure(-ENOMEM, "listen");
	listener->context = context;
	pthread_mutex_lock(&context->lock);
	r = rail_id_create(context->pool.client, &listener->id);
	if (r >= 0)
		r = listener_join(listener);
	if (r >= 0)
		list_append(&context->listeners, &listener->node);
	pthread_mutex_unlock(&context->lock);
	if (r < 0) {
		free(listener);
		return failure(r, "listen");
	}
	memcpy(handle, &listener->id, sizeof(listener->id));
	*out = listener;
	return ncclSuccess;
}

static void drop_arrival(struct listener *listener)
{
	if (listener->greeting) {
		rail_comm_abort(listener->arriving->comm);
		rail_wait(listener->greeting);
	}
	if (listener->arriving)
		connection_free(listener->arriving);
	listener->greeting = NULL;
	listener->arriving = NULL;
}

/* Zero if nobody has arrived yet. */
static int await_arrival(struct listener *listener)
{
	rail_comm *comm;
	int r = listener->join.join ? 0 : listener_join(listener);

	if (r >= 0)
		r = pooled_join_poll(&listener->join, &comm);
	if (r <= 0)
		return r;
	listener->arriving = connection_new(comm, RECEIVER_RANK);
	if (!listener->arriving)
		return -ENOMEM;
	r = rail_recv(comm, listener->arriving->sender, PROCESS_LABEL_BYTES, RAIL_U8, SENDER_RANK,
		      GREETING_TAG, NULL, &listener->greeting);
	return r < 0 ? r : 1;
}

ncclResult_t context_accept(struct listener *listener, struct connection **connection)
{
	struct net_context *context = listener->context;
	ncclResult_t result = ncclSuccess;
	int r;

	*connection = NULL;
	pthread_mutex_lock(&context->lock);
	r = listener->arriving ? 1 : await_arrival(listener);
	if (r > 0)
		r = rail_test(listener->greeting);
	if (r)
		listener->greeting = NULL;
	if (r > 0) {
		*connection = adopt(context, listener->arriving);
		(*connection)->sender[PROCESS_LABEL_BYTES - 1] = '\0';
		text_make_printable((*connection)->sender);
		listener->arriving = NULL;
	} else if (r < 0) {
		result = failure(r, "accept a connection, whose sender is rank 1");
		drop_arrival(listener);
	}
	pthread_mutex_unlock(&context->lock);
	return result;
}

void context_close_listener(struct listener *listener)
{
	pthread_mutex_lock(&listener->context->lock);
	list_remove(&listener->node);
	pooled_join_cancel(&listener->join);
	pthread_mutex_unlock(&listener->context->lock);
	drop_arrival(listener);
	free(listener);
}

/* FNV-1a. */
static uint64_t dial_key(const rail_id *id)
{
	uint64_t hash = 0xcbf29ce484222325;

	for (size_t i = 0; i < sizeof(id->bytes); i++)
		hash = (hash ^ id->bytes[i]) * 0x100000001b3;
	return hash;
}

static struct dial *dial_get(struct net_context *context, const rail_id *id)
{
	uint64_t key = dial_key(id);
	struct dial *dial = map_get(&context->dial_by_key, key);

	if (dial)
		return dial;
	dial = calloc(1, sizeof(*dial));
	if (!dial || map_put(&context->dial_by_key, key, dial) < 0) {
		free(dial);
		return NULL;
	}
	dial->id = *id;
	list_append(&context->dials, &dial->node);
	return dial;
}

static void dial_free(struct net_context *context, struct dial *dial)
{
	pooled_join_cancel(&dial->join);
	map_remove(&context->dial_by_key, dial_key(&dial->id));
	list_remove(&dial->node);
	free(dial);
}

/* A live listener has joined already, so librail's timeout ends only a connect to one that is gone,
 * or to a reused one that has stopped accepting. */
static int dial_poll(struct net_context *context, struct dial *dial, rail_comm **comm)
{
	int r = 0;

	if (clock_now_ns() < dial->not_before_ns)
		return 0;
	if (!dial->join.join)
		r = pooled_join_begin(&dial->join, &context->pool, &dial->id, SENDER_RANK, NULL);
	if (r >= 0)
		r = pooled_join_poll(&dial->join, comm);
	if (r != -EEXIST)
		return r;
	dial->not_before_ns = clock_now_ns() + BUSY_LISTENER_NS;
	return 0;
}

/* The greeting is eager, and so is sent without waiting. */
static int open_sender(struct net_context *context, rail_comm *comm, struct connection **out)
{
	struct connection *connection = connection_new(comm, SENDER_RANK);
	int r;

	if (!connection)
		return -ENOMEM;
	memcpy(connection->sender, context->label, PROCESS_LABEL_BYTES);
	r = rail_send(comm, context->label, PROCESS_LABEL_BYTES, RAIL_U8, RECEIVER_RANK,
		      GREETING_TAG, NULL, NULL);
	if (r < 0)
		connection_free(connection);
	else
		*out = adopt(context, connection);
	return r;
}

ncclResult_t context_connect(struct net_context *context, const void *handle,
			     struct connection **connection)
{
	rail_comm *comm = NULL;
	struct dial *dial;
	rail_id id;
	int r = 0;

	*connection = NULL;
	memcpy(&id, handle, sizeof(id));
	pthread_mutex_lock(&context->lock);
	dial = dial_get(context, &id);
	/* A handle whose key is taken by another waits for that connect to end. */
	if (!dial)
		r = -ENOMEM;
	else if (!memcmp(&dial->id, &id, sizeof(id)))
		r = dial_poll(context, dial, &comm);
	if (dial && r)
		dial_free(context, dial);
	if (r > 0)
		r = open_sender(context, comm, connection);
	pthread_mutex_unlock(&context->lock);
	return r < 0 ? failure(r, "connect to the listener, which is rank 0") : ncclSuccess;
}

void context_free(struct net_context *context)
{
	list_for_each_safe(dial, &context->dials, struct dial, node)
		dial_free(context, dial);
	list_for_each_safe(listener, &context->listeners, struct listener, node)
		context_close_listener(listener);
	list_for_each_safe(connection, &context->connections, struct connection, in_context)
		context_close_connection(connection);
	mirrors_release();
	map_clear(&context->dial_by_key);
	join_pool_destroy(&context->pool);
	pthread_mutex_destroy(&context->lock);
	free(context);
}
