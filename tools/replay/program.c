#include "tools/replay/program.h"

#include <stdlib.h>
#include <string.h>

const char *const transfer_names[TRANSFER_KINDS] = {
	[TRANSFER_ALLREDUCE] = "allreduce",
	[TRANSFER_REDUCE] = "reduce",
	[TRANSFER_REDUCE_SCATTER] = "reduce_scatter",
	[TRANSFER_BROADCAST] = "broadcast",
	[TRANSFER_ALLGATHER] = "allgather",
	[TRANSFER_ALLGATHERV] = "allgatherv",
	[TRANSFER_ALLTOALL] = "alltoall",
	[TRANSFER_ALLTOALLV] = "alltoallv",
	[TRANSFER_GATHER] = "gather",
	[TRANSFER_SCATTER] = "scatter",
	[TRANSFER_BARRIER] = "barrier",
	[TRANSFER_SEND] = "send",
	[TRANSFER_RECV] = "recv",
};

void program_release(struct program *program)
{
	free(program->steps);
	free(program->children);
	free(program->transfers);
	free(program->counts);
	free(program->seats);
	*program = (struct program){ 0 };
}

/* The capacity is the count rounded up to a power of two, so it need not be kept. */
void *array_append(void *array_pointer, uint32_t *count, size_t item_bytes)
{
	char *items;

	memcpy(&items, array_pointer, sizeof(items));
	if (!(*count & (*count - 1))) {
		items = reallocarray(items, MAX(2 * (size_t)*count, 1), item_bytes);
		if (!items)
			return NULL;
		memcpy(array_pointer, &items, sizeof(items));
	}
	return items + (*count)++ * item_bytes;
}
