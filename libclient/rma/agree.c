/* Makes a domain or a window come to exist on every rank, or on none. */
#include <stdlib.h>

#include "libclient/request.h"
#include "libclient/rma/domain.h"

int agree_check_caller(const char *doing)
{
	if (!group_is_open())
		return 0;
	return error_set(RAIL_ERR_ARGUMENT, "cannot %s within a group; end the group first", doing);
}

int agree_gather(struct rail_comm *comm, const void *own, size_t words, void **out)
{
	uint64_t *all = calloc(comm->size, words * sizeof(*all));
	rail_request *request = NULL;
	int r;

	if (!all) {
		site_fail_as(&comm->member.site, -ENOMEM, "rank %u is out of memory",
			     comm->member.rank);
		return error_from_errno(ENOMEM, "compare the ranks' arguments");
	}
	r = rma_finish(comm,
		       rail_allgather(comm, own, all, words, RAIL_U64, NULL, rma_request(&request)),
		       &request);
	if (r < 0) {
		free(all);
		return r;
	}
	*out = all;
	return 0;
}

int agree_on_result(struct rail_comm *comm, int result, const char *doing)
{
	uint32_t first = result < 0 ? comm->member.rank : comm->size;
	struct fault fault = *error_slot();
	rail_request *request = NULL;
	int r = rma_finish(comm,
			   rail_allreduce(comm, &first, &first, 1, RAIL_U32, RAIL_MIN, NULL,
					  rma_request(&request)),
			   &request);

	if (r < 0 || first == comm->size)
		return r;
	r = rma_finish(comm,
		       rail_broadcast(comm, &fault, &fault, sizeof(fault), RAIL_U8, (int)first,
				      NULL, rma_request(&request)),
		       &request);
	if (r < 0)
		return r;
	fault_import(&fault, &fault);
	return error_set(fault.code, "rank %u cannot %s on communicator %s: %s", first, doing,
			 comm->member.site.name, fault.text);
}
