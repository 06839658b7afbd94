/*
 * Control messages in one direction between two daemons, delivered once and in order over
 * connections that may break. Letters are numbered and kept until the inbox acknowledges them, by
 * writing back the latest number; a new connection starts again from the oldest. Control thread.
 */
#pragma once

#include "daemon/io/event_loop.h"

/* Above the roster of the largest communicator with a node for each rank. */
#define LETTER_MAX_BYTES (8 * MIB)

struct letter_header {
	uint64_t number; /* from one */
	uint32_t kind, bytes;
};

struct letter {
	struct list node;
	struct letter_header header;
	unsigned char body[]; /* follows the header on the wire as it does here */
};

/* `body` may be NULL, to be filled in later. */
struct letter *letter_new(uint32_t kind, const void *body, size_t bytes);
void letter_free(struct letter *letter);

struct outbox {
	struct watch watch;
	struct list sent, unsent;
	size_t written; /* of the first unsent letter */
	uint64_t last_number;
	uint64_t acknowledgement;
	size_t acknowledgement_bytes; /* read so far */
	void (*acknowledged)(struct outbox *outbox);
	void (*broken)(struct outbox *outbox, int error); /* the socket has been closed */
};

void outbox_init(struct outbox *outbox, void (*acknowledged)(struct outbox *outbox),
		 void (*broken)(struct outbox *outbox, int error));
void outbox_fini(struct outbox *outbox);
/* Takes `fd`, even on failure. */
int outbox_connect(struct outbox *outbox, struct event_loop *loop, int fd);
/* Takes the letter. Calls nothing. */
void outbox_post(struct outbox *outbox, struct letter *letter);

static inline bool outbox_empty(const struct outbox *outbox)
{
	return list_empty(&outbox->sent) && list_empty(&outbox->unsent);
}

/* Whether it is connected, and the kernel has taken every letter. */
static inline bool outbox_flushed(const struct outbox *outbox)
{
	return watch_active(&outbox->watch) && list_empty(&outbox->unsent);
}

struct inbox {
	struct watch watch;
	uint64_t last_number;
	struct letter_header header;
	struct letter *letter; /* once its header is complete */
	size_t received;       /* of the header, and then of the body */
	/* Neither may free the inbox. */
	void (*deliver)(struct inbox *inbox, const struct letter *letter);
	void (*broken)(struct inbox *inbox);
};

void inbox_init(struct inbox *inbox,
		void (*deliver)(struct inbox *inbox, const struct letter *letter),
		void (*broken)(struct inbox *inbox));
/* Takes `fd`, even on failure, in place of any earlier connection. */
int inbox_connect(struct inbox *inbox, struct event_loop *loop, int fd);
void inbox_disconnect(struct inbox *inbox);
