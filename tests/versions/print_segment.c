/* Prints where the parts of a segment are, which no declaration says. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "ipc/segment.h"

#define PRINT(part) \
	printf("segment of %u in %u ranks." #part " = %" PRIu64 "\n", members, ranks, at.part)

static void print(uint32_t members, uint32_t ranks)
{
	static uint32_t site_of[COMM_MAX_RANKS];
	struct tuning tuning = tuning_default(8);
	struct topology *topology;
	struct segment_layout at;

	for (uint32_t rank = 0; rank < ranks; rank++)
		site_of[rank] = rank / members;
	if (topology_new(ranks, site_of, &topology) < 0)
		abort();
	at = segment_layout(topology, 0, &tuning);
	PRINT(site_of);
	PRINT(departures);
	PRINT(members);
	PRINT(tables);
	PRINT(scratch);
	PRINT(staging);
	PRINT(bounce);
	PRINT(mailboxes);
	PRINT(end);
	topology_free(topology);
}

int main(void)
{
	print(2, 2);
	print(3, 7);
	print(8, 8192);
	return EXIT_SUCCESS;
}
