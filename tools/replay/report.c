#include "tools/replay/report.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>

#include "base/clock.h"

static const struct {
	const char *key, *words;
} skip_reasons[SKIP_REASONS] = {
	[SKIP_NO_COMM_TYPE] = { "no_comm_type", "collectives without comm_type" },
	[SKIP_UNKNOWN_COMM_TYPE] = { "unknown_comm_type", "collectives of an unknown comm_type" },
	[SKIP_NO_COMM_SIZE] = { "no_comm_size", "operations without comm_size" },
	[SKIP_NO_PEER] = { "no_peer", "sends without comm_dst, and receives without comm_src" },
	[SKIP_MEMORY] = { "memory", "memory loads and stores" },
	[SKIP_UNKNOWN_NODE_TYPE] = { "unknown_node_type", "nodes of no known type" },
};

static const struct measure {
	const char *key, *words;
	size_t offset;
} measures[] = {
	{ "total_ns", "total", offsetof(struct tally, total_ns) },
	{ "compute_ns", "compute", offsetof(struct tally, compute_ns) },
	{ "communication_ns", "communication", offsetof(struct tally, communication_ns) },
	{ "exposed_ns", "exposed communication", offsetof(struct tally, exposed_ns) },
};

static uint64_t value_of(const struct measure *measure, const struct tally *tally)
{
	return *(const uint64_t *)((const char *)tally + measure->offset);
}

static uint32_t highest_rank(const struct measure *measure, const struct tally *tallies,
			     uint32_t ranks)
{
	uint32_t highest = 0;

	for (uint32_t rank = 1; rank < ranks; rank++)
		if (value_of(measure, &tallies[rank]) > value_of(measure, &tallies[highest]))
			highest = rank;
	return highest;
}

static struct kind_tally sum_kind(const struct tally *tallies, uint32_t ranks, unsigned kind)
{
	struct kind_tally sum = { 0 };

	for (uint32_t rank = 0; rank < ranks; rank++) {
		sum.count += tallies[rank].kinds[kind].count;
		sum.bytes += tallies[rank].kinds[kind].bytes;
		sum.time_ns += tallies[rank].kinds[kind].time_ns;
	}
	return sum;
}

static double gigabytes_per_second(struct kind_tally sum)
{
	return sum.time_ns ? (double)sum.bytes / (double)sum.time_ns : 0;
}

static void print_times(const struct tally *tallies, uint32_t ranks)
{
	printf("\n%-22s %14s %14s\n", "Time of a rank", "mean (ms)", "most (ms)");
	for (const struct measure *measure = measures; measure < measures + ARRAY_SIZE(measures);
	     measure++) {
		uint32_t highest = highest_rank(measure, tallies, ranks);
		double sum = 0;

		for (uint32_t rank = 0; rank < ranks; rank++)
			sum += (double)value_of(measure, &tallies[rank]);
		printf("%-22s %14.3f %14.3f  rank %u\n", measure->words, sum / ranks / NS_PER_MS,
		       (double)value_of(measure, &tallies[highest]) / NS_PER_MS, highest);
	}
}

static void print_kinds(const struct tally *tallies, uint32_t ranks)
{
	printf("\n%-22s %14s %14s %14s %9s\n", "Summed over ranks", "count", "bytes", "time (ms)",
	       "GB/s");
	for (unsigned kind = 0; kind < TRANSFER_KINDS; kind++) {
		struct kind_tally sum = sum_kind(tallies, ranks, kind);

		if (sum.count)
			printf("%-22s %14" PRIu64 " %14" PRIu64 " %14.3f %9.3f\n",
			       transfer_names[kind], sum.count, sum.bytes,
			       (double)sum.time_ns / NS_PER_MS, gigabytes_per_second(sum));
	}
}

static void print_count(const char *words, uint64_t count)
{
	if (count)
		printf("%s: %" PRIu64 "\n", words, count);
}

void report_text(const struct traces *traces, const struct tally *tallies)
{
	const struct census *census = &traces->census;
	uint64_t skipped = 0;

	printf("%s %" PRIu64 " node%s on %u rank%s\n", tallies ? "Replayed" : "Checked",
	       census->nodes, census->nodes == 1 ? "" : "s", traces->ranks,
	       traces->ranks == 1 ? "" : "s");
	if (tallies) {
		print_times(tallies, traces->ranks);
		print_kinds(tallies, traces->ranks);
	}
	for (unsigned reason = 0; reason < SKIP_REASONS; reason++)
		skipped += census->skipped[reason];
	printf("\nNodes skipped: %" PRIu64 "\n", skipped);
	for (unsigned reason = 0; reason < SKIP_REASONS; reason++)
		if (census->skipped[reason])
			printf("  %s: %" PRIu64 "\n", skip_reasons[reason].words,
			       census->skipped[reason]);
	print_count("Parents that are not in their file, taken as ended", census->absent_parents);
	print_count("Groups that no file lists, taken to be the ranks that use them",
		    census->unlisted_groups);
	print_count("Sends not waited for, since that would deadlock", census->buffered_sends);
}

static int set_number(json_t *object, const char *key, uint64_t value)
{
	return json_object_set_new(object, key, json_integer((json_int_t)value));
}

/* Jansson takes NULL everywhere and fails, so the results are only collected. */
static int add_tallies(json_t *root, const struct tally *tallies, uint32_t ranks)
{
	json_t *operations = json_array(), *by_rank = json_array();
	int r = 0;

	for (size_t i = 0; i < ARRAY_SIZE(measures); i++)
		r |= set_number(root, measures[i].key,
				value_of(&measures[i],
					 &tallies[highest_rank(&measures[i], tallies, ranks)]));
	for (unsigned kind = 0; kind < TRANSFER_KINDS; kind++) {
		struct kind_tally sum = sum_kind(tallies, ranks, kind);

		if (sum.count)
			r |= json_array_append_new(
				operations,
				json_pack("{ss sI sI sI sf}", "kind", transfer_names[kind], "count",
					  (json_int_t)sum.count, "bytes", (json_int_t)sum.bytes,
					  "time_ns", (json_int_t)sum.time_ns,
					  "gigabytes_per_second", gigabytes_per_second(sum)));
	}
	for (uint32_t rank = 0; rank < ranks; rank++) {
		json_t *times = json_object();

		for (size_t i = 0; i < ARRAY_SIZE(measures); i++)
			r |= set_number(times, measures[i].key,
					value_of(&measures[i], &tallies[rank]));
		r |= json_array_append_new(by_rank, times);
	}
	r |= json_object_set_new(root, "operations", operations);
	return r | json_object_set_new(root, "by_rank", by_rank);
}

int report_json(const struct traces *traces, const struct tally *tallies, struct fault *fault)
{
	const struct census *census = &traces->census;
	json_t *root = json_object(), *skipped = json_object();
	int r = set_number(root, "ranks", traces->ranks);

	r |= set_number(root, "nodes", census->nodes);
	if (tallies)
		r |= add_tallies(root, tallies, traces->ranks);
	for (unsigned reason = 0; reason < SKIP_REASONS; reason++)
		r |= set_number(skipped, skip_reasons[reason].key, census->skipped[reason]);
	r |= json_object_set_new(root, "skipped", skipped);
	r |= set_number(root, "absent_parents", census->absent_parents);
	r |= set_number(root, "unlisted_groups", census->unlisted_groups);
	r |= set_number(root, "buffered_sends", census->buffered_sends);
	if (!r) {
		json_dumpf(root, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(6));
		putchar('\n');
	}
	json_decref(root);
	return r ? out_of_memory(fault) : 0;
}
