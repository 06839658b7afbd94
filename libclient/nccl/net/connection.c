/*
 * NCCL's tag is librail's. A tag picks a buffer in the oldest receive that still wants it, so the
 * n-th send with a tag fills the n-th buffer with that tag, which is just how librail matches.
 */
#include "libclient/nccl/net/connection.h"

#include <stdlib.h>

#include "libclient/nccl/net/report.h"
#include "libclient/nccl/net/request.h"

_Static_assert(RAIL_MAX_MESSAGES >= NET_MAX_REQUESTS * MAX_GROUP, "librail holds them all");

static bool is_sender(const struct connection *connection)
{
	return connection->rank == SENDER_RANK;
}

static int parts_per_request(const struct connection *connection)
{
	return is_sender(connection) ? 1 : MAX_GROUP;
}

/* librail's text names ranks 0 and 1, which are not NCCL's ranks, so say who they are. */
ncclResult_t connection_fail(struct connection *connection, int error)
{
	if (connection->failure)
		return connection->failure;
	connection->failure =
		REPORT_FAILURE(result_from_rail(error),
			       "%s (rank %d is the sender, %s; rank %d is the receiver, named in "
			       "the communicator)",
			       rail_last_error(), SENDER_RANK, connection->sender, RECEIVER_RANK);
	return connection->failure;
}

void connection_fail_on_gpu(struct connection *connection, const struct fault *fault)
{
	if (!connection->failure)
		connection->failure =
			REPORT_FAILURE(ncclUnhandledCudaError, "cannot copy %s the GPU: %s",
				       is_sender(connection) ? "from" : "to", fault->text);
	connection_cut(connection);
}

void region_free(struct region *region)
{
	mirror_put(region->mirror);
	free(region);
}

struct connection *connection_new(rail_comm *comm, enum connection_rank rank)
{
	struct connection *connection = calloc(1, sizeof(*connection));

	if (!connection) {
		rail_comm_destroy(comm);
		return NULL;
	}
	connection->comm = comm;
	connection->rank = rank;
	list_init(&connection->posted);
	list_init(&connection->finished);
	list_init(&connection->spare);
	list_init(&connection->regions);
	/* NCCL posts receives long before their sends. A dead peer is reported regardless. */
	rail_comm_set_timeout(comm, RAIL_NO_TIMEOUT);
	return connection;
}

static void free_requests(const struct connection *connection, struct list *requests)
{
	list_for_each_safe(request, requests, struct net_request, node) {
		for (int i = 0; i < parts_per_request(connection); i++)
			free(request->parts[i].landing);
		free(request);
	}
}

static void move(struct net_request *request, struct list *before)
{
	list_remove(&request->node);
	list_append(before, &request->node);
}

struct net_request *request_mark_posted(struct net_request *request, int count, enum stage stage)
{
	request->stage = stage;
	request->count = count;
	request->succeeded = false;
	for (int i = 0; i < count; i++)
		if (request->parts[i].region)
			request->parts[i].region->in_flight++;
	move(request, &request->connection->posted);
	return request;
}

void request_mark_finished(struct net_request *request, bool succeeded)
{
	request->stage = STAGE_ENDED;
	request->succeeded = succeeded;
	for (int i = 0; i < request->count; i++)
		if (request->parts[i].region)
			request->parts[i].region->in_flight--;
	move(request, &request->connection->finished);
}

void connection_cut(struct connection *connection)
{
	if (!connection->comm)
		return;
	/* An abort would also drop the sends that have completed but are not yet received. */
	rail_comm_abandon(connection->comm);
	connection->comm = NULL;
	connection->held_sends = 0;
	copier_finish(&connection->copier);
	list_for_each_safe(request, &connection->posted, struct net_request, node) {
		if (request->stage == STAGE_MOVING)
			rail_wait(request->pending);
		request_mark_finished(request, false);
	}
	if (!connection->failure)
		connection->failure = ncclInvalidUsage;
}

void connection_free(struct connection *connection)
{
	connection_cut(connection);
	free_requests(connection, &connection->finished);
	free_requests(connection, &connection->spare);
	list_for_each_safe(region, &connection->regions, struct region, in_connection)
		region_free(region);
	copier_close(&connection->copier);
	free(connection);
}

ncclResult_t request_next(struct connection *connection, struct net_request **request)
{
	unsigned limit = NET_MAX_REQUESTS * (is_sender(connection) ? MAX_GROUP : 1);

	*request = NULL;
	if (connection->failure)
		return connection->failure;
	*request = list_first(&connection->spare, struct net_request, node);
	if (*request || connection->request_count == limit)
		return ncclSuccess;
	*request = calloc(1, sizeof(**request) +
				     (size_t)parts_per_request(connection) * sizeof(struct part));
	if (!*request)
		return REPORT_FAILURE(ncclSystemError, "out of memory for a request");
	(*request)->connection = connection;
	list_append(&connection->spare, &(*request)->node);
	connection->request_count++;
	return ncclSuccess;
}

ncclResult_t part_place(struct part *part, void *data, size_t *bytes, struct region *region,
			bool may_cut)
{
	const struct mirror *mirror = region && *bytes ? region->mirror : NULL;
	size_t offset;

	part->region = region;
	part->on_host = part->data = data;
	if (!mirror)
		return ncclSuccess;
	offset = (uintptr_t)data - (uintptr_t)mirror->device;
	if (offset >= mirror->bytes || (!may_cut && *bytes > mirror->bytes - offset))
		return REPORT_FAILURE(ncclInvalidArgument,
				      "%zu bytes at %p are outside their registration, %zu at %p",
				      *bytes, data, mirror->bytes, (void *)mirror->device);
	*bytes = MIN(*bytes, mirror->bytes - offset);
	part->on_host = mirror->host + offset;
	return ncclSuccess;
}

bool connection_poll_copies(struct connection *connection)
{
	struct fault fault;

	if (copier_poll(&connection->copier, &fault) == 0)
		return true;
	connection_fail_on_gpu(connection, &fault);
	return false;
}

bool request_has_moved(struct net_request *request)
{
	int r = rail_test(request->pending);

	if (r < 0) {
		request_mark_finished(request, false);
		connection_fail(request->connection, r);
	}
	return r > 0;
}

ncclResult_t connection_test(struct net_request *request, int *done, int *bytes)
{
	struct connection *connection = request->connection;

	if (is_sender(connection))
		sends_advance(request);
	else
		receives_advance(request);
	*done = request->succeeded;
	if (!request->succeeded)
		return request->stage == STAGE_ENDED ? connection->failure : ncclSuccess;
	for (int i = 0; bytes && i < request->count; i++)
		bytes[i] = (int)request->parts[i].moved.count;
	/* The latest is used first, so that few landings are ever touched. */
	move(request, connection->spare.next);
	return ncclSuccess;
}
