/* railctl events */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/text.h"
#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

#define MOST_VAIN_CALLS 3

static const char usage[] = "Usage: railctl events [FLAG]...\n"
			    "Print a daemon's recent events, and then new ones as they happen.\n"
			    "\n"
			    "  --recent            stop after the recent ones\n"
			    "  --job NAME          leave out other jobs' events\n"
			    "  --json              print each as a line of JSON\n" SHARED_USAGE;

struct choices {
	bool recent_only, as_json;
	const char *job;
};

/* How far the reader has come. */
struct bookmark {
	char node[NAME_BYTES]; /* empty until it has caught up */
	long long serial;
	bool has_moved; /* on this connection */
};

static void print_event(json_t *event)
{
	long long unix_ms = number_of(event, "unix_ms");
	time_t seconds = (time_t)(unix_ms / 1000);
	char when[32] = "", text[2048];
	struct tm local;

	if (!strcmp(text_of(event, "kind"), "missed")) {
		printf("(%lld events were missed, because this reader fell behind)\n",
		       number_of(event, "count"));
		return;
	}
	if (localtime_r(&seconds, &local))
		strftime(when, sizeof(when), "%F %T", &local);
	snprintf(
		text, sizeof(text), "%s.%03lld %s%s: %s", when, unix_ms % 1000,
		text_of(event, "kind"),
		is_known(event, "tenant")
			? words_of(" [%s %s]", text_of(event, "tenant"), text_of(event, "job")).text
			: "",
		text_of(event, "message"));
	words_make_safe(text);
	puts(text);
}

static bool is_wanted(const struct choices *choices, json_t *event)
{
	return !choices->job || !is_known(event, "job") ||
	       !strcmp(text_of(event, "job"), choices->job);
}

static int follow(struct status_stream *stream, const struct choices *choices,
		  struct bookmark *bookmark, struct fault *fault)
{
	const char *text;
	json_t *event;
	int r;

	while ((r = status_stream_line(stream, &text, fault)) > 0) {
		bool has_caught_up;

		r = status_stream_parse(stream, text, &event, fault);
		if (r < 0)
			return r;
		stream->deadline_ns = NEVER;
		has_caught_up = !strcmp(text_of(event, "kind"), "caught_up");
		if (has_caught_up)
			text_copy(bookmark->node, sizeof(bookmark->node), text_of(event, "node"));
		bookmark->serial = MAX(bookmark->serial, number_of(event, "serial"));
		bookmark->has_moved = true;
		if (!has_caught_up && is_wanted(choices, event)) {
			if (choices->as_json)
				puts(text);
			else
				print_event(event);
		}
		json_decref(event);
		if (fflush(stdout) != 0)
			return fault_set(fault, -EIO, "could not write to standard output");
		if (has_caught_up && choices->recent_only)
			return 0;
	}
	return r < 0 ? r
		     : fault_set(fault, -EPIPE,
				 "the daemon in %s has stopped, or dropped this reader",
				 stream->dir);
}

static int listen_once(const char *dir, const char *request, unsigned timeout_s,
		       const struct choices *choices, struct bookmark *bookmark,
		       struct fault *fault)
{
	struct status_stream stream;
	int r = status_stream_open(&stream, dir, request, timeout_s, fault);

	bookmark->has_moved = false;
	if (r == 0)
		r = follow(&stream, choices, bookmark, fault);
	status_stream_close(&stream);
	return r;
}

/* A daemon hangs up as it hands over, and its successor goes on with the same serials. */
static int listen_on(const char *dir, unsigned timeout_s, const struct choices *choices,
		     struct fault *fault)
{
	struct bookmark bookmark = { 0 };
	int r = listen_once(dir, choices->recent_only ? "events recent" : "events", timeout_s,
			    choices, &bookmark, fault);

	for (int vain = 0; r == -EPIPE && *bookmark.node && vain < MOST_VAIN_CALLS;) {
		char request[2 * NAME_BYTES];
		struct fault again;

		snprintf(request, sizeof(request), "events after %s %lld", bookmark.node,
			 bookmark.serial);
		r = listen_once(dir, request, timeout_s, choices, &bookmark, &again);
		vain = bookmark.has_moved ? 0 : vain + 1;
		if (bookmark.has_moved)
			*fault = again;
	}
	return r;
}

int events_main(int argc, char **argv)
{
	enum {
		FLAG_RECENT = FLAG_OWN,
		FLAG_JOB,
	};
	static const struct option flags[] = {
		{ "recent", no_argument, NULL, FLAG_RECENT },
		{ "job", required_argument, NULL, FLAG_JOB },
		JSON_FLAG,
		SHARED_FLAGS,
		{ 0 },
	};
	struct flag_reader reader = { .usage = usage, .letters = ":h", .flags = flags };
	struct choices choices = { 0 };
	char dir[PATH_MAX], job[NAME_BYTES];
	struct fault fault;
	int flag, r;

	while ((flag = flags_next(&reader, argc, argv))) {
		choices.recent_only |= flag == FLAG_RECENT;
		if (flag == FLAG_JOB) {
			/* As the library does to a job's name. */
			text_copy(job, sizeof(job), optarg);
			choices.job = job;
		}
	}
	if (reader.is_finished)
		return reader.exit_status;
	choices.as_json = reader.as_json;
	if (status_find_daemon(reader.dir, dir) < 0)
		return EXIT_FAILURE;
	r = listen_on(dir, reader.timeout_s, &choices, &fault);
	if (r < 0)
		status_explain(reader.dir, &fault);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
