/* railctl upgrade: has the daemon replace itself under its jobs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

#define TIMEOUT_S 60 /* the new program is tried first, and may have fabrics to load */

static const char usage[] =
	"Usage: railctl upgrade [FLAG]... [PROGRAM]\n"
	"Replace the daemon under its running jobs, which see only a pause. PROGRAM is\n"
	"the new raild; without it, the file that the daemon was started from is run\n"
	"again. If that refuses to take over, the old daemon goes on. For operators.\n"
	"\n"
	"  --json              print the daemon's answer, as one line of JSON\n" DIR_USAGE
	"  --timeout SECONDS   how long to wait for the answer [60]\n";

/* The daemon has another working directory. Links stay, so that a later upgrade follows them. */
static char *compose(const char *program)
{
	char *here = program && *program != '/' ? get_current_dir_name() : NULL, *request;

	if (asprintf(&request, "upgrade %s%s%s", here ? here : "", here ? "/" : "",
		     program ? program : "") < 0)
		request = NULL;
	free(here);
	return request;
}

static void print_answer(const json_t *answer, bool as_json)
{
	const char *given = json_string_value(json_object_get(answer, "release"));
	json_int_t pause_ns = json_integer_value(json_object_get(answer, "pause_ns"));
	char release[NAME_BYTES];

	if (as_json) {
		print_json(answer);
		return;
	}
	text_copy(release, sizeof(release), given ? given : "?");
	printf("upgraded to release %s, with a pause of %.1f ms\n", release,
	       (double)pause_ns / NS_PER_MS);
}

int upgrade_main(int argc, char **argv)
{
	static const struct option flags[] = { JSON_FLAG, SHARED_FLAGS, { 0 } };
	struct flag_reader reader = {
		.usage = usage,
		.letters = ":h",
		.flags = flags,
		.takes_words = true,
		.timeout_s = TIMEOUT_S,
	};
	json_t *answer;
	char *request;
	int r;

	flags_next(&reader, argc, argv);
	if (reader.is_finished)
		return reader.exit_status;
	if (argc - optind > 1 || (optind < argc && !*argv[optind])) {
		cli_error("upgrade takes the path of one program, or none; see 'railctl upgrade "
			  "--help'");
		return EXIT_USAGE;
	}
	request = compose(argv[optind]);
	if (!request) {
		cli_error("out of memory");
		return EXIT_FAILURE;
	}
	r = status_ask(reader.dir, request, reader.timeout_s, &answer);
	free(request);
	if (r < 0)
		return EXIT_FAILURE;
	print_answer(answer, reader.as_json);
	json_decref(answer);
	return EXIT_SUCCESS;
}
