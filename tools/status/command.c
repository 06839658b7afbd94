/* railctl status */
#include <stdio.h>
#include <stdlib.h>

#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/print.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

static const char usage[] =
	"Usage: railctl status [--json] [--dir DIR] [--timeout SECONDS]\n"
	"Show a daemon's rails, tenants, jobs, operations, links and recent failures.\n"
	"\n"
	"  --json              print the daemon's answer, as one line of JSON\n" SHARED_USAGE;

int status_main(int argc, char **argv)
{
	static const struct option flags[] = { JSON_FLAG, SHARED_FLAGS, { 0 } };
	struct flag_reader reader = { .usage = usage, .letters = ":h", .flags = flags };
	json_t *status;

	flags_next(&reader, argc, argv);
	if (reader.is_finished)
		return reader.exit_status;
	if (status_ask(reader.dir, "status", reader.timeout_s, &status) < 0)
		return EXIT_FAILURE;
	if (reader.as_json)
		print_json(status);
	else
		status_print(status);
	json_decref(status);
	return EXIT_SUCCESS;
}
