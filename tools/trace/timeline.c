/*
 * The Trace Event Format, an event to a line. A rank is a process there. Slices of one thread may
 * not overlap, so a communicator gets as many threads, or *lanes*, as it had operations at once.
 */
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

#include "tools/trace/outputs.h"

#define MICROSECONDS "%" PRIu64 ".%03u"
#define AS_MICROSECONDS(ns) (ns) / NS_PER_US, (unsigned)((ns) % NS_PER_US)
#define LEAST_SLICE_NS                                                                          \
	4		/* so that an arrow's end lies strictly inside, however a reader rounds \
			 */
#define MOST_LANES 4096 /* more than a member has pending */

struct lane {
	uint64_t thread, free_from_ns;
};

struct lanes {
	const char *suffix;
	size_t count;
	struct lane all[MOST_LANES];
};

struct timeline {
	FILE *stream;
	uint64_t last_thread;
	bool lacks_memory;
	struct lanes operations, waits; /* of the present track */
};

/* Zero is no process to Perfetto. */
static unsigned process_of(const struct track *track)
{
	return track->job_rank + 1;
}

/* Takes `value`. Whatever holds a user's text is written this way. */
static void put_json(struct timeline *timeline, const char *before, json_t *value)
{
	fputs(before, timeline->stream);
	timeline->lacks_memory |= !value;
	json_dumpf(value, timeline->stream, JSON_COMPACT);
	json_decref(value);
}

static void put_name(struct timeline *timeline, const char *what, const struct track *track,
		     uint64_t thread, json_t *name)
{
	put_json(timeline, ",\n",
		 json_pack("{ss ss si sI s{so}}", "ph", "M", "name", what, "pid", process_of(track),
			   "tid", (json_int_t)thread, "args", "name", name));
}

static uint64_t take_lane(struct timeline *timeline, struct lanes *lanes, const struct track *track,
			  uint64_t began_ns, uint64_t ended_ns)
{
	struct lane *lane = lanes->all;

	while (lane < lanes->all + MIN(lanes->count, MOST_LANES - 1) &&
	       lane->free_from_ns > began_ns)
		lane++;
	if (lane == lanes->all + lanes->count) {
		lanes->count++;
		lane->thread = ++timeline->last_thread;
		put_name(timeline, "thread_name", track, lane->thread,
			 json_sprintf("%s (group %s)%s", track->member.name, track->group->number,
				      lanes->suffix));
	}
	lane->free_from_ns = ended_ns + 2;
	return lane->thread;
}

/* Leaves the event open for more fields. */
static void begin_event(FILE *stream, const char *phase, const char *name,
			const struct track *track, uint64_t thread, uint64_t at_ns)
{
	fprintf(stream,
		",\n{\"ph\":\"%s\",\"name\":\"%s\",\"pid\":%u,\"tid\":%" PRIu64
		",\"ts\":" MICROSECONDS,
		phase, name, process_of(track), thread, AS_MICROSECONDS(at_ns));
}

static void put_arguments(FILE *stream, const struct event *event)
{
	const struct trace_record *record = event->record;
	const struct track *peer = group_track(event->track->group, record->peer);

	/* A tag is a string, since readers keep numbers in doubles. */
	if (event_is_message(event))
		fprintf(stream, "\"tag\":\"%" PRIu64 "\"", record->number);
	else
		fprintf(stream, "\"sequence\":%" PRIu64, MIN(record->number, INT64_MAX));
	if (event_is_message(event) && peer)
		fprintf(stream, ",\"peer\":%u", peer->job_rank);
	if (record->kind != TRACE_LAUNCH && record->kind != OP_BARRIER)
		fprintf(stream, ",\"bytes\":%" PRIu64 ",\"type\":\"%s\"", event_bytes(event),
			element_name(record->type));
	if (operation_reduces(record->kind))
		fprintf(stream, ",\"op\":\"%s\"", reduction_name(record->op));
	if (record->flags & TRACE_FAILED)
		fputs(",\"failed\":true", stream);
	if (record->kind != TRACE_LAUNCH && !event->is_whole)
		fputs(",\"cut\":true", stream);
}

static uint64_t end_of_slice(const struct event *event)
{
	return MAX(event->ended_ns, event->began_ns + LEAST_SLICE_NS);
}

/* An arrow cannot point back in time, as it may where two nodes' clocks disagree. */
static void put_arrow_end(FILE *stream, const struct event *event, uint64_t thread)
{
	bool is_send = event->record->kind == OP_SEND;
	const struct event *send = is_send ? event : event->partner;
	uint64_t from_ns = send->began_ns + 1, to_ns = end_of_slice(send->partner) - 2;

	if (to_ns <= from_ns)
		return;
	begin_event(stream, is_send ? "s" : "f", "message", event->track, thread,
		    is_send ? from_ns : to_ns);
	fprintf(stream, ",\"cat\":\"message\",\"id\":%" PRIu64 "%s}", send->number,
		is_send ? "" : ",\"bp\":\"e\"");
}

static void put_event(struct timeline *timeline, const struct event *event)
{
	uint8_t kind = event->record->kind;
	const char *name = kind == TRACE_LAUNCH ? "graph launch" : operation_name(kind);
	const struct track *track = event->track;
	uint64_t ended_ns = end_of_slice(event);
	uint64_t thread =
		take_lane(timeline, &timeline->operations, track, event->began_ns, ended_ns);
	FILE *stream = timeline->stream;

	begin_event(stream, "X", name, track, thread, event->began_ns);
	fprintf(stream, ",\"dur\":" MICROSECONDS ",\"args\":{",
		AS_MICROSECONDS(ended_ns - event->began_ns));
	put_arguments(stream, event);
	fputs("}}", stream);
	if (event->partner)
		put_arrow_end(stream, event, thread);
	if (!event->has_wait || event->awaited_ns == event->collected_ns)
		return;
	thread = take_lane(timeline, &timeline->waits, track, event->awaited_ns,
			   event->collected_ns);
	begin_event(stream, "X", "wait", track, thread, event->awaited_ns);
	fprintf(stream, ",\"dur\":" MICROSECONDS ",\"args\":{\"for\":\"%s\"}}",
		AS_MICROSECONDS(event->collected_ns - event->awaited_ns), name);
}

static void put_track(struct timeline *timeline, const struct track *track)
{
	const struct event *events = track->events.items;
	const struct gap *gaps = track->gaps.items;

	timeline->operations.count = timeline->waits.count = 0;
	for (size_t i = 0; i < track->events.count; i++)
		if (!event_is_in_graph(&events[i]))
			put_event(timeline, &events[i]);
	for (size_t i = 0; i < track->gaps.count; i++) {
		begin_event(timeline->stream, "i", "dropped", track, process_of(track),
			    gaps[i].at_ns);
		fprintf(timeline->stream,
			",\"s\":\"p\",\"args\":{\"group\":%s,\"operations\":%" PRIu64 "}}",
			track->group->number, gaps[i].operations);
	}
}

static void put_rank(struct timeline *timeline, const struct job_rank *rank)
{
	const struct track *first = *(struct track **)rank->tracks.items;

	put_name(timeline, "process_name", first, process_of(first),
		 json_sprintf("rank %u (%s, pid %u)", first->job_rank, first->host->name,
			      first->member.pid));
	array_for_each(track, &rank->tracks, struct track)
		put_track(timeline, track);
}

int timeline_write(FILE *stream, const struct recording *recording)
{
	struct timeline *timeline = calloc(1, sizeof(*timeline));
	int r;

	if (!timeline)
		return -ENOMEM;
	timeline->stream = stream;
	timeline->last_thread = recording->ranks.count;
	timeline->operations.suffix = "";
	timeline->waits.suffix = " waits";
	put_json(timeline, "{\"displayTimeUnit\":\"ns\",\"otherData\":",
		 json_pack("{ss}", "job", recording->job));
	/* Every later event brings its own comma. */
	fputs(",\"traceEvents\":[\n"
	      "{\"ph\":\"M\",\"name\":\"process_sort_index\",\"pid\":1,\"tid\":1,\"args\":{\"sort_"
	      "index\":0}}",
	      stream);
	array_for_each(rank, &recording->ranks, struct job_rank)
		if (rank->tracks.count)
			put_rank(timeline, rank);
	fputs("\n]}\n", stream);
	r = timeline->lacks_memory ? -ENOMEM : 0;
	free(timeline);
	return r;
}
