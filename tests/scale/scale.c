/* Prints the figures of docs/scale.md for one size of cluster. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "tests/scale/cluster.h"

#define QP_BUDGET 256
#define LARGE_BYTES MIB
#define JOIN_TIMEOUT_NS (60 * NS_PER_S)
#define SETTLE_NS (10 * NS_PER_MS)
#define STALL_NS (5 * NS_PER_S)

#define LATE_ROW "rank 0 is 5 s late"
#define LEAVING_ROW "every rank leaves"
#define LEAVING_NS (100 * NS_PER_MS) /* from the first to the last */
#define SHUFFLE 7919		     /* a prime above any number of nodes */

struct trial {
	const char *name;
	enum operation_kind kind;
	uint64_t bytes;
	uint32_t most_ranks; /* past this, their plans and buffers outgrow one machine */
};

static const struct trial trials[] = {
	{ "barrier", OP_BARRIER, 0, UINT32_MAX },
	{ "all-reduce, 8 B", OP_ALLREDUCE, 8, UINT32_MAX },
	{ "broadcast, 8 B", OP_BROADCAST, 8, UINT32_MAX },
	{ "broadcast, 1 MiB", OP_BROADCAST, LARGE_BYTES, UINT32_MAX },
	{ "all-gather, 4 B", OP_ALLGATHER, 4, UINT32_MAX },
	{ "all-reduce, 1 MiB", OP_ALLREDUCE, LARGE_BYTES, UINT32_MAX },
	{ "all-gather, 128 B", OP_ALLGATHER, 128, 2048 },
	{ "reduce-scatter, 128 B", OP_REDUCE_SCATTER, 128, 2048 },
	{ "all-to-all, 8 B", OP_ALLTOALL, 8, 1024 },
};

static void print_heading(const struct cluster *cluster)
{
	printf("Simulated: %u nodes; ranks a node: %u; QPs a node: %u. Counts are the most at a "
	       "node.\n"
	       "%-26s %9s %8s %9s %8s %8s %8s %5s %5s %7s %8s\n",
	       cluster->node_count, cluster->ranks_per_node, QP_BUDGET, "", "ms", "frames",
	       "link KiB", "letters", "(mean)", "ctl KiB", "QPs", "made", "sockets", "heap MiB");
}

/* QPs, sockets and heap are of the nodes from `first` on, which can leave the gathering one out. */
static void print_row(struct cluster *cluster, const char *name, uint64_t took_ns, uint32_t first)
{
	uint32_t qps = 0, sockets = 0;
	int64_t heap_bytes = 0;

	for (uint32_t i = first; i < cluster->node_count; i++) {
		qps = MAX(qps, cluster->nodes[i].most_qps);
		sockets = MAX(sockets, cluster->nodes[i].sockets);
		heap_bytes = MAX(heap_bytes, cluster->nodes[i].heap_bytes);
	}
	printf("%-26s %9.2f %8" PRIu64 " %9" PRIu64 " %8" PRIu64 " %8" PRIu64 " %8" PRIu64
	       " %5u %5" PRIu64 " %7u %8.1f\n",
	       name, (double)took_ns / NS_PER_MS, cluster_most(cluster, COUNT_FRAMES),
	       cluster_most(cluster, COUNT_LINK_BYTES) / KIB, cluster_most(cluster, COUNT_LETTERS),
	       cluster_total(cluster, COUNT_LETTERS) / cluster->node_count,
	       cluster_most(cluster, COUNT_CONTROL_BYTES) / KIB, qps,
	       cluster_most(cluster, COUNT_QPS_MADE), sockets, (double)heap_bytes / MIB);
	fflush(stdout);
	cluster_clear_counts(cluster);
}

static void join(struct cluster *cluster)
{
	uint64_t took_ns;

	ranks_apply(cluster, JOIN_TIMEOUT_NS);
	took_ns = cluster_run(cluster);
	for (uint32_t i = 0; i < cluster->size; i++)
		require(cluster->ranks[i].is_member, "%s", cluster->ranks[i].fault.text);
	print_row(cluster, "join", took_ns, 0);
	cluster_run_for(1500 * NS_PER_MS);
	cluster_clear_counts(cluster);
	cluster_run_for(NS_PER_S);
	print_row(cluster, "an idle second", NS_PER_S, 1);
}

static void run_trial(struct cluster *cluster, const struct trial *trial)
{
	for (int pass = 0; pass < 2; pass++) {
		uint64_t took_ns = ranks_run(cluster, trial->kind, trial->bytes);

		cluster_run_for(SETTLE_NS);
		print_row(cluster, pass ? "  again" : trial->name, took_ns, 1);
	}
}

static void stall(struct cluster *cluster)
{
	for (uint32_t i = 1; i < cluster->size; i++)
		rank_post(&cluster->ranks[i], OP_BARRIER, 0);
	cluster_run_for(STALL_NS);
	rank_post(&cluster->ranks[0], OP_BARRIER, 0);
	print_row(cluster, LATE_ROW, STALL_NS + cluster_run(cluster), 1);
}

static void leave(struct cluster *cluster)
{
	uint64_t took_ns = LEAVING_NS;

	for (uint32_t i = 0; i < cluster->size; i++) {
		rank_leave(&cluster->ranks[i * SHUFFLE % cluster->size]);
		cluster_run_for(LEAVING_NS / cluster->size);
	}
	for (uint32_t i = 0; i < cluster->node_count; i++)
		for (; cluster->nodes[i].key; took_ns += NS_PER_MS)
			cluster_run_for(NS_PER_MS);
	cluster_run_for(NS_PER_S);
	print_row(cluster, LEAVING_ROW, took_ns, 1);
}

static bool is_chosen(const char *name, char **words)
{
	for (char **word = words; *word; word++)
		if (strstr(name, *word))
			return true;
	return !*words;
}

static bool names_a_row(const char *word)
{
	for (const struct trial *trial = trials; trial < trials + ARRAY_SIZE(trials); trial++)
		if (strstr(trial->name, word))
			return true;
	return strstr(LATE_ROW, word) || strstr(LEAVING_ROW, word) || strstr("join", word);
}

/* Zero if the text is no such number. */
static uint32_t number_up_to(const char *text, uint32_t most)
{
	char *end;
	unsigned long number = strtoul(text, &end, 10);

	return *end || number > most ? 0 : (uint32_t)number;
}

int main(int argc, char **argv)
{
	uint32_t nodes = argc > 2 ? number_up_to(argv[1], 1024) : 0;
	uint32_t ranks_per_node = argc > 2 ? number_up_to(argv[2], 8) : 0;
	struct cluster *cluster;
	struct rusage usage;

	if (nodes < 2 || !ranks_per_node) {
		fputs("Usage: ./dev bench scale [NODES RANKS [WORD]...]\n"
		      "Simulates 2 to 1024 nodes of 1 to 8 ranks. Words choose the rows that have "
		      "them, such as all-reduce.\n",
		      stderr);
		return 2;
	}
	for (char **word = argv + 3; *word; word++) {
		if (!names_a_row(*word)) {
			fprintf(stderr,
				"No row has \"%s\"; './dev bench scale 4 1' shows them all.\n",
				*word);
			return 2;
		}
	}
	cluster = cluster_new(nodes, ranks_per_node, QP_BUDGET);
	print_heading(cluster);
	join(cluster);
	ranks_allocate(cluster, LARGE_BYTES, LARGE_BYTES);
	for (const struct trial *trial = trials; trial < trials + ARRAY_SIZE(trials); trial++)
		if (cluster->size <= trial->most_ranks && is_chosen(trial->name, argv + 3))
			run_trial(cluster, trial);
	if (is_chosen(LATE_ROW, argv + 3))
		stall(cluster);
	if (is_chosen(LEAVING_ROW, argv + 3))
		leave(cluster);
	cluster_free(cluster);
	getrusage(RUSAGE_SELF, &usage);
	printf("The simulation took %ld s of CPU and %ld MiB.\n\n",
	       (long)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec), usage.ru_maxrss / 1024);
	return 0;
}
