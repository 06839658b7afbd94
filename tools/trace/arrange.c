/* From records, which their job could have written anything in, to events that are safe to use. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/trace/recording.h"

#define COMPARE(a, b) (((a) > (b)) - ((a) < (b)))
/* Added to every time until the first is known, so that none is negative. */
#define FARTHEST_NS 1e17

static void sort(struct array *array, size_t item_bytes, int (*compare)(const void *, const void *))
{
	if (array->count)
		qsort(array->items, array->count, item_bytes, compare);
}

/* ---- Events ---- */

/* On the tracing daemon's clock. */
static uint64_t time_of(const struct host *host, uint64_t ticks)
{
	const struct trace_clock *closest = &host->closest;
	double span_ticks = (double)(host->last.ticks - host->first.ticks);
	double rate =
		span_ticks > 0 ? (double)(host->last.own_ns - host->first.own_ns) / span_ticks : 1;
	double since_ns = (double)(int64_t)(ticks - closest->ticks) * rate;

	return closest->earliest_ns + (closest->latest_ns - closest->earliest_ns) / 2 +
	       (uint64_t)FARTHEST_NS +
	       (uint64_t)(int64_t)CLAMP(since_ns, -FARTHEST_NS, FARTHEST_NS);
}

static bool is_sound(const struct trace_record *record, uint32_t size)
{
	uint8_t special = record->flags & TRACE_IN_GRAPH ? TRACE_COMPUTE : TRACE_LAUNCH;

	return (record->kind < OP_KINDS || record->kind == special) &&
	       record->type < ELEMENT_TYPES && record->op < REDUCTIONS &&
	       record->count <= MAX_BUFFER_BYTES &&
	       (record->peer < size || (record->kind == OP_RECV && record->flags & TRACE_FAILED));
}

/* `after` records follow it. */
static bool has_rows(const struct trace_record *record, size_t after, uint32_t size)
{
	size_t count =
		operation_has_table(record->kind) ? div_round_up(size, TRACE_ROWS_PER_RECORD) : 0;

	for (size_t i = 0; i < count; i++)
		if (i == after || record[1 + i].kind != TRACE_ROWS ||
		    record[1 + i].peer != i * TRACE_ROWS_PER_RECORD)
			return false;
	return true;
}

static int compare_marks(const void *one, const void *other)
{
	const struct event *a = one, *b = other;

	return COMPARE(a->record->began, b->record->began);
}

struct event *event_with_mark(const struct track *track, uint64_t mark)
{
	struct event key = { .record = &(struct trace_record){ .began = mark } };

	return track && track->events.count
		       ? bsearch(&key, track->events.items, track->events.count, sizeof(key),
				 compare_marks)
		       : NULL;
}

static void add_wait(const struct track *track, const struct trace_record *wait)
{
	struct event *event = event_with_mark(track, wait->mark);
	uint64_t awaited_ns = time_of(track->host, wait->began);
	uint64_t collected_ns = time_of(track->host, wait->ended);

	if (!event)
		return;
	event->has_wait = true;
	event->collected_ns = MAX(collected_ns, event->ended_ns);
	event->awaited_ns = CLAMP(awaited_ns, event->began_ns, event->collected_ns);
}

static int read_events(struct recording *recording, struct track *track)
{
	const struct trace_record *records = track->records.items;
	size_t count = track->records.count;

	for (size_t i = 0; i < count; i++) {
		const struct trace_record *record = &records[i];
		uint64_t began_ns = time_of(track->host, record->began);
		uint64_t ended_ns = time_of(track->host, record->ended);
		struct event *event;

		if (!trace_kind_is_operation(record->kind))
			continue;
		if (!is_sound(record, track->member.size)) {
			recording->malformed++;
			continue;
		}
		if (!has_rows(record, count - i - 1, track->member.size)) {
			*(recording->bytes > recording->most_bytes ? &recording->past_limit
								   : &recording->malformed) += 1;
			continue;
		}
		event = array_extend(&track->events, 1, sizeof(*event));
		if (!event)
			return -ENOMEM;
		ended_ns = MAX(ended_ns, began_ns);
		*event = (struct event){ record,   track,    began_ns,
					 ended_ns, began_ns, .collected_ns = ended_ns };
	}
	sort(&track->events, sizeof(struct event), compare_marks);
	for (size_t i = 0; i < count; i++)
		if (records[i].kind == TRACE_WAIT)
			add_wait(track, &records[i]);
	return 0;
}

static void rebase(struct recording *recording, struct track *track, uint64_t origin_ns)
{
	struct event *events = track->events.items;
	struct gap *gaps = track->gaps.items;

	for (size_t i = 0; i < track->events.count; i++) {
		events[i].began_ns -= origin_ns;
		events[i].ended_ns -= origin_ns;
		events[i].awaited_ns -= origin_ns;
		events[i].collected_ns -= origin_ns;
		recording->span_ns = MAX(recording->span_ns, events[i].collected_ns);
	}
	for (size_t i = 0; i < track->gaps.count; i++) {
		uint64_t at_ns = time_of(track->host, gaps[i].ticks);

		gaps[i].at_ns = at_ns - MIN(at_ns, origin_ns);
	}
}

uint64_t event_bytes(const struct event *event)
{
	const struct trace_member *member = &event->track->member;
	const struct trace_record *record = event->record;
	uint64_t count = record->count;

	if (record->kind == OP_REDUCE_SCATTER || record->kind == OP_ALLTOALL ||
	    record->kind == OP_SCATTER)
		count *= member->size;
	else if (record->kind == OP_ALLGATHERV)
		count = event_row(event, member->rank)->received;
	for (uint32_t rank = 0; record->kind == OP_ALLTOALLV && rank < member->size; rank++)
		count += event_row(event, rank)->sent;
	return MIN(count * element_bytes(record->type), INT64_MAX);
}

/* ---- Ranks ---- */

static int compare_groups(const void *one, const void *other)
{
	const struct group *a = *(struct group *const *)one, *b = *(struct group *const *)other;

	return a->size != b->size ? COMPARE(b->size, a->size) : COMPARE(a->index, b->index);
}

static int compare_tracks(const void *one, const void *other)
{
	const struct track *a = *(struct track *const *)one, *b = *(struct track *const *)other;

	return COMPARE(a->member.rank, b->member.rank);
}

struct track *group_track(const struct group *group, uint32_t rank)
{
	const struct track *key = &(struct track){ .member.rank = rank };
	struct track **found = bsearch(&key, group->tracks.items, group->tracks.count,
				       sizeof(void *), compare_tracks);

	return found ? *found : NULL;
}

/* Its number is the count of those before it. */
static int add_rank(struct recording *recording)
{
	struct job_rank *rank = calloc(1, sizeof(*rank));

	if (rank && array_push(&recording->ranks, rank))
		return 0;
	free(rank);
	return -ENOMEM;
}

/* Ranks that were not recorded keep their numbers, or those after them would get wrong ones. */
static int add_absent_ranks(struct recording *recording, uint32_t end)
{
	while (recording->ranks.count < end)
		if (add_rank(recording) < 0)
			return -ENOMEM;
	return 0;
}

/* A process is one rank of the job, or as many as it has of one communicator. */
static int seat(struct recording *recording, struct track *track, struct map *seats)
{
	const struct trace_member *member = &track->member;
	uint64_t key = (uint64_t)track->host->index << 48 |
		       (member->pid ? member->pid : BIT(32) | (uint32_t)member->client);
	struct track *latest;
	struct job_rank *rank;

	while ((latest = map_get(seats, key)) && latest->group == track->group)
		key += BIT(33);
	track->job_rank = latest ? latest->job_rank : (uint32_t)recording->ranks.count;
	if (!latest && add_rank(recording) < 0)
		return -ENOMEM;
	rank = ((struct job_rank **)recording->ranks.items)[track->job_rank];
	return array_push(&rank->tracks, track) ? map_put(seats, key, track) : -ENOMEM;
}

/* The largest communicator's numbering holds, and of equals the first one's. */
static int number_ranks(struct recording *recording)
{
	struct map seats = { 0 };
	uint32_t number = 0;
	int r = 0;

	sort(&recording->groups, sizeof(void *), compare_groups);
	array_for_each(group, &recording->groups, struct group) {
		snprintf(group->number, sizeof(group->number), "%u", ++number);
		sort(&group->tracks, sizeof(void *), compare_tracks);
		array_for_each(track, &group->tracks, struct track) {
			if (r == 0 && number == 1)
				r = add_absent_ranks(recording, track->member.rank);
			r = r < 0 ? r : seat(recording, track, &seats);
		}
		r = r < 0 ? r : add_absent_ranks(recording, group->size);
	}
	map_clear(&seats);
	return r;
}

/* ---- The cut ---- */

/* A launch is matched as one, for all of its nodes on the communicator, which has no others. */
static bool is_good_collective(const struct event *event)
{
	const struct trace_record *record = event->record;

	return (record->kind < OP_SEND || record->kind == TRACE_LAUNCH) &&
	       !(record->flags & (TRACE_FAILED | TRACE_IN_GRAPH));
}

/* Moves `at` on to the track's part of the collective, if it has one. */
static bool seek(const struct track *track, size_t *at, const struct trace_record *sought)
{
	const struct event *events = track->events.items;

	for (; *at < track->events.count; ++*at) {
		const struct trace_record *record = events[*at].record;

		if (is_good_collective(&events[*at]) && record->number >= sought->number)
			return record->number == sought->number && record->kind == sought->kind;
	}
	return false;
}

static int match_collectives(const struct group *group)
{
	struct track **tracks = group->tracks.items;
	const struct event *firsts;
	size_t *at;

	if (!group->size || group->tracks.count != group->size)
		return 0;
	at = calloc(group->size, sizeof(*at));
	if (!at)
		return -ENOMEM;
	firsts = tracks[0]->events.items;
	for (size_t i = 0; i < tracks[0]->events.count; i++) {
		bool is_whole = is_good_collective(&firsts[i]);

		for (uint32_t rank = 0; is_whole && rank < group->size; rank++)
			is_whole = seek(tracks[rank], &at[rank], firsts[i].record);
		for (uint32_t rank = 0; is_whole && rank < group->size; rank++)
			((struct event *)tracks[rank]->events.items)[at[rank]++].is_whole = true;
	}
	free(at);
	return 0;
}

static void match_receive(struct event *receive)
{
	const struct trace_record *record = receive->record;
	struct event *send;

	if (record->kind != OP_RECV || record->flags & TRACE_FAILED || !record->mark)
		return;
	send = event_with_mark(group_track(receive->track->group, record->peer), record->mark);
	if (!send || send->partner || send->record->kind != OP_SEND ||
	    send->record->flags & TRACE_FAILED || send->record->number != record->number ||
	    send->record->peer != receive->track->member.rank)
		return;
	send->partner = receive;
	receive->partner = send;
	send->is_whole = receive->is_whole = true;
}

/* A graph's node is whole if its launch is, and is waited for with it. */
static void match_node(struct event *node)
{
	const struct event *launch = event_with_mark(node->track, node->record->mark);

	if (!launch || launch->record->kind != TRACE_LAUNCH)
		return;
	node->is_whole = launch->is_whole && group_track(node->track->group, node->record->peer);
	node->collected_ns = MAX(launch->collected_ns, node->ended_ns);
	node->awaited_ns = CLAMP(launch->awaited_ns, node->began_ns, node->collected_ns);
}

static void tally(struct recording *recording, struct event *event)
{
	if (event->record->kind == TRACE_COMPUTE)
		return;
	if (event->record->kind == TRACE_LAUNCH) {
		recording->launches++;
		return;
	}
	event->number = ++recording->operations;
	event->track->group->is_used |= event->is_whole;
	if (event->is_whole)
		recording->whole++;
	else if (event_is_message(event))
		recording->cut_messages++;
	else
		recording->cut_collectives++;
}

static int cut(struct recording *recording, const struct group *group)
{
	if (match_collectives(group) < 0)
		return -ENOMEM;
	array_for_each(track, &group->tracks, struct track) {
		struct event *events = track->events.items;

		for (size_t i = 0; i < track->events.count; i++)
			if (event_is_in_graph(&events[i]))
				match_node(&events[i]);
			else
				match_receive(&events[i]);
	}
	array_for_each(track, &group->tracks, struct track)
		for (size_t i = 0; i < track->events.count; i++)
			tally(recording, (struct event *)track->events.items + i);
	return 0;
}

int recording_arrange(struct recording *recording)
{
	uint64_t origin_ns = NEVER;

	if (number_ranks(recording) < 0)
		return -ENOMEM;
	array_for_each(group, &recording->groups, struct group) {
		array_for_each(track, &group->tracks, struct track) {
			if (read_events(recording, track) < 0)
				return -ENOMEM;
			for (size_t i = 0; i < track->events.count; i++)
				origin_ns = MIN(origin_ns,
						((struct event *)track->events.items)[i].began_ns);
		}
		if (cut(recording, group) < 0)
			return -ENOMEM;
	}
	array_for_each(group, &recording->groups, struct group)
		array_for_each(track, &group->tracks, struct track)
			rebase(recording, track, origin_ns);
	return 0;
}
