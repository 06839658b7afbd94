#include "tests/topology/support.h"

struct cabling cabling;
struct fault fault;

int topology_teardown(void **state)
{
	cabling_clear(&cabling);
	return scratch_teardown(state);
}

int read_topology(const char *text)
{
	cabling_clear(&cabling);
	write_text("t", text);
	return cabling_read(&cabling, "t", &fault);
}

uint32_t node(unsigned number)
{
	char name[NAME_BYTES];

	snprintf(name, sizeof(name), "n%u", number);
	return cabling_find_end(&cabling, name, WHOLE_NODE);
}

void print_link(FILE *file, unsigned one, unsigned other, unsigned mbit)
{
	fprintf(file, "[link %u-%u]\nends = n%u 10.0.%u.%u, n%u 10.0.%u.%u\nrate = %umbit\n", one,
		other, one, one / 256, one % 256, other, other / 256, other % 256, mbit);
}
