/* gpu-measure: one step of the bundle's report. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "bundle/measure/step.h"

static const struct {
	const char *name;
	void (*run)(void);
} steps[] = {
	{ "machine", describe_machine }, { "import", probe_import },
	{ "memfd", probe_memfd },	 { "dmabuf", probe_dmabuf },
	{ "slice", probe_time_slice },	 { "neighbours", probe_neighbours },
	{ "reduce", measure_reduce },	 { "allreduce", measure_allreduce },
	{ "sweep", measure_sweep },	 { "signals", measure_signals },
};

static bool has_flag(char **argv, const char *flag)
{
	while (*++argv)
		if (strcmp(*argv, flag) == 0)
			return true;
	return false;
}

int main(int argc, char **argv)
{
	quick = has_flag(argv, "--quick");
	by_daemon = has_flag(argv, "--by-daemon");
	two_gpus = has_flag(argv, "--two-gpus");
	for (size_t i = 0; i < ARRAY_SIZE(steps) && argc == 2 + quick + by_daemon + two_gpus; i++) {
		if (strcmp(argv[1], steps[i].name) != 0)
			continue;
		steps[i].run();
		/* A step frees nothing, and the driver need not either. */
		_exit(fflush(stdout) ? EXIT_FAILURE : EXIT_SUCCESS);
	}
	fprintf(stderr,
		"Usage: %s STEP [--quick] [--by-daemon] [--two-gpus]\nSTEP is one of:", argv[0]);
	for (size_t i = 0; i < ARRAY_SIZE(steps); i++)
		fprintf(stderr, " %s", steps[i].name);
	fputc('\n', stderr);
	return 2;
}
