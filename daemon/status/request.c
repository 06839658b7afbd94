/* Reads a request, and writes its answer as fast as the reader takes it. */
#include "daemon/status/request.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/daemon.h"
#include "daemon/status/events.h"
#include "daemon/status/reader.h"
#include "daemon/status/report.h"
#include "proxy/json.h"

char *protocol_line(json_t *object, size_t *bytes)
{
	json_t *versioned = json_pack("{si}", "version", STATUS_VERSION);
	char *text = NULL;

	if (json_object_update(versioned, object) == 0)
		text = json_to_text(versioned);
	json_decref(versioned);
	json_decref(object);
	*bytes = text ? strlen(text) + 1 : 0;
	if (text)
		text[*bytes - 1] = '\n';
	return text;
}

char *protocol_refusal(const struct fault *fault, size_t *bytes)
{
	struct fault printable;

	fault_import(&printable, fault);
	return protocol_line(json_pack("{s{si ss}}", "error", "code", -printable.code, "message",
				       printable.text),
			     bytes);
}

/* Closing a socket with input unread would show as a reset, after the answer. */
static void finish(struct status_request *reader)
{
	char unread[16 * KIB];

	recv(reader->watch.fd, unread, sizeof(unread), 0);
	reader_free(reader);
}

static void linger(struct status_request *reader)
{
	free(reader->output);
	reader->output = NULL;
	reader->output_bytes = 0;
	reader->state = READER_LINGERING;
	shutdown(reader->watch.fd, SHUT_WR);
	watch_change(&reader->watch, 0);
}

static void write_output(struct status_request *reader)
{
	struct status_server *server = &reader->daemon->status;
	ssize_t sent = send(reader->watch.fd, reader->output + reader->written,
			    reader->output_bytes - reader->written, MSG_NOSIGNAL);

	if (sent < 0 && errno != EAGAIN) {
		reader_free(reader);
		return;
	}
	reader->written += (size_t)MAX(sent, 0);
	if (reader->written < reader->output_bytes) {
		watch_change(&reader->watch, EPOLLOUT);
		if (sent > 0)
			lobby_leave(&server->lobby, &reader->guest);
		if (reader->state == READER_ANSWERED && !list_linked(&reader->guest.node))
			lobby_enter(&server->lobby, &reader->guest);
	} else if (reader->state == READER_FOLLOWING) {
		free(reader->output);
		reader->output = NULL;
		reader->output_bytes = 0;
		watch_change(&reader->watch, 0);
		timer_set_after(&server->feed, 0);
	} else if (reader->is_cut_short) {
		linger(reader);
	} else {
		finish(reader);
	}
}

static void refuse_for_memory(const struct status_request *reader)
{
	char line[128];
	int bytes = snprintf(line, sizeof(line),
			     "{\"version\":%d,\"error\":{\"code\":%d,\"message\":\"the daemon has "
			     "no memory for its answer\"}}\n",
			     STATUS_VERSION, ENOMEM);

	send(reader->watch.fd, line, (size_t)bytes, MSG_NOSIGNAL);
}

void reader_send(struct status_request *reader, char *text, size_t bytes)
{
	reader->output = text;
	reader->output_bytes = bytes;
	reader->written = 0;
	if (!text && watch_active(&reader->watch))
		refuse_for_memory(reader);
	if (!text || !watch_active(&reader->watch)) {
		reader_free(reader);
		return;
	}
	if (reader->state != READER_FOLLOWING) {
		reader->state = READER_ANSWERED;
		reader_limit_backlog(reader);
	}
	write_output(reader);
}

const struct viewer *request_viewer(const struct status_request *request)
{
	return &request->account->viewer;
}

int request_socket(const struct status_request *request)
{
	return watch_active(&request->watch) ? request->watch.fd : -1;
}

void request_answer(struct status_request *request, json_t *answer)
{
	size_t bytes;
	char *line = protocol_line(answer, &bytes);

	if (json_shortfalls() != request->shortfalls) {
		free(line);
		line = NULL;
	}
	reader_send(request, line, bytes);
}

void request_refuse(struct status_request *request, const struct fault *fault)
{
	size_t bytes;
	char *line = protocol_refusal(fault, &bytes);

	reader_send(request, line, bytes);
}

static void read_request(struct status_request *reader)
{
	ssize_t got = recv(reader->watch.fd, reader->line + reader->line_bytes,
			   REQUEST_BYTES - reader->line_bytes, 0);
	struct fault fault;

	if (got < 0) {
		if (errno != EAGAIN)
			reader_free(reader);
		return;
	}
	reader->line_bytes += (size_t)got;
	if (!got || dispatch_is_complete(reader)) {
		reader_enqueue(reader);
	} else if (reader->line_bytes == REQUEST_BYTES) {
		reader->daemon->ledger.strays++;
		reader->is_cut_short = true;
		fault_set(&fault, -EMSGSIZE,
			  "the request is too long; send one line of under %d bytes",
			  REQUEST_BYTES);
		request_refuse(reader, &fault);
	}
}

void reader_on_ready(struct watch *watch)
{
	struct status_request *reader = CONTAINER_OF(watch, struct status_request, watch);

	/* Past the first two cases nothing is watched for, so the reader has hung up. */
	if (reader->output)
		write_output(reader);
	else if (reader->state == READER_ASKING)
		read_request(reader);
	else if (reader->state == READER_LINGERING)
		finish(reader);
	else if (reader->state == READER_FOLLOWING ||
		 (reader->state == READER_QUEUED && !reader->line_bytes))
		reader_free(reader);
	else
		watch_close(watch); /* what it asked for, such as a reload, is still done */
}
