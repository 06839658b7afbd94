/* A follower is a cursor into the journal and one batch of text, however far it lags. */
#include "daemon/status/events.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/daemon.h"
#include "daemon/status/reader.h"
#include "daemon/status/values.h"
#include "proxy/json.h"

#define AFTER "after "
#define BATCH_EVENTS 32
#define FOLLOWER_SOCKET_BYTES (32 * 1024)

static bool may_see(const struct status_request *reader, const struct journal_entry *entry)
{
	return !entry->has_owner || viewer_may_see_owner(request_viewer(reader), &entry->owner);
}

json_t *events_describe(const struct journal_entry *entry)
{
	json_t *event = json_pack(
		"{ss sI sI ss}", "kind", entry->kind, "serial", number(entry->serial), "unix_ms",
		number(entry->at_unix_ns / NS_PER_MS), "message", entry->what.text);

	if (entry->what.code)
		json_object_set_new(event, "code", json_integer(-(json_int_t)entry->what.code));
	if (entry->has_owner)
		describe_owner(event, &entry->owner);
	if (entry->pid)
		json_object_set_new(event, "pid", json_integer(entry->pid));
	if (entry->communicator[0])
		json_object_set_new(event, "communicator", json_string(entry->communicator));
	if (entry->communicator_id)
		json_object_set_new(event, "communicator_id", describe_id(entry->communicator_id));
	return event;
}

static void put(FILE *stream, json_t *event)
{
	size_t bytes;
	char *line = protocol_line(event, &bytes);

	if (line)
		fwrite(line, 1, bytes, stream);
	free(line);
}

static void put_news(FILE *stream, struct status_request *reader, size_t most)
{
	const struct journal_entry *entry;

	if (reader->events_missed)
		put(stream,
		    json_pack("{ss sI}", "kind", "missed", "count", number(reader->events_missed)));
	reader->events_missed = 0;
	while (most && (entry = journal_next(reader->daemon, reader->next_event))) {
		reader->next_event = entry->serial + 1;
		if (may_see(reader, entry)) {
			put(stream, events_describe(entry));
			most--;
		}
	}
}

/* The marker tells a reader where the past ends, and that a quiet daemon has heard it. */
static void send_news(struct status_request *reader, size_t most, bool with_marker)
{
	char *text = NULL;
	size_t bytes = 0;
	FILE *stream = open_memstream(&text, &bytes);
	uint64_t shortfalls = json_shortfalls();
	bool is_whole;

	if (!stream) {
		reader_send(reader, NULL, 0);
		return;
	}
	errno = 0; /* a memory stream that cannot grow does not show it in ferror() */
	put_news(stream, reader, most);
	if (with_marker)
		put(stream, json_pack("{ss so}", "kind", "caught_up", "node",
				      describe_id(reader->daemon->peers.card.node)));
	is_whole = errno != ENOMEM && json_shortfalls() == shortfalls;
	is_whole &= fclose(stream) == 0 && text;
	if (is_whole && bytes) {
		reader_send(reader, text, bytes);
		return;
	}
	free(text);
	if (!is_whole)
		reader_send(reader, NULL, 0);
}

void events_feed(struct status_request *reader)
{
	if (reader->events_missed || journal_next(reader->daemon, reader->next_event))
		send_news(reader, BATCH_EVENTS, false);
}

/* `text` is NODE SERIAL. The node's id tells an upgraded daemon from one that started afresh. */
static int go_on_after(struct status_request *reader, const char *text, struct fault *fault)
{
	char *space, *end;
	uint64_t node = strtoull(text, &space, 16), serial = strtoull(space, &end, 10);
	const struct journal_entry *next;

	if (space == text || *space != ' ' || end == space || *end || serial > INT64_MAX)
		return fault_set(fault, -EINVAL, "'events after' takes a node's id and a serial");
	if (node != reader->daemon->peers.card.node)
		return fault_set(fault, -ESTALE, "the daemon has restarted, and has other events");
	reader->next_event = serial + 1;
	next = journal_next(reader->daemon, reader->next_event);
	reader->events_missed = next && serial ? next->serial - reader->next_event : 0;
	return 0;
}

void events_serve(struct daemon *daemon, struct status_request *request, const char *argument)
{
	bool follows = strcasecmp(argument, "recent") != 0;
	struct fault fault = { 0 };

	if (!strncasecmp(argument, AFTER, strlen(AFTER)))
		go_on_after(request, argument + strlen(AFTER), &fault);
	else if (*argument && follows)
		fault_set(&fault, -EINVAL,
			  "only 'recent' or 'after NODE SERIAL' may follow 'events'");
	if (fault.code) {
		request_refuse(request, &fault);
		return;
	}
	if (follows) {
		request->state = READER_FOLLOWING;
		setsockopt(request->watch.fd, SOL_SOCKET, SO_SNDBUF,
			   &(int){ FOLLOWER_SOCKET_BYTES }, sizeof(int));
		list_append(&daemon->status.followers, &request->in_followers);
	}
	send_news(request, JOURNAL_ENTRIES, true);
}

void events_announce(struct daemon *daemon, const struct journal_entry *forgotten)
{
	struct status_server *server = &daemon->status;

	list_for_each(reader, &server->followers, struct status_request, in_followers)
		if (forgotten && forgotten->serial >= reader->next_event &&
		    may_see(reader, forgotten))
			reader->events_missed++;
	if (!list_empty(&server->followers) && !timer_pending(&server->feed))
		timer_set_after(&server->feed, 0);
}
