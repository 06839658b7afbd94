/* A receive for GPU memory, or for a watched buffer, is copied on before it is reported. */
#include <stdlib.h>

#include "libclient/nccl/net/ordered_copy.h"
#include "libclient/nccl/net/report.h"
#include "libclient/nccl/net/request.h"

static bool make_landing(struct part *part, size_t bytes)
{
	if (bytes <= part->landing_bytes)
		return true;
	free(part->landing);
	part->landing = malloc(bytes);
	part->landing_bytes = part->landing ? bytes : 0;
	return part->landing;
}

static int post_part(struct connection *connection, struct part *part, size_t bytes, int tag,
		     rail_request **pending)
{
	rail_options options = { .size = sizeof(options),
				 .flags = RAIL_ALLOW_SHORT,
				 .received = &part->moved };

	return rail_recv(connection->comm, part->on_host, bytes, RAIL_U8, SENDER_RANK,
			 (uint32_t)tag, &options, pending);
}

static int post_parts(struct net_request *request, int count, const size_t *bytes, const int *tags)
{
	struct connection *connection = request->connection;

	if (count == 1)
		return post_part(connection, request->parts, *bytes, *tags, &request->pending);
	/* The end reports any refusal, and then has posted none of them. */
	rail_group_begin();
	for (int i = 0; i < count; i++)
		post_part(connection, &request->parts[i], bytes[i], tags[i], NULL);
	return rail_group_end(&request->pending);
}

ncclResult_t connection_receive(struct connection *connection, int count, void *const *data,
				const size_t *bytes, const int *tags, void *const *regions,
				bool watched, struct net_request **out)
{
	struct net_request *request;
	size_t room[MAX_GROUP];
	ncclResult_t result;
	int r;

	*out = NULL;
	if (count < 1 || count > MAX_GROUP)
		return REPORT_FAILURE(ncclInvalidArgument,
				      "cannot receive into %d buffers at once; maxRecvs is %d",
				      count, MAX_GROUP);
	result = request_next(connection, &request);
	if (!request)
		return result;
	for (int i = 0; i < count; i++) {
		struct part *part = &request->parts[i];

		room[i] = MIN(bytes[i], MAX_MESSAGE_BYTES);
		result = part_place(part, data[i], &room[i], regions ? regions[i] : NULL, true);
		if (result)
			return result;
		if (!watched || !room[i] || is_mirrored(part))
			continue;
		if (!make_landing(part, room[i]))
			return REPORT_FAILURE(ncclSystemError,
					      "out of memory for a receive of %zu bytes", bytes[i]);
		part->on_host = part->landing;
	}
	request->watched = watched;
	r = post_parts(request, count, room, tags);
	if (r < 0)
		return connection_fail(connection, r);
	*out = request_mark_posted(request, count, STAGE_MOVING);
	return ncclSuccess;
}

static void store_watched(const struct net_request *request)
{
	for (int i = 0; i < request->count; i++) {
		const struct part *part = &request->parts[i];

		if (part->on_host != part->data && !is_mirrored(part))
			ordered_copy(part->data, part->on_host, part->moved.count);
	}
}

/* Begins a stage. False after a failure, which has ended every request. */
static bool copy_to_gpu(struct net_request *request, enum stage stage)
{
	struct copier *copier = &request->connection->copier;
	struct fault fault;

	request->stage = stage;
	request->last_copy = 0;
	for (int i = 0; i < request->count; i++) {
		const struct part *part = &request->parts[i];

		if (!is_mirrored(part) || !part->moved.count)
			continue;
		if (request->watched)
			invert_line_flags(part->on_host, part->moved.count);
		if (copier_start(copier, part->data, part->on_host, part->moved.count, &fault) <
		    0) {
			connection_fail_on_gpu(request->connection, &fault);
			return false;
		}
		request->last_copy = copier->issued;
	}
	return !request->last_copy || connection_poll_copies(request->connection);
}

/* False if there is no use in looking at later ones. */
static bool advance_receive(struct net_request *request)
{
	if (request->stage == STAGE_MOVING) {
		if (!request_has_moved(request))
			return request->stage == STAGE_ENDED;
		store_watched(request);
		if (!copy_to_gpu(request, request->watched ? STAGE_PRIMING : STAGE_LANDING))
			return false;
	}
	if (request->stage == STAGE_PRIMING && has_been_copied(request) &&
	    !copy_to_gpu(request, STAGE_LANDING))
		return false;
	if (request->stage == STAGE_LANDING && has_been_copied(request) &&
	    request->connection->posted.next == &request->node)
		request_mark_finished(request, true);
	return true;
}

/* Receives end in the order posted, whatever their tags and sizes. While one is being copied to the
 * GPU, those behind it may start theirs. */
void receives_advance(const struct net_request *wanted)
{
	struct connection *connection = wanted->connection;

	if (wanted->stage == STAGE_ENDED || !connection_poll_copies(connection))
		return;
	list_for_each_safe(oldest, &connection->posted, struct net_request, node)
		if (wanted->stage == STAGE_ENDED || !advance_receive(oldest))
			return;
}
