/* Writes one rank's Chakra trace, a node at a time, in constant memory. Faults name the file. */
#pragma once

#include "base/fault.h"
#include "tools/chakra/node.h"

struct chakra_writer;

/* Creates or empties `path`, by convention PREFIX.RANK.et, and writes the opening metadata. */
int chakra_writer_open(const char *path, bool gzip, struct chakra_writer **writer,
		       struct fault *fault);
int chakra_write_node(struct chakra_writer *writer, const struct chakra_node *node,
		      struct fault *fault);
/* Writes node `id`, which lists groups as PyTorch's converter does. Simulators want it before the
 * groups' first use; the reader here takes any number of them, anywhere in the file. */
int chakra_write_groups(struct chakra_writer *writer, uint64_t id,
			const struct chakra_group *groups, size_t count, struct fault *fault);
/* Frees the writer, which may be NULL. Only success here says that the file is whole. */
int chakra_writer_close(struct chakra_writer *writer, struct fault *fault);
