/* Turns a table of scenarios into cmocka cases. Test process. */
#include <fnmatch.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "tests/system/harness/job.h"

#define MAX_SCENARIOS 128
#define DEFAULT_LIMIT_S 30
#define EXIT_SKIPPED 77

#ifdef __SANITIZE_ADDRESS__
#define SLOWDOWN 4
#else
#define SLOWDOWN 1
#endif

static bool skipped;

void scenario_skip(const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	vprint_message(format, arguments);
	va_end(arguments);
	print_message(": skipping\n");
	skipped = true;
	skip();
	abort();
}

static int begin_case(void **state)
{
	const struct scenario *scenario = *state;

	processes_begin_case(SLOWDOWN * (scenario->limit_s ? scenario->limit_s : DEFAULT_LIMIT_S));
	nodes_begin_case();
	jobs_begin_case();
	return 0;
}

static void run_case(void **state)
{
	const struct scenario *scenario = *state;
	uint64_t start_ms = now_ms();

	if (scenario->drive)
		scenario->drive(scenario);
	else
		job_start(scenario);
	jobs_finish();
	nodes_finish();
	print_message("[     TIME ] %.2f s\n", (double)(now_ms() - start_ms) / 1000);
}

static int end_case(UNUSED void **state)
{
	processes_end_case();
	nodes_end_case();
	return 0;
}

/* The suite may itself run under a launcher, or beside a real daemon. */
static void forget_environment(void)
{
	static const char *const patterns[] = {
		"RAIL_*",   "SLURM_*",	      "OMPI_*", "PMI*",
		"MASTER_*", "TORCHELASTIC_*", "RANK",	"WORLD_SIZE"
	};

	for (size_t i = 0; i < ARRAY_SIZE(patterns); i++) {
		for (size_t at = 0; environ[at];) {
			const char *name =
				text_of("%.*s", (int)strcspn(environ[at], "="), environ[at]);
			const char *entry = environ[at];

			if (!fnmatch(patterns[i], name, 0))
				unsetenv(name);
			at += environ[at] == entry;
		}
	}
	/* Undefined behaviour must show in the exit status. */
	setenv("UBSAN_OPTIONS", "halt_on_error=1:print_stacktrace=1", 0);
}

static void name_case(const struct scenario *scenario, char *name, size_t size)
{
	const char *parts[] = { scenario->placement, scenario->variant, scenario->environment,
				scenario->node.setting };
	size_t length = (size_t)snprintf(name, size, "%s", scenario->title);

	for (size_t i = 0; i < ARRAY_SIZE(parts) && length < size; i++)
		if (parts[i])
			length += (size_t)snprintf(name + length, size - length, "/%s", parts[i]);
}

static bool is_selected(int argc, char **argv, const char *title, const char *name)
{
	for (int i = 1; i < argc; i++)
		if (!strcmp(argv[i], title) || !fnmatch(argv[i], name, 0))
			return true;
	return argc == 1;
}

int scenarios_run(int argc, char **argv, const struct scenario *scenarios, size_t count)
{
	static struct CMUnitTest cases[MAX_SCENARIOS];
	static char names[MAX_SCENARIOS][160];
	bool list = argc == 2 && !strcmp(argv[1], "--list");
	size_t selected = 0;

	if (count > MAX_SCENARIOS)
		abort();
	for (size_t i = 0; i < count; i++) {
		name_case(&scenarios[i], names[i], sizeof(names[i]));
		if (list)
			puts(names[i]);
		else if (is_selected(argc, argv, scenarios[i].title, names[i]))
			cases[selected++] = (struct CMUnitTest){ names[i], run_case, begin_case,
								 end_case, (void *)&scenarios[i] };
	}
	if (list)
		return EXIT_SUCCESS;
	if (!selected) {
		fprintf(stderr, "no case matches; %s --list names them\n", argv[0]);
		return EXIT_FAILURE;
	}

	forget_environment();
	processes_init();
	if (_cmocka_run_group_tests(program_invocation_short_name, cases, selected, NULL, NULL))
		return EXIT_FAILURE;
	return skipped ? EXIT_SKIPPED : EXIT_SUCCESS;
}
