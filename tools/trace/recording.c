#include "tools/trace/recording.h"

#include <stdlib.h>

#include "plan/topology.h"

#define MOST_HOSTS 65536

void *array_extend(struct array *array, size_t count, size_t item_bytes)
{
	if (!array->items || count > array->capacity - array->count) {
		size_t capacity = MAX(2 * array->capacity, array->count + count + 4);
		void *larger = reallocarray(array->items, capacity, item_bytes);

		if (!larger)
			return NULL;
		array->items = larger;
		array->capacity = capacity;
	}
	array->count += count;
	return (char *)array->items + (array->count - count) * item_bytes;
}

bool array_push(struct array *array, void *pointer)
{
	void **slot = array_extend(array, 1, sizeof(pointer));

	if (slot)
		*slot = pointer;
	return slot != NULL;
}

/* A zeroed object that `owner` holds. */
static void *new_in(struct array *owner, size_t bytes)
{
	void *object = calloc(1, bytes);

	if (object && array_push(owner, object))
		return object;
	free(object);
	return NULL;
}

static int add_host(struct recording *recording, uint64_t node, const char *name)
{
	struct host *host = new_in(&recording->hosts, sizeof(*host));

	if (!host)
		return -ENOMEM;
	host->index = (uint32_t)recording->hosts.count - 1;
	text_copy(host->name, sizeof(host->name), name);
	return map_put(&recording->host_by_node, node, host);
}

static void add_clock(struct host *host, const struct trace_clock *clock)
{
	if (!host->first.latest_ns)
		host->first = host->closest = *clock;
	if (clock->latest_ns - clock->earliest_ns <
	    host->closest.latest_ns - host->closest.earliest_ns)
		host->closest = *clock;
	host->last = *clock;
}

static int add_track(struct recording *recording, struct host *host,
		     const struct trace_member *member)
{
	struct group *group = map_get(&recording->group_by_id, member->communicator);
	struct track *track;

	if (member->rank >= member->size || member->size > COMM_MAX_RANKS ||
	    (group && group->size != member->size))
		return -EPROTO;
	if (!group) {
		group = new_in(&recording->groups, sizeof(*group));
		if (!group || map_put(&recording->group_by_id, member->communicator, group) < 0)
			return -ENOMEM;
		group->index = (uint32_t)recording->groups.count - 1;
		group->size = member->size;
	}
	track = new_in(&host->tracks, sizeof(*track));
	if (!track)
		return -ENOMEM;
	*track = (struct track){ .member = *member, .host = host, .group = group };
	text_copy(track->member.name, sizeof(track->member.name), member->name);
	recording->bytes += sizeof(*member);
	return array_push(&group->tracks, track) ? 0 : -ENOMEM;
}

/* The ring was full some time after the last record so far. */
static int add_gap(struct track *track, uint64_t operations)
{
	const struct trace_record *records = track->records.items;
	struct gap *gap = array_extend(&track->gaps, 1, sizeof(*gap));
	size_t last = track->records.count;

	if (!gap)
		return -ENOMEM;
	while (last && trace_kind_follows(records[last - 1].kind))
		last--;
	*gap = (struct gap){ .ticks = last ? records[last - 1].ended : track->host->last.ticks,
			     .operations = operations };
	return 0;
}

static int add_records(struct recording *recording, struct track *track,
		       const struct trace_losses *losses, size_t count)
{
	const struct trace_record *records = (const void *)(losses + 1);
	uint64_t room = recording->most_bytes - MIN(recording->bytes, recording->most_bytes);
	size_t taken = MIN(count, room / sizeof(*records));
	void *copy = array_extend(&track->records, taken, sizeof(*records));

	if (!copy)
		return -ENOMEM;
	memcpy(copy, records, taken * sizeof(*records));
	recording->bytes += count * sizeof(*records);
	for (size_t i = taken; i < count; i++)
		recording->past_limit += trace_kind_is_operation(records[i].kind);
	recording->dropped.operations += losses->operations;
	recording->dropped.waits += losses->waits;
	return losses->operations && room ? add_gap(track, losses->operations) : 0;
}

int recording_add(struct recording *recording, const struct trace_frame *frame)
{
	struct host *host = map_get(&recording->host_by_node, frame->node);
	size_t records_bytes = frame->bytes - sizeof(struct trace_losses);
	const void *body = frame + 1;

	if (frame->kind == TRACE_FRAME_NODE && frame->bytes == NAME_BYTES && !host &&
	    recording->hosts.count < MOST_HOSTS)
		return add_host(recording, frame->node, body);
	if (!host)
		return -EPROTO;
	if (frame->kind == TRACE_FRAME_MEMBER && frame->bytes == sizeof(struct trace_member))
		return add_track(recording, host, body);
	if (frame->kind == TRACE_FRAME_RECORDS && frame->bytes >= sizeof(struct trace_losses) &&
	    records_bytes % sizeof(struct trace_record) == 0 && frame->member < host->tracks.count)
		return add_records(recording, ((struct track **)host->tracks.items)[frame->member],
				   body, records_bytes / sizeof(struct trace_record));
	if (frame->kind == TRACE_FRAME_CLOCK && frame->bytes == sizeof(struct trace_clock))
		add_clock(host, body);
	else if (frame->kind == TRACE_FRAME_TROUBLE && frame->bytes == sizeof(struct fault))
		fault_import(&host->trouble, body);
	else
		return -EPROTO;
	return 0;
}

void recording_clear(struct recording *recording)
{
	array_for_each(host, &recording->hosts, struct host) {
		array_for_each(track, &host->tracks, struct track) {
			free(track->records.items);
			free(track->gaps.items);
			free(track->events.items);
			free(track);
		}
		free(host->tracks.items);
		free(host);
	}
	array_for_each(group, &recording->groups, struct group) {
		free(group->tracks.items);
		free(group);
	}
	array_for_each(rank, &recording->ranks, struct job_rank) {
		free(rank->tracks.items);
		free(rank);
	}
	free(recording->hosts.items);
	free(recording->groups.items);
	free(recording->ranks.items);
	map_clear(&recording->host_by_node);
	map_clear(&recording->group_by_id);
}
