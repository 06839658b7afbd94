#include "tools/trace/capture.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/signalfd.h>
#include <sys/socket.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/status/query.h"
#include "tools/status/words.h"

#define BUFFER_BYTES (2 * TRACE_FRAME_MAX_BYTES)
#define READ_BYTES (256 * KIB) /* so that the same few pages serve, and stay in the cache */
/* The daemon sends its clock all the time, but not while it waits for a node at the end. */
#define SILENCE_NS (15 * NS_PER_S)

struct capture {
	const struct capture_order *order;
	struct recording *recording;
	int socket, signals;
	char *buffer;
	size_t filled;
	uint64_t stop_ns, heard_ns;
	bool is_stopping, has_ended;
};

static void stop(struct capture *capture, enum ending why)
{
	if (capture->is_stopping)
		return;
	capture->is_stopping = true;
	capture->stop_ns = NEVER;
	capture->recording->ending = why;
	shutdown(capture->socket, SHUT_WR);
}

static void announce_start(struct capture *capture)
{
	struct words job = words_of("%s", capture->recording->job);
	size_t nodes = capture->recording->hosts.count;

	if (capture->is_stopping)
		return;
	capture->stop_ns = clock_after(clock_now_ns(), capture->order->duration_ns);
	words_make_safe(job.text);
	cli_error("tracing job '%s' on %zu node%s; Ctrl-C ends it", job.text, nodes,
		  nodes == 1 ? "" : "s");
}

static int take_frame(struct capture *capture, const struct trace_frame *frame)
{
	const uint64_t *ending = (const void *)(frame + 1);

	if (frame->kind == TRACE_FRAME_STARTED) {
		announce_start(capture);
		return 0;
	}
	if (frame->kind != TRACE_FRAME_END || frame->bytes != sizeof(*ending))
		return recording_add(capture->recording, frame);
	capture->has_ended = true;
	if (*ending == TRACE_ENDED_WITH_DAEMON)
		capture->recording->ending = ENDED_BY_DAEMON;
	else if (!capture->is_stopping)
		capture->recording->ending = ENDED_BY_JOB;
	return 0;
}

static int take_frames(struct capture *capture)
{
	size_t at = 0;

	while (capture->filled - at >= sizeof(struct trace_frame)) {
		const struct trace_frame *frame = (const void *)(capture->buffer + at);
		int r;

		if (frame->bytes % 8 || frame->bytes > TRACE_FRAME_MAX_BYTES)
			return -EPROTO;
		if (capture->filled - at - sizeof(*frame) < frame->bytes)
			break;
		r = take_frame(capture, frame);
		if (r < 0)
			return r;
		at += sizeof(*frame) + frame->bytes;
	}
	capture->filled -= at;
	memmove(capture->buffer, capture->buffer + at, capture->filled);
	if (capture->recording->bytes >= capture->recording->most_bytes)
		stop(capture, ENDED_BY_SIZE);
	return 0;
}

static int receive(struct capture *capture)
{
	struct pollfd ready[] = { { capture->socket, POLLIN, 0 }, { capture->signals, POLLIN, 0 } };
	uint64_t now_ns = clock_now_ns(),
		 due_ns = MIN(capture->stop_ns, capture->heard_ns + SILENCE_NS);
	struct timespec patience = clock_timespec(due_ns - MIN(now_ns, due_ns));
	ssize_t got;

	ppoll(ready, capture->is_stopping ? 1 : 2, &patience, NULL);
	if (ready[1].revents)
		stop(capture, ENDED_BY_SIGNAL);
	if (clock_now_ns() >= capture->stop_ns)
		stop(capture, ENDED_BY_DURATION);
	got = read(capture->socket, capture->buffer + capture->filled, READ_BYTES);
	if (got < 0 && errno == EAGAIN)
		return now_ns >= capture->heard_ns + SILENCE_NS ? -ETIMEDOUT : 0;
	if (got <= 0)
		return -EPIPE;
	capture->heard_ns = clock_now_ns();
	capture->filled += (size_t)got;
	return take_frames(capture);
}

static void read_all(struct capture *capture)
{
	int r = take_frames(capture);

	capture->heard_ns = clock_now_ns();
	while (r == 0 && !capture->has_ended)
		r = receive(capture);
	if (r == 0)
		return;
	capture->recording->ending = ENDED_BY_BREAK;
	cli_error("the trace is cut short, and its last drops may be uncounted: %s",
		  r == -EPIPE	    ? "the daemon hung up"
		  : r == -ETIMEDOUT ? "the daemon has fallen silent"
		  : r == -ENOMEM    ? "memory ran out; give a smaller --max-size"
				    : "the daemon sent what makes no sense");
}

static char *compose_request(const struct capture_order *order)
{
	char job[NAME_BYTES], tenant[NAME_BYTES], *text, *request = NULL;
	json_t *wish;

	/* As the daemon does with a job's own name. */
	text_copy(job, sizeof(job), order->job);
	text_copy(tenant, sizeof(tenant), order->tenant ? order->tenant : "");
	wish = json_pack("{ss ss}", "job", job, "tenant", tenant);
	if (order->uid >= 0)
		json_object_set_new(wish, "uid", json_integer(order->uid));
	text = json_dumps(wish, JSON_COMPACT);
	if (text && asprintf(&request, "trace %s", text) < 0)
		request = NULL;
	free(text);
	json_decref(wish);
	return request;
}

static int read_answer(struct status_stream *stream, struct capture *capture, struct fault *fault)
{
	json_t *answer;
	int r = status_stream_answer(stream, &answer, fault);

	if (r < 0)
		return r;
	text_copy(capture->recording->job, NAME_BYTES, text_of(answer, "job"));
	capture->socket = stream->socket;
	capture->filled = stream->end - stream->start;
	if (number_of(answer, "stream") != TRACE_STREAM_VERSION || capture->filled > READ_BYTES)
		r = fault_set(
			fault, -EPROTO,
			"the daemon in %s has another format for traces; use the railctl that "
			"came with it",
			stream->dir);
	else
		memcpy(capture->buffer, stream->buffer + stream->start, capture->filled);
	json_decref(answer);
	return r;
}

static int catch_signals(struct capture *capture, struct fault *fault)
{
	sigset_t signals;

	sigemptyset(&signals);
	sigaddset(&signals, SIGINT);
	sigaddset(&signals, SIGTERM);
	/* A blocked signal is delivered even if it is ignored, as under nohup. */
	if (signal(SIGHUP, SIG_IGN) != SIG_IGN)
		sigaddset(&signals, SIGHUP);
	sigprocmask(SIG_BLOCK, &signals, NULL);
	capture->signals = signalfd(-1, &signals, SFD_CLOEXEC);
	return capture->signals < 0
		       ? fault_set(fault, -errno, "cannot catch signals: %s", strerror(errno))
		       : 0;
}

int capture(const struct capture_order *order, struct recording *recording, struct fault *fault)
{
	struct capture capture = { order, recording, .buffer = malloc(BUFFER_BYTES),
				   .stop_ns = NEVER };
	struct status_stream stream = { .socket = -1 };
	char *request = compose_request(order);
	int r = -ENOMEM;

	fault_set(fault, r, "out of memory");
	if (request && capture.buffer)
		r = status_stream_open(&stream, order->dir, request, order->timeout_s, fault);
	if (r == 0)
		r = read_answer(&stream, &capture, fault);
	if (r == 0)
		r = catch_signals(&capture, fault);
	if (r == 0) {
		read_all(&capture);
		close(capture.signals);
	}
	status_stream_close(&stream);
	free(capture.buffer);
	free(request);
	return r;
}
