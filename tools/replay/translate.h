/*
 * From a node's attributes to a call's arguments, in two parts, since groups may be listed late.
 * A fault's text here is what follows the name of the node.
 */
#pragma once

#include "tools/replay/seating.h"

/* Adds the node's step, and its transfer if it has what one needs. */
int translate_node(const struct chakra_node *node, struct program *program, struct seating *seating,
		   struct census *census, struct fault *fault);
/* Sets the type and count of a seated transfer, and makes room for it in the program's buffers. */
int translate_fit(struct program *program, struct transfer *transfer, uint64_t most_buffer_bytes,
		  struct fault *fault);
