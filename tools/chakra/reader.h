/*
 * Reads one rank's Chakra trace, plain or gzipped, a node at a time. Faults name the file and the
 * offset, which for a gzipped file counts uncompressed bytes.
 */
#pragma once

#include "base/fault.h"
#include "tools/chakra/node.h"

struct chakra_reader;

/* What one read yields. All that it points to lasts until the reader's next call. */
struct chakra_record {
	struct chakra_node node;
	uint64_t offset;
	const struct chakra_group *groups; /* those that the node lists, if any */
	size_t group_count;
};

int chakra_reader_open(const char *path, struct chakra_reader **reader, struct fault *fault);
/* 1 with `record` set, 0 at the end of the file, or negative. */
int chakra_read(struct chakra_reader *reader, struct chakra_record *record, struct fault *fault);
void chakra_reader_close(struct chakra_reader *reader);
