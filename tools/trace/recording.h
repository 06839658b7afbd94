/* A trace in memory: first as it arrives, and then arranged for writing. */
#pragma once

#include "base/fault.h"
#include "base/map.h"
#include "ipc/trace_stream.h"

/* Zeroed is empty. */
struct array {
	void *items;
	size_t count, capacity;
};

/* Returns `count` more items, which are not zeroed; or NULL. */
void *array_extend(struct array *array, size_t count, size_t item_bytes);
/* For an array of pointers. False without memory. */
bool array_push(struct array *array, void *pointer);

/* NOLINTBEGIN(bugprone-macro-parentheses): `type` and `item` are declared here. */
#define array_for_each(item, array, type)                                         \
	for (type * item, **item##_at = (array)->items;                           \
	     item##_at && item##_at < (type **)(array)->items + (array)->count && \
	     (item = *item##_at, true);                                           \
	     item##_at++)
/* NOLINTEND(bugprone-macro-parentheses) */

struct host {
	char name[NAME_BYTES];
	uint32_t index;
	struct array tracks;
	struct trace_clock first, last, closest;
	struct fault trouble;
};

/* Times are nanoseconds from the recording's first operation. */
struct event {
	const struct trace_record *record; /* its rows and `after` edges follow it */
	struct track *track;
	uint64_t began_ns, ended_ns;
	/* When a thread was blocked for it. Without a recorded wait, that is all of its time. */
	uint64_t awaited_ns, collected_ns;
	const struct event *partner; /* a message's other end */
	uint64_t number;	     /* among all operations, from one */
	bool has_wait;
	bool is_whole; /* all who took part in it recorded it */
};

/* Where some of a track's operations were dropped. */
struct gap {
	uint64_t ticks, at_ns, operations;
};

/* One member of one communicator. */
struct track {
	struct trace_member member;
	struct host *host;
	struct group *group;
	struct array records, gaps;

	uint32_t job_rank;
	struct array events; /* in the order of posting */
};

/* A communicator. */
struct group {
	uint32_t index, size;
	struct array tracks; /* by rank, though some may be missing */
	char number[12];     /* its pg_name */
	bool is_used;	     /* by an event that is whole */
};

struct job_rank {
	struct array tracks; /* none if it was not recorded */
};

enum ending {
	ENDED_BY_DURATION,
	ENDED_BY_SIZE,
	ENDED_BY_SIGNAL,
	ENDED_BY_JOB,
	ENDED_BY_DAEMON,
	ENDED_BY_BREAK,
};

struct recording {
	char job[NAME_BYTES];
	uint64_t bytes, most_bytes;
	enum ending ending;
	struct array hosts, groups, ranks; /* of pointers */
	struct map host_by_node, group_by_id;

	struct trace_losses dropped;
	uint64_t past_limit, malformed;
	uint64_t operations, launches, whole, cut_collectives, cut_messages, span_ns;
};

/* Takes a frame about a node. -EPROTO if it makes no sense, or -ENOMEM. */
int recording_add(struct recording *recording, const struct trace_frame *frame);
void recording_clear(struct recording *recording);

/* arrange.c: gives events their times, numbers the job's ranks, and finds what is whole. */
int recording_arrange(struct recording *recording);
/* NULL if that rank was not recorded. */
struct track *group_track(const struct group *group, uint32_t rank);
/* NULL if there is none, or no track. */
struct event *event_with_mark(const struct track *track, uint64_t mark);
/* As Chakra's comm_size. */
uint64_t event_bytes(const struct event *event);

static inline const struct trace_row *event_row(const struct event *event, uint32_t rank)
{
	return &event->record[1 + rank / TRACE_ROWS_PER_RECORD].rows[rank % TRACE_ROWS_PER_RECORD];
}

static inline bool event_is_in_graph(const struct event *event)
{
	return event->record->flags & TRACE_IN_GRAPH;
}

static inline bool event_is_message(const struct event *event)
{
	return event->record->kind == OP_SEND || event->record->kind == OP_RECV;
}
