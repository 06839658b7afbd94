/* What `railctl trace` says at the end. Operations are counted once for each rank that has them. */
#include <inttypes.h>

#include "tools/cli.h"
#include "tools/status/words.h"
#include "tools/trace/outputs.h"

static const struct {
	const char *key, *sentence;
} endings[] = {
	[ENDED_BY_DURATION] = { "duration", "its time was up" },
	[ENDED_BY_SIZE] = { "size", "it reached --max-size" },
	[ENDED_BY_SIGNAL] = { "signal", "it was interrupted" },
	[ENDED_BY_JOB] = { "job", "the job ended" },
	[ENDED_BY_DAEMON] = { "daemon", "the daemon was upgraded or stopped" },
	[ENDED_BY_BREAK] = { "break", "it was cut short" },
};

static uint64_t clock_error_ns(const struct host *host)
{
	return host->index ? (host->closest.latest_ns - host->closest.earliest_ns) / 2 : 0;
}

/* A job can write what it likes in its counters. */
static json_int_t number(uint64_t value)
{
	return (json_int_t)MIN(value, INT64_MAX);
}

static void print_as_json(const struct recording *recording)
{
	json_t *nodes = json_array(), *summary;

	array_for_each(host, &recording->hosts, struct host)
		json_array_append_new(nodes,
				      json_pack("{ss sI ss?}", "name", host->name, "clock_error_ns",
						number(clock_error_ns(host)), "trouble",
						host->trouble.code ? host->trouble.text : NULL));
	summary = json_pack(
		"{ss ss sI sI so sI sI sI sI s{sI sI} s{sI sI} sI sI}", "job", recording->job,
		"ended_by", endings[recording->ending].key, "ranks", number(recording->ranks.count),
		"communicators", number(recording->groups.count), "nodes", nodes, "span_ns",
		number(recording->span_ns), "operations", number(recording->operations), "launches",
		number(recording->launches), "whole", number(recording->whole), "cut",
		"collectives", number(recording->cut_collectives), "messages",
		number(recording->cut_messages), "dropped", "operations",
		number(recording->dropped.operations), "waits", number(recording->dropped.waits),
		"past_limit", number(recording->past_limit), "malformed",
		number(recording->malformed));
	print_json(summary);
	json_decref(summary);
}

static const char *plural(uint64_t count)
{
	return count == 1 ? "" : "s";
}

static void print_files(const struct recording *recording, const struct outputs *outputs)
{
	const char *zipped = outputs->gzip ? ".gz" : "";

	if (outputs->has_timeline)
		line(0, "timeline: %s.json", outputs->prefix);
	if (!outputs->has_chakra || !recording->ranks.count)
		return;
	line(0, "Chakra: %s.0.et%s to %s.%zu.et%s, with %" PRIu64 " operation%s", outputs->prefix,
	     zipped, outputs->prefix, recording->ranks.count - 1, zipped, recording->whole,
	     plural(recording->whole));
	line(2,
	     "cut, since they failed or not every rank recorded them: %" PRIu64
	     " of collectives, %" PRIu64 " of messages",
	     recording->cut_collectives, recording->cut_messages);
}

static void print_text(const struct recording *recording, const struct outputs *outputs)
{
	uint64_t error_ns = 0;

	line(0, "job '%s': %" PRIu64 " operation%s of %zu rank%s in %.3f s; %s", recording->job,
	     recording->operations, plural(recording->operations), recording->ranks.count,
	     plural(recording->ranks.count), (double)recording->span_ns / NS_PER_S,
	     endings[recording->ending].sentence);
	line(2, "dropped: %" PRIu64 " operation%s, %" PRIu64 " wait%s",
	     recording->dropped.operations, plural(recording->dropped.operations),
	     recording->dropped.waits, plural(recording->dropped.waits));
	if (recording->past_limit)
		line(2, "left out, past --max-size: %" PRIu64, recording->past_limit);
	if (recording->malformed)
		line(2, "left out, since the job wrote over them: %" PRIu64, recording->malformed);
	if (recording->launches)
		line(2, "graph launches: %" PRIu64, recording->launches);
	array_for_each(host, &recording->hosts, struct host)
		error_ns = MAX(error_ns, clock_error_ns(host));
	if (recording->hosts.count > 1)
		line(2, "%zu nodes, whose clocks were set to within %.1f us of this one's",
		     recording->hosts.count, (double)error_ns / NS_PER_US);
	print_files(recording, outputs);
}

void summary_print(const struct recording *recording, const struct outputs *outputs, bool as_json)
{
	array_for_each(host, &recording->hosts, struct host) {
		struct words warning = words_of("node %s is not traced in full: %s", host->name,
						host->trouble.text);

		words_make_safe(warning.text);
		if (host->trouble.code)
			cli_error("%s", warning.text);
	}
	if (as_json)
		print_as_json(recording);
	else
		print_text(recording, outputs);
}
