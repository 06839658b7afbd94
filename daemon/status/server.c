#include "daemon/status/server.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/thread_time.h"
#include "daemon/daemon.h"
#include "daemon/status/events.h"
#include "daemon/status/reader.h"

#define MAX_READERS 256
#define MAX_ACCOUNT_READERS 64
#define MAX_ACCOUNT_BACKLOG_BYTES (16 * MIB)

/* An account gets one part in TIME_SHARE of the control thread, and can save up SAVINGS_NS. */
#define TIME_SHARE 10
#define SAVINGS_NS NS_PER_S
#define LEAST_COST_NS (200 * NS_PER_US)

void reader_free(struct status_request *reader)
{
	struct status_server *server = &reader->daemon->status;

	lobby_leave(&server->lobby, &reader->guest);
	list_remove(&reader->in_followers);
	list_remove(&reader->in_account);
	reader->account->reader_count--;
	server->reader_count--;
	watch_close(&reader->watch);
	free(reader->output);
	free(reader);
}

static void drop_stray(struct status_request *reader)
{
	reader->daemon->ledger.strays += reader->state != READER_LINGERING;
	reader_free(reader);
}

void reader_limit_backlog(struct status_request *reader)
{
	const struct list *readers = &reader->account->readers;
	size_t bytes = 0;

	list_for_each(other, readers, struct status_request, in_account)
		bytes += other->output_bytes;
	list_for_each_safe(other, readers, struct status_request, in_account) {
		if (bytes > MAX_ACCOUNT_BACKLOG_BYTES && other != reader &&
		    other->state == READER_ANSWERED) {
			bytes -= other->output_bytes;
			drop_stray(other);
		}
	}
}

static struct status_request *oldest_in(const struct account *account, enum reader_state state)
{
	list_for_each(reader, &account->readers, struct status_request, in_account)
		if (reader->state == state)
			return reader;
	return NULL;
}

/* Describing a site takes this thread longer than it takes the site's proxy, so both are paced. */
static void on_turn(struct timer *timer)
{
	struct account *account = CONTAINER_OF(timer, struct account, turn);
	struct status_request *reader = oldest_in(account, READER_QUEUED);
	uint64_t now_ns = clock_now_ns(), cost_ns = thread_time_ns();

	if (!reader)
		return;
	reader->state = READER_SERVED;
	dispatch(reader);
	cost_ns = thread_time_ns() - cost_ns;
	account->paid_until_ns = MAX(account->paid_until_ns, now_ns - MIN(now_ns, SAVINGS_NS)) +
				 MAX(cost_ns, LEAST_COST_NS) * TIME_SHARE;
	if (oldest_in(account, READER_QUEUED))
		timer_set(timer, MAX(account->paid_until_ns, clock_now_ns()));
}

void reader_enqueue(struct status_request *reader)
{
	struct account *account = reader->account;

	lobby_leave(&reader->daemon->status.lobby, &reader->guest);
	reader->state = READER_QUEUED;
	watch_change(&reader->watch, 0);
	if (!timer_pending(&account->turn))
		timer_set(&account->turn, MAX(account->paid_until_ns, clock_now_ns()));
}

static void account_free(struct account *account)
{
	list_for_each_safe(reader, &account->readers, struct status_request, in_account)
		reader_free(reader);
	timer_cancel(&account->turn);
	list_remove(&account->node);
	free(account);
}

static bool is_same_viewer(const struct viewer *one, const struct viewer *other)
{
	return one->uid == other->uid && one->is_operator == other->is_operator &&
	       !strcmp(one->tenant, other->tenant);
}

/* An account outlives its readers until it has nothing to pay, or reconnecting would clear it. */
static struct account *account_of(struct daemon *daemon, const struct viewer *viewer)
{
	struct account *found = NULL;
	uint64_t now_ns = clock_now_ns();

	list_for_each_safe(account, &daemon->status.accounts, struct account, node) {
		if (is_same_viewer(&account->viewer, viewer))
			found = account;
		else if (!account->reader_count && account->paid_until_ns + SAVINGS_NS < now_ns)
			account_free(account);
	}
	if (found)
		return found;
	found = calloc(1, sizeof(*found));
	if (!found)
		return NULL;
	found->viewer = *viewer;
	list_init(&found->readers);
	timer_init(&found->turn, &daemon->loop, on_turn);
	list_append(&daemon->status.accounts, &found->node);
	return found;
}

/* Those that are keeping the daemon waiting go first. */
static struct status_request *most_expendable(const struct account *account, bool even_if_prompt)
{
	struct status_request *queued = oldest_in(account, READER_QUEUED);

	list_for_each(reader, &account->readers, struct status_request, in_account)
		if (list_linked(&reader->guest.node))
			return reader;
	if (!even_if_prompt)
		return NULL;
	return queued ? queued : oldest_in(account, READER_FOLLOWING);
}

/* A full server takes a place from whoever has the most, but never an operator's for a tenant. */
static struct status_request *choose_victim(const struct status_server *server,
					    const struct account *newcomer)
{
	struct status_request *victim = NULL;
	size_t most = newcomer->viewer.is_operator ? 0 : newcomer->reader_count;

	if (newcomer->reader_count >= MAX_ACCOUNT_READERS)
		return most_expendable(newcomer, false);
	list_for_each(account, &server->accounts, struct account, node) {
		struct status_request *candidate = most_expendable(account, true);

		if (candidate && !account->viewer.is_operator && account->reader_count > most) {
			victim = candidate;
			most = account->reader_count;
		}
	}
	return victim ? victim : most_expendable(newcomer, false);
}

static bool make_room(struct status_server *server, const struct account *account)
{
	struct status_request *victim;

	if (account->reader_count < MAX_ACCOUNT_READERS &&
	    server->reader_count < server->lobby.capacity)
		return true;
	victim = choose_victim(server, account);
	if (victim)
		drop_stray(victim);
	return victim != NULL;
}

static void turn_away(int fd, const struct account *account)
{
	struct fault fault;
	size_t bytes;
	char *line;

	fault_set(&fault, -EUSERS,
		  "the status socket has no room for another reader: uid %u has %zu; close some, "
		  "such as \"railctl events\", and try again",
		  account->viewer.uid, account->reader_count);
	line = protocol_refusal(&fault, &bytes);
	if (line)
		send(fd, line, bytes, MSG_NOSIGNAL);
	free(line);
}

static void on_accepted(struct listener *listener, int fd)
{
	struct daemon *daemon = CONTAINER_OF(listener, struct daemon, status.listener);
	struct status_request *reader = NULL;
	struct account *account = NULL;
	struct viewer viewer;

	if (viewer_of_socket(daemon, fd, &viewer) == 0)
		account = account_of(daemon, &viewer);
	if (account && make_room(&daemon->status, account))
		reader = calloc(1, sizeof(*reader));
	else if (account)
		turn_away(fd, account);
	if (!reader) {
		close(fd);
		return;
	}
	reader->daemon = daemon;
	reader->account = account;
	list_append(&account->readers, &reader->in_account);
	account->reader_count++;
	daemon->status.reader_count++;
	if (watch_start(&reader->watch, &daemon->loop, fd, EPOLLIN, reader_on_ready) < 0)
		reader_free(reader);
	else
		lobby_enter(&daemon->status.lobby, &reader->guest);
}

static void on_evicted(struct guest *guest)
{
	drop_stray(CONTAINER_OF(guest, struct status_request, guest));
}

static void on_news(struct timer *timer)
{
	struct status_server *server = CONTAINER_OF(timer, struct status_server, feed);

	list_for_each_safe(reader, &server->followers, struct status_request, in_followers)
		if (!reader->output)
			events_feed(reader);
}

void status_server_init(struct daemon *daemon)
{
	struct status_server *server = &daemon->status;

	lobby_init(&server->lobby, &daemon->loop, MAX_READERS, on_evicted);
	list_init(&server->accounts);
	list_init(&server->followers);
	timer_init(&server->feed, &daemon->loop, on_news);
	totals_init(daemon);
}

int status_server_listen(struct daemon *daemon, int fd)
{
	return listener_start(&daemon->status.listener, &daemon->loop, fd, on_accepted);
}

void status_server_fini(struct daemon *daemon)
{
	listener_stop(&daemon->status.listener);
	on_news(&daemon->status.feed);
	timer_cancel(&daemon->status.feed);
	list_for_each_safe(account, &daemon->status.accounts, struct account, node)
		account_free(account);
	totals_fini(daemon);
}
