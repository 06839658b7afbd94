#include "daemon/peers/mail.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#define LETTERS_PER_TURN 64
#define RESERVE_BYTES MIB

_Static_assert(offsetof(struct letter, body) ==
		       offsetof(struct letter, header) + sizeof(struct letter_header),
	       "a letter is written with one call");

/* For when malloc() fails: a lost letter costs a peer, or leaves a join waiting for its timeout. */
static struct {
	_Alignas(struct letter) char memory[RESERVE_BYTES];
	size_t used, letters;
} reserve;

static struct letter *take_from_reserve(size_t bytes)
{
	void *letter = reserve.memory + reserve.used;

	if (bytes > RESERVE_BYTES - reserve.used)
		return NULL;
	reserve.used += round_up(bytes, _Alignof(struct letter));
	reserve.letters++;
	return letter;
}

void letter_free(struct letter *letter)
{
	if ((uintptr_t)letter - (uintptr_t)reserve.memory >= RESERVE_BYTES)
		free(letter); /* NOLINT(clang-analyzer-unix.Malloc): it is not in the reserve */
	else if (!--reserve.letters)
		reserve.used = 0;
}

struct letter *letter_new(uint32_t kind, const void *body, size_t bytes)
{
	struct letter *letter = malloc(sizeof(*letter) + bytes);

	if (!letter)
		letter = take_from_reserve(sizeof(*letter) + bytes);
	if (!letter)
		return NULL;
	*letter = (struct letter){ .header = { .kind = kind, .bytes = (uint32_t)bytes } };
	if (body)
		memcpy(letter->body, body, bytes);
	return letter;
}

/* Reads towards `bytes`: zero once they are all there, or -EAGAIN, or why they will never be. */
static int fill(int fd, void *buffer, size_t bytes, size_t *received)
{
	ssize_t got = bytes ? recv(fd, (char *)buffer + *received, bytes - *received, 0) : 0;

	if (bytes && got <= 0)
		return got ? -errno : -ECONNRESET;
	*received += (size_t)got;
	if (*received < bytes)
		return -EAGAIN;
	*received = 0;
	return 0;
}

void outbox_init(struct outbox *outbox, void (*acknowledged)(struct outbox *outbox),
		 void (*broken)(struct outbox *outbox, int error))
{
	*outbox = (struct outbox){ .acknowledged = acknowledged, .broken = broken };
	list_init(&outbox->sent);
	list_init(&outbox->unsent);
}

static void outbox_disconnect(struct outbox *outbox)
{
	struct list *first_unsent = outbox->unsent.next;

	watch_close(&outbox->watch);
	outbox->written = outbox->acknowledgement_bytes = 0;
	list_for_each_safe(letter, &outbox->sent, struct letter, node) {
		list_remove(&letter->node);
		list_append(first_unsent, &letter->node);
	}
}

void outbox_fini(struct outbox *outbox)
{
	outbox_disconnect(outbox);
	list_for_each_safe(letter, &outbox->unsent, struct letter, node)
		letter_free(letter);
	list_init(&outbox->unsent);
}

/* A broken connection is left for the loop to find, when it reads. */
static void flush(struct outbox *outbox)
{
	list_for_each_safe(letter, &outbox->unsent, struct letter, node) {
		size_t left = sizeof(letter->header) + letter->header.bytes - outbox->written;
		const char *from = (char *)letter + offsetof(struct letter, header);
		ssize_t sent = send(outbox->watch.fd, from + outbox->written, left, MSG_NOSIGNAL);

		if (sent > 0)
			outbox->written += (size_t)sent;
		if (sent != (ssize_t)left)
			break;
		outbox->written = 0;
		list_remove(&letter->node);
		list_append(&outbox->sent, &letter->node);
	}
	watch_change(&outbox->watch, list_empty(&outbox->unsent) ? EPOLLIN : EPOLLIN | EPOLLOUT);
}

static void on_outbox_ready(struct watch *watch)
{
	struct outbox *outbox = CONTAINER_OF(watch, struct outbox, watch);
	int r = fill(watch->fd, &outbox->acknowledgement, sizeof(outbox->acknowledgement),
		     &outbox->acknowledgement_bytes);

	if (r < 0 && r != -EAGAIN) {
		outbox_disconnect(outbox);
		outbox->broken(outbox, r);
		return;
	}
	flush(outbox);
	if (r < 0)
		return;
	list_for_each_safe(letter, &outbox->sent, struct letter, node) {
		if (letter->header.number > outbox->acknowledgement)
			break;
		list_remove(&letter->node);
		letter_free(letter);
	}
	outbox->acknowledged(outbox);
}

int outbox_connect(struct outbox *outbox, struct event_loop *loop, int fd)
{
	int r;

	outbox_disconnect(outbox);
	r = watch_start(&outbox->watch, loop, fd, EPOLLIN, on_outbox_ready);
	if (r < 0)
		return r;
	flush(outbox);
	return 0;
}

void outbox_post(struct outbox *outbox, struct letter *letter)
{
	letter->header.number = ++outbox->last_number;
	list_append(&outbox->unsent, &letter->node);
	if (watch_active(&outbox->watch))
		flush(outbox);
}

void inbox_init(struct inbox *inbox,
		void (*deliver)(struct inbox *inbox, const struct letter *letter),
		void (*broken)(struct inbox *inbox))
{
	*inbox = (struct inbox){ .deliver = deliver, .broken = broken };
}

void inbox_disconnect(struct inbox *inbox)
{
	watch_close(&inbox->watch);
	letter_free(inbox->letter);
	inbox->letter = NULL;
	inbox->received = 0;
}

static int receive_letter(struct inbox *inbox)
{
	struct letter_header *header = &inbox->header;
	struct letter *letter = inbox->letter;
	int r;

	if (!letter) {
		r = fill(inbox->watch.fd, header, sizeof(*header), &inbox->received);
		if (r < 0)
			return r;
		if (header->bytes > LETTER_MAX_BYTES || header->number > inbox->last_number + 1)
			return -EPROTO;
		letter = inbox->letter = letter_new(header->kind, NULL, header->bytes);
		if (!letter)
			return -ENOMEM;
	}
	r = fill(inbox->watch.fd, letter->body, header->bytes, &inbox->received);
	if (r < 0)
		return r;
	inbox->letter = NULL;
	if (header->number > inbox->last_number) {
		inbox->last_number = header->number;
		inbox->deliver(inbox, letter);
	}
	letter_free(letter);
	return 0;
}

static void on_inbox_ready(struct watch *watch)
{
	struct inbox *inbox = CONTAINER_OF(watch, struct inbox, watch);
	unsigned count = 0;
	int r = 0;

	while (count < LETTERS_PER_TURN && (r = receive_letter(inbox)) == 0)
		count++;
	if (count && send(watch->fd, &inbox->last_number, sizeof(inbox->last_number),
			  MSG_NOSIGNAL) != sizeof(inbox->last_number))
		r = -EPIPE;
	if (r < 0 && r != -EAGAIN) {
		inbox_disconnect(inbox);
		inbox->broken(inbox);
	}
}

int inbox_connect(struct inbox *inbox, struct event_loop *loop, int fd)
{
	inbox_disconnect(inbox);
	return watch_start(&inbox->watch, loop, fd, EPOLLIN, on_inbox_ready);
}
