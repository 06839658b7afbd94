/* Every input is read both as a config and as a topology, since they share their syntax. */
#include "tests/fuzz/files.h"

static void sow(void)
{
	config_sow();
	topology_sow();
}

static void run(const uint8_t *input, size_t bytes)
{
	config_run(input, bytes);
	topology_run(input, bytes);
}

const struct target files_target = { .name = "files", .sow = sow, .run = run };
