/* A set of Chakra traces, with a separator between ranks. One that loads must run to its end. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tests/fuzz/target.h"
#include "tools/chakra/writer.h"
#include "tools/replay/schedule.h"
#include "tools/replay/traces.h"

#define SEPARATOR "NEXT RANK"
#define MOST_RANKS 4

static void write_rank(uint32_t rank, uint32_t ranks, enum chakra_collective kind, bool gzip)
{
	static const uint64_t counts[] = { 4, 4, 4 }, parents[] = { 1, 2 };
	static const uint32_t backwards[] = { 2, 1, 0 };
	struct chakra_group group = { "7", "data", backwards + 3 - ranks, ranks };
	struct chakra_node nodes[] = {
		{ 1, "compute", CHAKRA_COMPUTE, .duration_us = 5 },
		{ 2, "collective", CHAKRA_COLLECTIVE, { parents, 1 }, .group = "7" },
		{ 3, "send", CHAKRA_SEND, .data_deps = { parents, 2 } },
		{ 4, "receive", CHAKRA_RECV, .data_deps = { parents, 1 } },
	};
	struct chakra_writer *writer;
	struct fault fault;

	chakra_set(&nodes[0], CHAKRA_IS_CPU_OP, rank % 2);
	chakra_set(&nodes[1], CHAKRA_COMM_TYPE, kind);
	chakra_set(&nodes[1], CHAKRA_COMM_SIZE, UINT64_C(4) * ranks);
	chakra_set(&nodes[1], CHAKRA_RAIL_TYPE, 0);
	chakra_set(&nodes[1], CHAKRA_RAIL_OP, 0);
	chakra_set(&nodes[1], CHAKRA_RAIL_ROOT, 0);
	if (kind == CHAKRA_ALL_TO_ALL)
		nodes[1].send_counts = nodes[1].recv_counts = (struct chakra_list){ counts, ranks };
	chakra_set(&nodes[2], CHAKRA_COMM_DST, (rank + 1) % ranks);
	chakra_set(&nodes[3], CHAKRA_COMM_SRC, (rank + ranks - 1) % ranks);
	for (size_t i = 2; i < ARRAY_SIZE(nodes); i++) {
		chakra_set(&nodes[i], CHAKRA_COMM_SIZE, 64);
		chakra_set(&nodes[i], CHAKRA_COMM_TAG, 9);
	}
	REQUIRE(chakra_writer_open("seed.et", gzip, &writer, &fault) == 0);
	REQUIRE(chakra_write_groups(writer, 0, &group, 1, &fault) == 0);
	for (size_t i = 0; i < ARRAY_SIZE(nodes); i++)
		REQUIRE(chakra_write_node(writer, &nodes[i], &fault) == 0);
	REQUIRE(chakra_writer_close(writer, &fault) == 0);
}

static void sow_set(uint32_t ranks, enum chakra_collective kind, bool gzip)
{
	size_t set_bytes, bytes;
	char *set;
	FILE *stream = open_memstream(&set, &set_bytes);

	for (uint32_t rank = 0; rank < ranks; rank++) {
		uint8_t *file;

		write_rank(rank, ranks, kind, gzip);
		file = file_read("seed.et", &bytes);
		fputs(rank ? SEPARATOR : "", stream);
		fwrite(file, 1, bytes, stream);
		free(file);
	}
	fclose(stream);
	seed_add(set, set_bytes);
	free(set);
}

static void sow(void)
{
	for (uint32_t ranks = 1; ranks <= 3; ranks++)
		for (int kind = 0; kind < CHAKRA_COLLECTIVES; kind++)
			sow_set(ranks, kind, false);
	sow_set(2, CHAKRA_ALL_REDUCE, true);
}

static void play(const struct program *program)
{
	struct schedule *schedule = schedule_new(program, 1);
	const struct transfer *transfer;
	uint32_t transfers = 0;
	uint64_t now_ns = 0;

	REQUIRE(schedule);
	do {
		schedule_advance(schedule, now_ns);
		for (; (transfer = schedule_take(schedule)); transfers++)
			schedule_end_transfer(schedule, transfer);
		now_ns = schedule_deadline(schedule);
	} while (now_ns != NEVER);
	REQUIRE(transfers == program->sizes.transfers);
	schedule_free(schedule);
}

static void run(const uint8_t *input, size_t bytes)
{
	struct traces traces = { .prefix = "run", .most_buffer_bytes = GIB };
	const uint8_t *end = input + bytes, *next;
	struct fault fault = { 0 };
	char path[32];

	do {
		next = memmem(input, (size_t)(end - input), SEPARATOR, strlen(SEPARATOR));
		snprintf(path, sizeof(path), "run.%u.et", traces.ranks++);
		file_write(path, input, (size_t)((next ? next : end) - input));
		input = next ? next + strlen(SEPARATOR) : end;
	} while (next && traces.ranks < MOST_RANKS);
	if (traces_load(&traces, &fault) < 0)
		require_explained(&fault);
	else
		for (uint32_t rank = 0; rank < traces.ranks; rank++)
			play(&traces.programs[rank]);
	traces_release(&traces);
}

const struct target trace_target = { .name = "trace", .sow = sow, .run = run };
