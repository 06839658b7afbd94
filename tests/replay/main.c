#include <limits.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/replay/support.h"

char trace_prefix[PATH_MAX];

const char *trace_path(uint32_t rank)
{
	static char path[PATH_MAX + 16];

	snprintf(path, sizeof(path), "%s.%u.et", trace_prefix, rank);
	return path;
}

struct chakra_writer *trace_begin(uint32_t rank, bool gzip)
{
	struct chakra_writer *writer = NULL;
	struct fault fault;

	/* Some file systems flush a file that is emptied and written again. */
	unlink(trace_path(rank));
	if (chakra_writer_open(trace_path(rank), gzip, &writer, &fault) < 0)
		fail_msg("%s", fault.text);
	return writer;
}

void trace_add(struct chakra_writer *writer, const struct chakra_node *node)
{
	struct fault fault;

	if (chakra_write_node(writer, node, &fault) < 0)
		fail_msg("%s", fault.text);
}

void trace_end(struct chakra_writer *writer)
{
	struct fault fault;

	if (chakra_writer_close(writer, &fault) < 0)
		fail_msg("%s", fault.text);
}

int main(void)
{
	char folder[PATH_MAX / 2];
	int failures;

	snprintf(folder, sizeof(folder), "%s/replay.XXXXXX", getenv("TMPDIR") ?: "/tmp");
	if (!mkdtemp(folder)) {
		perror(folder);
		return EXIT_FAILURE;
	}
	snprintf(trace_prefix, sizeof(trace_prefix), "%s/trace", folder);
	failures = test_format() + test_schedule();
	for (uint32_t rank = 0; unlink(trace_path(rank)) == 0; rank++)
		continue;
	rmdir(folder);
	return failures != 0;
}
