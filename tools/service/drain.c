/* railctl drain: closes the node to new jobs, and waits for the current ones. */
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

#define ANSWER_TIMEOUT_S 30 /* outlasts a restart */
#define ASKING_PERIOD_MS 100
#define MOST_HANGUPS 5
#define LONGEST_WAIT_S (UINT64_C(366) * 24 * 3600)

enum {
	FLAG_CANCEL = FLAG_OWN,
	FLAG_LONGEST_WAIT,
};

static const char usage[] =
	"Usage: railctl drain [FLAG]...\n"
	"Refuse new jobs on this node, and wait for the current ones to finish. Those may\n"
	"still attach processes and form communicators. For operators.\n"
	"\n"
	"The node stays closed until --cancel, or a restart with no job attached.\n"
	"\n"
	"  --cancel            take new jobs again\n"
	"  --timeout SECONDS   fail if jobs remain after so long; 0 does not wait\n"
	"                      [no limit]\n"
	"  --json              print only the last answer, as one line of JSON\n" DIR_USAGE;

struct drain {
	const char *chosen_dir;
	char dir[PATH_MAX];
	uint64_t deadline_ns;
	bool cancels, as_json;
	json_t *answer; /* the latest */
};

static int take_flag(struct drain *drain, int flag)
{
	uint64_t wait_s;

	if (flag == FLAG_CANCEL) {
		drain->cancels = true;
		return 0;
	}
	if (cli_number("--timeout", optarg, 0, LONGEST_WAIT_S, &wait_s) < 0)
		return -EINVAL;
	drain->deadline_ns = clock_now_ns() + wait_s * NS_PER_S;
	return 0;
}

/* A daemon that is being replaced hangs up on its readers. Every request here may be repeated. */
static bool ask(struct drain *drain, const char *request)
{
	struct fault fault;
	json_t *answer;
	int r = -EPIPE;

	for (int i = 0; r == -EPIPE && i < MOST_HANGUPS; i++)
		r = status_request(drain->dir, request, ANSWER_TIMEOUT_S, &answer, &fault);
	if (r < 0) {
		status_explain(drain->chosen_dir, &fault);
		return false;
	}
	json_decref(drain->answer);
	drain->answer = answer;
	return true;
}

static void print_jobs(const json_t *jobs)
{
	size_t count = json_array_size(jobs), i;
	json_t *entry;

	printf("waiting for %zu job%s:\n", count, count == 1 ? "" : "s");
	json_array_foreach(jobs, i, entry) {
		const char *job = "?", *tenant = "?";
		json_int_t uid = 0, processes = 0;
		char line[4 * NAME_BYTES];

		json_unpack(entry, "{ss ss sI sI}", "job", &job, "tenant", &tenant, "uid", &uid,
			    "processes", &processes);
		snprintf(line, sizeof(line), "  %s of uid %lld, tenant %s: %lld process%s", job,
			 uid, tenant, processes, processes == 1 ? "" : "es");
		text_make_printable(line);
		puts(line);
	}
	fflush(stdout);
}

static void explain_timeout(size_t jobs)
{
	static const char state[] = "the node refuses new jobs until 'railctl drain --cancel'";

	if (jobs)
		cli_error("timed out with %zu job%s left; %s", jobs, jobs == 1 ? "" : "s", state);
	else
		cli_error(
			"timed out with no job left, but a join or a communicator still ending; %s",
			state);
}

static bool wait_for_jobs(struct drain *drain)
{
	size_t shown = 0;

	for (const char *request = "drain"; ask(drain, request); request = "drain show") {
		const json_t *jobs = json_object_get(drain->answer, "jobs");
		size_t count = json_array_size(jobs);

		if (!json_is_true(json_object_get(drain->answer, "draining"))) {
			cli_error("the drain was cancelled, or the daemon started afresh; the node "
				  "takes new jobs");
			return false;
		}
		if (json_is_true(json_object_get(drain->answer, "idle")))
			return true;
		if (count && count != shown && !drain->as_json)
			print_jobs(jobs);
		shown = count;
		if (clock_now_ns() >= drain->deadline_ns) {
			explain_timeout(count);
			return false;
		}
		poll(NULL, 0, ASKING_PERIOD_MS);
	}
	return false;
}

int drain_main(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "cancel", no_argument, NULL, FLAG_CANCEL },
		{ "timeout", required_argument, NULL, FLAG_LONGEST_WAIT },
		JSON_FLAG,
		DIR_FLAG,
		HELP_FLAG,
		{ 0 },
	};
	struct flag_reader reader = { .usage = usage, .letters = ":h", .flags = flags };
	struct drain drain = { .deadline_ns = NEVER };
	bool succeeded;
	int flag;

	while ((flag = flags_next(&reader, argc, argv)))
		if (take_flag(&drain, flag) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	drain.chosen_dir = reader.dir;
	drain.as_json = reader.as_json;
	if (status_find_daemon(drain.chosen_dir, drain.dir) < 0)
		return EXIT_FAILURE;
	succeeded = drain.cancels ? ask(&drain, "drain cancel") : wait_for_jobs(&drain);
	if (drain.as_json && drain.answer)
		print_json(drain.answer);
	else if (succeeded)
		puts(drain.cancels ? "the node takes new jobs"
				   : "drained: no job is left, and new ones are refused");
	json_decref(drain.answer);
	return succeeded ? EXIT_SUCCESS : EXIT_FAILURE;
}
