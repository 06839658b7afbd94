#include "daemon/status/server.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/daemon.h"
#include "daemon/status/report.h"

#define MAX_READERS 64
#define REQUEST "status"

struct reader {
	struct daemon *daemon;
	struct watch watch;
	struct guest guest;
	char request[32];
	size_t request_bytes;
	char *answer;
	size_t answer_bytes, written;
};

static void reader_free(struct reader *reader)
{
	lobby_leave(&reader->daemon->status.lobby, &reader->guest);
	watch_close(&reader->watch);
	free(reader->answer);
	free(reader);
}

static void drop_stray(struct reader *reader)
{
	reader->daemon->ledger.strays++;
	reader_free(reader);
}

static void write_answer(struct reader *reader)
{
	struct lobby *lobby = &reader->daemon->status.lobby;
	ssize_t sent = send(reader->watch.fd, reader->answer + reader->written,
			    reader->answer_bytes - reader->written, MSG_NOSIGNAL);

	if (sent > 0) {
		reader->written += (size_t)sent;
		lobby_leave(lobby, &reader->guest);
		lobby_enter(lobby, &reader->guest);
	}
	if (reader->written == reader->answer_bytes || (sent < 0 && errno != EAGAIN))
		reader_free(reader);
	else
		watch_change(&reader->watch, EPOLLOUT);
}

static void answer(struct reader *reader)
{
	struct ucred identity;
	socklen_t length = sizeof(identity);

	if (getsockopt(reader->watch.fd, SOL_SOCKET, SO_PEERCRED, &identity, &length) == 0)
		reader->answer = status_report(reader->daemon, identity.uid);
	if (!reader->answer) {
		reader_free(reader);
		return;
	}
	reader->answer_bytes = strlen(reader->answer) + 1;
	reader->answer[reader->answer_bytes - 1] = '\n';
	write_answer(reader);
}

static void read_request(struct reader *reader)
{
	char *request = reader->request;
	ssize_t got = recv(reader->watch.fd, request + reader->request_bytes,
			   sizeof(reader->request) - 1 - reader->request_bytes, 0);

	if (got < 0 && errno == EAGAIN)
		return;
	if (got > 0) {
		reader->request_bytes += (size_t)got;
		if (!strchr(request, '\n') && reader->request_bytes < sizeof(reader->request) - 1)
			return;
	}
	request[strcspn(request, "\r\n")] = '\0';
	if (got >= 0 && (!reader->request_bytes || !strcmp(request, REQUEST)))
		answer(reader);
	else
		drop_stray(reader);
}

static void on_ready(struct watch *watch)
{
	struct reader *reader = CONTAINER_OF(watch, struct reader, watch);

	if (reader->answer)
		write_answer(reader);
	else
		read_request(reader);
}

static void on_accepted(struct listener *listener, int fd)
{
	struct daemon *daemon = CONTAINER_OF(listener, struct daemon, status.listener);
	struct reader *reader = calloc(1, sizeof(*reader));

	if (!reader) {
		close(fd);
		return;
	}
	reader->daemon = daemon;
	if (watch_start(&reader->watch, &daemon->loop, fd, EPOLLIN, on_ready) < 0)
		reader_free(reader);
	else
		lobby_enter(&daemon->status.lobby, &reader->guest);
}

static void on_evicted(struct guest *guest)
{
	drop_stray(CONTAINER_OF(guest, struct reader, guest));
}

void status_server_init(struct daemon *daemon)
{
	lobby_init(&daemon->status.lobby, &daemon->loop, MAX_READERS, on_evicted);
}

int status_server_listen(struct daemon *daemon, int fd)
{
	return listener_start(&daemon->status.listener, &daemon->loop, fd, on_accepted);
}

void status_server_fini(struct daemon *daemon)
{
	listener_stop(&daemon->status.listener);
	list_for_each_safe(reader, &daemon->status.lobby.guests, struct reader, guest.node)
		reader_free(reader);
}
