/* A send from GPU memory is copied to its mirror, and only then posted. */
#include "libclient/nccl/net/report.h"
#include "libclient/nccl/net/request.h"

static int post_send(struct net_request *request)
{
	return rail_send(request->connection->comm, request->parts[0].on_host,
			 request->parts[0].moved.count, RAIL_U8, RECEIVER_RANK,
			 (uint32_t)request->tag, NULL, &request->pending);
}

/* In the order of the calls, since that is how they match. */
static void release_held_sends(struct connection *connection)
{
	if (!connection->held_sends || !connection_poll_copies(connection))
		return;
	list_for_each_safe(request, &connection->posted, struct net_request, node) {
		int r;

		if (request->stage != STAGE_HELD)
			continue;
		if (!has_been_copied(request))
			return;
		connection->held_sends--;
		r = post_send(request);
		if (r >= 0) {
			request->stage = STAGE_MOVING;
			continue;
		}
		connection_fail(connection, r);
		connection_cut(connection);
		return;
	}
}

static ncclResult_t hold_send(struct net_request *request)
{
	struct connection *connection = request->connection;
	const struct part *part = request->parts;
	struct fault fault;

	if (is_mirrored(part) && copier_start(&connection->copier, part->on_host, part->data,
					      part->moved.count, &fault) < 0) {
		connection_fail_on_gpu(connection, &fault);
		return connection->failure;
	}
	request->last_copy = connection->copier.issued;
	connection->held_sends++;
	request_mark_posted(request, 1, STAGE_HELD);
	release_held_sends(connection);
	return ncclSuccess;
}

ncclResult_t connection_send(struct connection *connection, void *data, size_t bytes, int tag,
			     struct region *region, struct net_request **out)
{
	struct net_request *request;
	ncclResult_t result;
	int r;

	*out = NULL;
	if (bytes > MAX_MESSAGE_BYTES)
		return REPORT_FAILURE(ncclInvalidArgument,
				      "cannot send %zu bytes at once; maxP2pBytes is 1 GiB", bytes);
	result = request_next(connection, &request);
	if (!request || (result = part_place(request->parts, data, &bytes, region, false)))
		return result;
	request->parts[0].moved.count = bytes;
	request->tag = tag;
	if (connection->held_sends || is_mirrored(request->parts)) {
		result = hold_send(request);
		*out = result ? NULL : request;
		return result;
	}
	r = post_send(request);
	if (r < 0)
		return connection_fail(connection, r);
	*out = request_mark_posted(request, 1, STAGE_MOVING);
	return ncclSuccess;
}

void sends_advance(struct net_request *wanted)
{
	release_held_sends(wanted->connection);
	if (wanted->stage == STAGE_MOVING && request_has_moved(wanted))
		request_mark_finished(wanted, true);
}
