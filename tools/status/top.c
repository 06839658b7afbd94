/* railctl top: its flags, and when it samples and draws. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/terminal.h"
#include "tools/status/view.h"

#define FIRST_INTERVAL_NS (250 * NS_PER_MS)
#define PLAIN_COLUMNS 80

static const char usage[] =
	"Usage: railctl top [FLAG]...\n"
	"Watch a daemon's jobs and rails. Press q to quit.\n"
	"\n"
	"  -d, --interval S    seconds between frames, from 0.1 to 3600 [1]\n"
	"  -n, --count N       print N frames as plain text, or with 0 never stop; output\n"
	"                      that is not a terminal gets one\n" SHARED_USAGE;

struct top {
	char dir[PATH_MAX];
	unsigned timeout_s;
	uint64_t interval_ns;
	json_t *before, *now;
	struct fault trouble; /* with the latest sample */
};

static void keep(struct top *top, json_t *status)
{
	json_decref(top->before);
	top->before = top->now;
	top->now = status;
	top->trouble.code = 0;
}

static int sample(struct top *top)
{
	json_t *status;
	int r = status_query(top->dir, top->timeout_s, &status, &top->trouble);

	if (r == 0)
		keep(top, status);
	return r;
}

static int print_frames(struct top *top, uint64_t count)
{
	for (uint64_t frame = 0; !count || frame < count; frame++) {
		struct screen screen = { .out = stdout,
					 .columns = PLAIN_COLUMNS,
					 .rows_left = SIZE_MAX };

		poll(NULL, 0, (int)(top->interval_ns / NS_PER_MS));
		if (sample(top) < 0)
			return top->trouble.code;
		if (frame)
			putchar('\n');
		view_draw(&screen, top->before, top->now, NULL);
		if (fflush(stdout) != 0)
			return fault_set(&top->trouble, -EIO, "could not write to standard output");
	}
	return 0;
}

/* Draws, and again whenever the terminal needs it. False if the user has quit. */
static bool show_until(struct top *top, struct terminal *terminal, int fd, uint64_t deadline_ns)
{
	enum terminal_news news =
		fd < 0 ? TERMINAL_REDRAW : terminal_wait(terminal, fd, deadline_ns);

	for (; news == TERMINAL_REDRAW; news = terminal_wait(terminal, fd, deadline_ns)) {
		struct screen screen = terminal_begin_frame();

		view_draw(&screen, top->before, top->now,
			  top->trouble.code ? top->trouble.text : NULL);
		terminal_end_frame(&screen);
	}
	return news != TERMINAL_QUIT;
}

/* Keys work while a frozen daemon is awaited, and a daemon that comes back is picked up again. */
static bool sample_live(struct top *top, struct terminal *terminal)
{
	struct status_stream stream;
	bool goes_on = true;
	json_t *status;

	if (status_stream_open(&stream, top->dir, "status", top->timeout_s, &top->trouble) == 0) {
		goes_on = show_until(top, terminal, stream.socket, stream.deadline_ns);
		if (goes_on && status_stream_answer(&stream, &status, &top->trouble) == 0)
			keep(top, status);
		else if (goes_on && top->trouble.code == -EPIPE)
			sample(top); /* it may have been upgraded */
	}
	status_stream_close(&stream);
	return goes_on;
}

static int show_live(struct top *top)
{
	uint64_t interval_ns = MIN(top->interval_ns, FIRST_INTERVAL_NS);
	struct terminal terminal;
	int r = terminal_open(&terminal);

	if (r < 0)
		return fault_set(&top->trouble, r, "cannot watch for signals: %s", strerror(-r));
	while (show_until(top, &terminal, -1, clock_now_ns() + interval_ns) &&
	       sample_live(top, &terminal))
		interval_ns = top->interval_ns;
	terminal_close(&terminal);
	return 0;
}

int top_main(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "interval", required_argument, NULL, 'd' },
		{ "count", required_argument, NULL, 'n' },
		SHARED_FLAGS,
		{ 0 },
	};
	struct flag_reader reader = { .usage = usage, .letters = ":hd:n:", .flags = flags };
	struct top top = { .interval_ns = NS_PER_S };
	bool is_live = terminal_is_usable();
	uint64_t count = 1;
	int flag, r;

	while ((flag = flags_next(&reader, argc, argv))) {
		r = flag == 'd' ? cli_seconds("--interval", optarg, 0.1, 3600, &top.interval_ns)
				: cli_number("--count", optarg, 0, UINT32_MAX, &count);
		if (r < 0)
			return EXIT_USAGE;
		is_live &= flag != 'n';
	}
	if (reader.is_finished)
		return reader.exit_status;
	if (status_find_daemon(reader.dir, top.dir) < 0)
		return EXIT_FAILURE;
	top.timeout_s = reader.timeout_s;
	r = sample(&top);
	if (r == 0)
		r = is_live ? show_live(&top) : print_frames(&top, count);
	if (r < 0)
		status_explain(reader.dir, &top.trouble);
	json_decref(top.before);
	json_decref(top.now);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
