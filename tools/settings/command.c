/* railctl set and railctl reload: their flags, and the daemon's answers in words. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

#define TIMEOUT_S 10 /* a reload may have names to look up */
#define REQUEST_BYTES 4096

#define COMMON_USAGE                                                                         \
	"  --json             print the daemon's answer, as one line of JSON\n"              \
	"  --dir DIR          the daemon's directory [$RAIL_DIR, then /run/railyard, then\n" \
	"                     that of this user's own daemon]\n"                             \
	"  --timeout SECONDS  how long to wait for the answer [10]\n"

static const char set_usage[] =
	"Usage: railctl set [FLAG]... KEY=VALUE...\n"
	"Change settings on this node, under running jobs: all of them, or none.\n"
	"\n"
	"  tenant.NAME.TERM=VALUE  weight, rate, clients, communicators, memory, pinned,\n"
	"                          qps, signals, gpu_memory or descriptors; NAME is as\n"
	"                          in status, or default\n"
	"  budget.KEY=VALUE        one of the node's budgets\n"
	"  job.NAME.weight=NUMBER  a running job's part of its tenant's share\n"
	"\n"
	"The first two are for operators, and last until the next reload or restart.\n"
	"\n"
	"  --tenant NAME      whose job is meant, where several have that name\n" COMMON_USAGE;

static const char reload_usage[] =
	"Usage: railctl reload [FLAG]...\n"
	"Have the daemon read its config again, as SIGHUP does. Tenants and budgets\n"
	"change at once; a config with a mistake changes nothing.\n"
	"\n" COMMON_USAGE;

/* Returns the tenant that was named, or NULL. */
static const char *read_flags(struct flag_reader *reader, const char *usage, int argc, char **argv)
{
	static const struct option flags[] = {
		{ "tenant", required_argument, NULL, FLAG_OWN },
		JSON_FLAG,
		SHARED_FLAGS,
		{ 0 },
	};
	const char *tenant = NULL;

	*reader = (struct flag_reader){
		.usage = usage,
		.letters = ":h",
		.flags = flags,
		.takes_words = true,
		.timeout_s = TIMEOUT_S,
	};
	while (flags_next(reader, argc, argv))
		tenant = optarg;
	return tenant;
}

static size_t print_list(const json_t *answer, const char *field, const char *label)
{
	const json_t *list = json_object_get(answer, field), *item;
	char text[FAULT_TEXT_BYTES];
	size_t i;

	json_array_foreach(list, i, item) {
		text_copy(text, sizeof(text), json_is_string(item) ? json_string_value(item) : "");
		printf("%s: %s\n", label, text);
	}
	return json_array_size(list);
}

static int ask(const struct flag_reader *reader, const char *request)
{
	json_t *answer;

	if (status_ask(reader->dir, request, reader->timeout_s, &answer) < 0)
		return EXIT_FAILURE;
	if (reader->as_json) {
		print_json(answer);
	} else {
		if (!print_list(answer, "changed", "changed"))
			puts("nothing changed");
		print_list(answer, "undone", "no longer as railctl set it");
		print_list(answer, "needs_restart", "not applied until a restart");
	}
	json_decref(answer);
	return EXIT_SUCCESS;
}

static int list_assignments(json_t *list, const char *tenant, char **words)
{
	int r = tenant ? json_array_append_new(list, json_sprintf("tenant=%s", tenant)) : 0;

	for (; r == 0 && *words; words++) {
		if (!strchr(*words, '=')) {
			cli_error("'%s' has no value; write KEY=VALUE, such as "
				  "tenant.uid-1000.weight=300",
				  *words);
			return -EINVAL;
		}
		r = json_array_append_new(list, json_string(*words));
	}
	if (r < 0)
		cli_error("names and values must be UTF-8");
	return r;
}

static int compose(char request[REQUEST_BYTES], const char *tenant, char **words)
{
	size_t start = (size_t)snprintf(request, REQUEST_BYTES, "set "), length;
	size_t room = REQUEST_BYTES - start - 2;
	json_t *list = json_array();
	int r = list_assignments(list, tenant, words);

	length = json_dumpb(list, request + start, room, JSON_COMPACT);
	json_decref(list);
	if (r < 0)
		return r;
	if (length > room) {
		cli_error("the settings have more than %zu bytes together; give fewer at a time",
			  room);
		return -E2BIG;
	}
	request[start + length] = '\0';
	return 0;
}

int set_main(int argc, char **argv)
{
	char request[REQUEST_BYTES];
	struct flag_reader reader;
	const char *tenant = read_flags(&reader, set_usage, argc, argv);

	if (reader.is_finished)
		return reader.exit_status;
	if (optind == argc) {
		cli_error("set needs KEY=VALUE; see 'railctl set --help'");
		return EXIT_USAGE;
	}
	return compose(request, tenant, argv + optind) < 0 ? EXIT_USAGE : ask(&reader, request);
}

int reload_main(int argc, char **argv)
{
	struct flag_reader reader;
	const char *tenant = read_flags(&reader, reload_usage, argc, argv);

	if (reader.is_finished)
		return reader.exit_status;
	if (optind < argc || tenant) {
		cli_error("reload takes no '%s': it reads all of the file that raild's --config "
			  "named",
			  tenant ? "--tenant" : argv[optind]);
		return EXIT_USAGE;
	}
	return ask(&reader, "reload");
}
