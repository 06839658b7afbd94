/* A connection to status.sock, as the parts of the server share it. Control thread. */
#pragma once

#include "daemon/io/listener.h"
#include "daemon/status/request.h"

#define REQUEST_BYTES 4096

enum reader_state {
	READER_ASKING,
	READER_QUEUED, /* for its account's next turn */
	READER_SERVED, /* another part of the daemon holds the request, and will end it */
	READER_ANSWERED,
	READER_FOLLOWING,
	READER_LINGERING, /* answered, but it may still be writing, and would take a close badly */
};

/* One user's readers. */
struct account {
	struct list node;
	struct viewer viewer;
	struct list readers; /* oldest first */
	size_t reader_count;
	uint64_t paid_until_ns; /* its next turn */
	struct timer turn;
};

struct status_request {
	struct daemon *daemon;
	struct account *account;
	struct list in_account, in_followers;
	struct watch watch;
	struct guest guest;
	enum reader_state state;

	char *output;
	size_t output_bytes, written;
	uint64_t shortfalls; /* json_shortfalls() as it was served */
	bool is_cut_short;
	uint64_t next_event, events_missed;

	size_t line_bytes;
	char line[REQUEST_BYTES + 1];
};

/* server.c */
void reader_enqueue(struct status_request *reader);
void reader_free(struct status_request *reader);
/* Drops the account's other readers, oldest first, while their unread answers are too large. */
void reader_limit_backlog(struct status_request *reader);

/* request.c. Any of these may free the reader. */
void reader_on_ready(struct watch *watch);
/* Takes `text`, which is NULL if memory ran out. A reader that is not following ends with it. */
void reader_send(struct status_request *reader, char *text, size_t bytes);
/* Takes `object`, and returns it as a line with the version, or NULL. */
char *protocol_line(json_t *object, size_t *bytes);
char *protocol_refusal(const struct fault *fault, size_t *bytes);

/* dispatch.c */
bool dispatch_is_complete(const struct status_request *reader);
void dispatch(struct status_request *reader);
