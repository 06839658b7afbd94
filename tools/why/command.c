/* railctl why: its flags, its lines and its exit status. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

/* Those of monitoring plugins. A mistake in the flags says nothing of a job, so it is the last. */
enum {
	EXIT_HEALTHY,
	EXIT_DEGRADED,
	EXIT_STUCK,
	EXIT_CANNOT_TELL,
};

#define MS_PER_S 1000
#define DAY_S 86400
#define REQUEST_BYTES 256
/* The daemon may wait for three waves of other nodes' answers, and needs time of its own. */
#define PATIENCES 4

static const char usage[] =
	"Usage: railctl why [--after SECONDS] [--margin SECONDS] [--json] [--dir DIR]\n"
	"                   [--timeout SECONDS] [JOB]\n"
	"Say in one sentence why a job is stuck, from any of its nodes. With no JOB,\n"
	"cover every job on this node that you may see.\n"
	"\n"
	"  --after SECONDS    a wait without progress that counts as stuck [30]\n"
	"  --margin SECONDS   the least lateness that makes a straggler [0.005]\n"
	"  --json             print the daemon's answer, as one line of JSON\n"
	"  --dir DIR          the daemon's directory [$RAIL_DIR, then /run/railyard, then\n"
	"                     that of this user's own daemon]\n"
	"  --timeout SECONDS  how long another node's daemon has to answer [2]\n"
	"\n"
	"Exit status: 0 healthy, 1 degraded, 2 stuck or failed, 3 cannot tell.\n";

struct settings {
	const char *dir, *job;
	uint64_t after_ms, margin_ms, timeout_ms;
	bool as_json;
};

enum {
	FLAG_AFTER = FLAG_OWN,
	FLAG_MARGIN,
	FLAG_PATIENCE,
};

static int read_ms(const char *flag, unsigned most_s, uint64_t *ms)
{
	uint64_t ns = 0;
	int r = cli_seconds(flag, optarg, 0, most_s, &ns);

	*ms = MAX((ns + NS_PER_MS / 2) / NS_PER_MS, 1);
	return r;
}

static int take_flag(struct settings *settings, int flag)
{
	if (flag == FLAG_AFTER)
		return read_ms("--after", DAY_S, &settings->after_ms);
	if (flag == FLAG_MARGIN)
		return read_ms("--margin", DAY_S, &settings->margin_ms);
	return read_ms("--timeout", 60, &settings->timeout_ms);
}

static const char *text_at(const json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text ? text : "";
}

static int exit_status(const char *health)
{
	if (!strcmp(health, "healthy"))
		return EXIT_HEALTHY;
	if (!strcmp(health, "degraded"))
		return EXIT_DEGRADED;
	return !strcmp(health, "stuck") || !strcmp(health, "failed") ? EXIT_STUCK
								     : EXIT_CANNOT_TELL;
}

static void print_text(const char *text)
{
	char *copy = strdup(text);

	if (!copy)
		return;
	text_make_printable(copy);
	fputs(copy, stdout);
	free(copy);
}

static bool has_namesake(const json_t *jobs, const json_t *job)
{
	for (size_t i = 0; i < json_array_size(jobs); i++)
		if (json_array_get(jobs, i) != job &&
		    !strcmp(text_at(json_array_get(jobs, i), "job"), text_at(job, "job")))
			return true;
	return false;
}

static void print_job(const json_t *jobs, const json_t *job)
{
	const json_t *ended = json_object_get(job, "ended_s_ago");
	const char *health = text_at(job, "health");

	print_text(text_at(job, "job"));
	if (has_namesake(jobs, job))
		printf(" (uid %lld)", json_integer_value(json_object_get(job, "uid")));
	fputs(": ", stdout);
	print_text(strcmp(health, "unknown") ? health : "cannot tell");
	if (json_is_integer(ended) && exit_status(health) != EXIT_HEALTHY)
		printf(", and ended %lld s ago", json_integer_value(ended));
	fputs(": ", stdout);
	print_text(text_at(job, "sentence"));
	putchar('\n');
}

static int show(const struct settings *settings)
{
	unsigned timeout_s = (unsigned)div_round_up(PATIENCES * settings->timeout_ms, MS_PER_S);
	char request[REQUEST_BYTES], job[NAME_BYTES];
	json_t *answer, *jobs;
	int status;

	text_copy(job, sizeof(job), settings->job);
	snprintf(request, sizeof(request),
		 "why --after=%" PRIu64 " --margin=%" PRIu64 " --patience=%" PRIu64 " -- %s",
		 settings->after_ms, settings->margin_ms, settings->timeout_ms, job);
	if (status_ask(settings->dir, request, MAX(timeout_s, STATUS_TIMEOUT_S), &answer) < 0)
		return EXIT_CANNOT_TELL;
	jobs = json_object_get(answer, "jobs");
	if (settings->as_json) {
		print_json(answer);
	} else if (!json_array_size(jobs)) {
		puts("no job that you may see is running on this node, or has lately failed");
	}
	for (size_t i = 0; !settings->as_json && i < json_array_size(jobs); i++)
		print_job(jobs, json_array_get(jobs, i));
	status = exit_status(text_at(answer, "health"));
	json_decref(answer);
	return status;
}

int why_main(int argc, char **argv)
{
	static const struct option flags[] = {
		JSON_FLAG,
		DIR_FLAG,
		{ "after", required_argument, NULL, FLAG_AFTER },
		{ "margin", required_argument, NULL, FLAG_MARGIN },
		{ "timeout", required_argument, NULL, FLAG_PATIENCE },
		HELP_FLAG,
		{ 0 },
	};
	struct flag_reader reader = {
		.usage = usage, .letters = ":h", .flags = flags, .takes_words = true
	};
	struct settings settings = {
		.job = "", .after_ms = 30000, .margin_ms = 5, .timeout_ms = 2000
	};
	int flag;

	while ((flag = flags_next(&reader, argc, argv)))
		if (take_flag(&settings, flag) < 0)
			return EXIT_CANNOT_TELL;
	if (reader.is_finished)
		return reader.exit_status == EXIT_USAGE ? EXIT_CANNOT_TELL : reader.exit_status;
	if (argc - optind > 1) {
		cli_error("why takes one job, but '%s' follows '%s'; quote a name that has spaces",
			  argv[optind + 1], argv[optind]);
		return EXIT_CANNOT_TELL;
	}
	if (optind < argc)
		settings.job = argv[optind];
	/* As from an unset variable in a health check, which would else cover every job. */
	if (optind < argc && !settings.job[strspn(settings.job, " \t")]) {
		cli_error("the job's name is empty; leave it out to cover every job");
		return EXIT_CANNOT_TELL;
	}
	settings.dir = reader.dir;
	settings.as_json = reader.as_json;
	return show(&settings);
}
