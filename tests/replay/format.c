/* The writer and the reader of Chakra traces. */
#include <stdio.h>
#include <unistd.h>

#include "tests/replay/support.h"
#include "tools/chakra/reader.h"

static const uint64_t numbers[] = { 0, 300, UINT64_MAX };
static const uint32_t members[] = { 2, 0 };

static size_t read_file(char *bytes, size_t capacity)
{
	FILE *file = fopen(trace_path(0), "rb");
	size_t length;

	assert_non_null(file);
	length = fread(bytes, 1, capacity, file);
	fclose(file);
	return length;
}

static void write_file(const char *bytes, size_t length)
{
	FILE *file;

	unlink(trace_path(0));
	file = fopen(trace_path(0), "wb");
	assert_non_null(file);
	assert_int_equal(fwrite(bytes, 1, length, file), length);
	fclose(file);
}

static struct chakra_node write_sample(bool gzip)
{
	const struct chakra_group groups[] = { { "0", NULL, NULL, 0 },
					       { "1", "it's \"\\\" \xc3\xa9", members, 2 } };
	struct chakra_node node = { .name = "grads",
				    .type = CHAKRA_COLLECTIVE,
				    .data_deps = { numbers, 3 },
				    .start_us = 5,
				    .duration_us = 6,
				    .group = "1",
				    .send_counts = { numbers, 2 },
				    .recv_counts = { numbers + 1, 2 } };
	struct chakra_writer *writer = trace_begin(0, gzip);
	struct fault fault;

	for (unsigned which = 0; which < CHAKRA_ATTRIBUTES; which++)
		chakra_set(&node, which, 1);
	chakra_set(&node, CHAKRA_COMM_SIZE, BIT(40));
	chakra_set(&node, CHAKRA_COMM_SRC, UINT64_MAX);
	chakra_set(&node, CHAKRA_COMM_TAG, BIT(63) + 9);
	assert_int_equal(chakra_write_groups(writer, 7, groups, 2, &fault), 0);
	trace_add(writer, &node);
	trace_end(writer);
	return node;
}

static void assert_same_list(struct chakra_list got, struct chakra_list expected)
{
	assert_int_equal(got.count, expected.count);
	assert_memory_equal(got.items, expected.items, got.count * sizeof(*got.items));
}

static void what_is_written_is_read(UNUSED void **state)
{
	for (int gzip = 0; gzip < 2; gzip++) {
		struct chakra_node node = write_sample(gzip);
		struct chakra_reader *reader;
		struct chakra_record record;
		struct fault fault;

		assert_int_equal(chakra_reader_open(trace_path(0), &reader, &fault), 0);
		assert_int_equal(chakra_read(reader, &record, &fault), 1);
		assert_int_equal(record.group_count, 2);
		assert_int_equal(record.groups[0].size, 0);
		assert_string_equal(record.groups[1].description, "it's \"\\\" \xc3\xa9");
		assert_int_equal(record.groups[1].size, 2);
		assert_memory_equal(record.groups[1].ranks, members, sizeof(members));

		assert_int_equal(chakra_read(reader, &record, &fault), 1);
		assert_int_equal(record.node.id, 0);
		assert_string_equal(record.node.name, "grads");
		assert_string_equal(record.node.group, "1");
		assert_int_equal(record.node.start_us, 5);
		assert_int_equal(record.node.duration_us, 6);
		assert_int_equal(record.node.present, node.present);
		assert_memory_equal(record.node.values, node.values, sizeof(node.values));
		assert_same_list(record.node.data_deps, node.data_deps);
		assert_same_list(record.node.send_counts, node.send_counts);
		assert_same_list(record.node.recv_counts, node.recv_counts);
		assert_int_equal(chakra_read(reader, &record, &fault), 0);
		chakra_reader_close(reader);
	}
}

/* Worked out from the field numbers. Simulators take comm_size as int64, and comm_dst as int32. */
static void the_bytes_are_the_formats(UNUSED void **state)
{
	static const char expected[] = "\x07\x0a\x05"
				       "0.0.4"
				       "\x2c\x08\x01\x12\x01n\x18\x05\x2a\x03\x00\xac\x02\x38\x02"
				       "\x52\x0d\x0a\x09"
				       "comm_size\x48\x08\x52\x0d\x0a\x08"
				       "comm_dst\x38\xac\x02";
	struct chakra_node node = { .id = 1,
				    .name = "n",
				    .type = CHAKRA_SEND,
				    .data_deps = { numbers, 2 },
				    .duration_us = 2 };
	struct chakra_writer *writer = trace_begin(0, false);
	char bytes[100];

	chakra_set(&node, CHAKRA_COMM_SIZE, 8);
	chakra_set(&node, CHAKRA_COMM_DST, 300);
	trace_add(writer, &node);
	trace_end(writer);
	assert_int_equal(read_file(bytes, sizeof(bytes)), sizeof(expected) - 1);
	assert_memory_equal(bytes, expected, sizeof(expected) - 1);
}

static void a_full_disk_is_reported(UNUSED void **state)
{
	struct chakra_writer *writer;
	struct fault fault;

	assert_int_equal(chakra_writer_open("/dev/full", false, &writer, &fault), 0);
	assert_int_equal(chakra_writer_close(writer, &fault), -ENOSPC);
	assert_non_null(strstr(fault.text, "/dev/full"));
}

static bool is_readable(void)
{
	struct chakra_reader *reader = NULL;
	struct chakra_record record;
	struct fault fault;
	int r = chakra_reader_open(trace_path(0), &reader, &fault);

	while (r >= 0 && (r = chakra_read(reader, &record, &fault)) > 0)
		continue;
	chakra_reader_close(reader);
	if (r < 0)
		assert_non_null(strstr(fault.text, "trace.0.et, offset "));
	return r == 0;
}

static void damage_is_refused_with_its_place(UNUSED void **state)
{
	uint64_t seed = 1;

	for (int gzip = 0; gzip < 2; gzip++) {
		unsigned whole = 0;
		char bytes[1000];
		size_t length;

		write_sample(gzip);
		length = read_file(bytes, sizeof(bytes));
		for (size_t at = length; at--;) {
			assert_int_equal(truncate(trace_path(0), (off_t)at), 0);
			whole += is_readable();
		}
		/* A plain file may end after any message. */
		assert_int_equal(whole, gzip ? 0 : 2);
		for (size_t at = 0; at < length; at += 2) {
			char kept = bytes[at];

			bytes[at] = (char)random_next(&seed);
			write_file(bytes, length);
			is_readable();
			bytes[at] = kept;
		}
	}
}

int test_format(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(what_is_written_is_read),
		cmocka_unit_test(the_bytes_are_the_formats),
		cmocka_unit_test(a_full_disk_is_reported),
		cmocka_unit_test(damage_is_refused_with_its_place),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
