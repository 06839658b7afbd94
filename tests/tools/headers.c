/* Built against an installed copy: every public header is there, and what it declares links. */
#include <railyard/device.h>
#include <railyard/graph.h>
#include <railyard/moe.h>
#include <railyard/rma.h>

int main(void)
{
	rail_rma_on_wait(NULL, NULL);
	return rail_moe_destroy(NULL) < 0 || rail_graph_destroy(NULL) < 0 ||
	       !rail_reached(1, UINT64_MAX, 64);
}
