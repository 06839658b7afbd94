#include "daemon/trace/session.h"

#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/status/request.h"
#include "daemon/trace/subject.h"

#define MOST_SESSIONS 16 /* an operator's is admitted regardless */
#define MOST_SESSIONS_OF_USER 4

/* A turn may take a core from a rank, so turns are as rare as the flow of records allows. */
#define QUICKEST_TURN_NS (4 * NS_PER_MS)
#define SLOWEST_TURN_NS (20 * NS_PER_MS)
#define TURN_BYTES MIB	/* a third of one ring */
#define REST_PER_WORK 4 /* so a session takes a fifth of the thread at most */
#define CLOCK_EVERY_NS (50 * NS_PER_MS)
#define KEEP_ALIVE_NS NS_PER_S
#define PARTING_NS (100 * NS_PER_MS) /* that readers get, all together, to take the rest */

#define UNREAD_BYTES (4 * MIB) /* past this nothing is pulled, and the rings fill up */
#define UNDER_WAY_BYTES (16 * MIB)
#define LEAST_PULL_BYTES (64 * KIB)
#define SOCKET_BYTES (1024 * 1024)

/* A node that has ranks of the job. */
struct part {
	struct list node;
	struct node_card card;
	uint64_t introducer;
	enum tap_state state;
	bool has_answered, is_awaited, is_told_to_stop;
	uint64_t asked_ns, clocked_ns, least_delay_ns;
};

struct session {
	struct daemon *daemon;
	struct list node;
	uint64_t id;
	struct viewer viewer;
	struct owner job;
	struct tap *tap;

	struct list parts; /* this node's comes first */
	struct map part_by_node;
	struct timer turn;
	uint64_t turned_ns, bytes_of_turn; /* the latter have come since the last */
	bool has_started, is_stopping, has_ended;

	struct watch reader;
	struct frames output;
	size_t written;
};

static void pull(struct session *session, struct part *part, enum pull_purpose purpose,
		 size_t most_bytes)
{
	struct trace_pull message = { TRACE_PULL, purpose,	session->id,
				      most_bytes, session->job, session->viewer };

	part->is_awaited = true;
	part->is_told_to_stop |= purpose == PULL_REST;
	part->asked_ns = clock_now_ns();
	peers_send(&session->daemon->peers, part->card.node, PEER_TRACE, &message, sizeof(message));
}

static void close_taps(struct session *session)
{
	tap_close(session->tap);
	session->tap = NULL;
	timer_cancel(&session->turn);
	list_for_each(part, &session->parts, struct part, node) {
		if (part->introducer && part->state != TAP_FINISHED)
			pull(session, part, PULL_CLOSE, 0);
		part->state = TAP_FINISHED;
	}
}

static void session_free(struct session *session)
{
	close_taps(session);
	list_for_each_safe(part, &session->parts, struct part, node)
		free(part);
	map_clear(&session->part_by_node);
	watch_close(&session->reader);
	frames_clear(&session->output);
	list_remove(&session->node);
	free(session);
}

/* False if the session has been freed: its reader has had everything, or has gone. */
static bool write_output(struct session *session)
{
	struct frames *output = &session->output;
	size_t unread = output->bytes - session->written;
	ssize_t sent = unread ? send(session->reader.fd, output->data + session->written, unread,
				     MSG_NOSIGNAL | MSG_DONTWAIT)
			      : 0;

	if ((sent < 0 && errno != EAGAIN) ||
	    ((size_t)sent == unread && (session->has_ended || output->has_failed))) {
		session_free(session);
		return false;
	}
	session->written += (size_t)MAX(sent, 0);
	if (session->written == output->bytes || session->written >= UNREAD_BYTES) {
		frames_consume(output, session->written / 8 * 8);
		session->written %= 8;
	}
	watch_change(&session->reader,
		     (session->is_stopping ? 0 : EPOLLIN) | (output->bytes ? EPOLLOUT : 0));
	return true;
}

/* Anything that the reader sends asks for the end, and so does closing its writing side. */
static void on_reader(struct watch *watch)
{
	struct session *session = CONTAINER_OF(watch, struct session, reader);
	struct pollfd state = { .fd = watch->fd, .events = POLLIN };

	poll(&state, 1, 0);
	if (state.revents & (POLLHUP | POLLERR)) {
		session_free(session);
		return;
	}
	if (state.revents & POLLIN && !session->is_stopping) {
		char ignored[KIB];

		recv(watch->fd, ignored, sizeof(ignored), MSG_DONTWAIT);
		session->is_stopping = true;
		if (session->tap) {
			tap_stop(session->tap);
			timer_set_after(&session->turn, 0);
		}
	}
	write_output(session);
}

/* `introducer` is zero for this node. */
static void add_part(struct session *session, const struct node_card *card, uint64_t introducer)
{
	struct part *part;

	if (!card || map_get(&session->part_by_node, card->node))
		return;
	part = calloc(1, sizeof(*part));
	if (!part || map_put(&session->part_by_node, card->node, part) < 0) {
		free(part);
		session->output.has_failed = true;
		return;
	}
	part->card = node_card_import(card);
	part->introducer = introducer;
	part->least_delay_ns = NEVER;
	list_append(&session->parts, &part->node);
	frames_put(&session->output, card->node, TRACE_FRAME_NODE, part->card.name, NAME_BYTES);
}

static void give_up_part(struct session *session, struct part *part, const struct fault *cause)
{
	struct fault fault = { 0 };

	if (part->state == TAP_FINISHED)
		return;
	fault_set(&fault, cause->code, "it stopped early: %s", cause->text);
	if (part->state != TAP_IDLE)
		frames_put(&session->output, part->card.node, TRACE_FRAME_TROUBLE, &fault,
			   sizeof(fault));
	pull(session, part, PULL_CLOSE, 0);
	part->state = TAP_FINISHED;
}

/* The quickest exchange gives the clocks' offset, and the first and last their rate. */
static void note_answer(struct session *session, struct part *part, struct tap_clock clock)
{
	struct trace_clock frame = { clock.ticks, clock.own_ns, part->asked_ns, clock_now_ns() };
	uint64_t delay_ns = frame.latest_ns - frame.earliest_ns;

	part->has_answered = true;
	part->is_awaited = false;
	if (delay_ns >= part->least_delay_ns && part->state == TAP_RECORDING &&
	    frame.latest_ns < part->clocked_ns + CLOCK_EVERY_NS)
		return;
	if (session->output.bytes - session->written >= UNREAD_BYTES && part->clocked_ns &&
	    part->state != TAP_FINISHED)
		return;
	part->least_delay_ns = MIN(part->least_delay_ns, delay_ns);
	part->clocked_ns = frame.latest_ns;
	frames_put(&session->output, part->card.node, TRACE_FRAME_CLOCK, &frame, sizeof(frame));
}

static void take_own(struct session *session, struct part *part, size_t most_bytes)
{
	const struct peers *peers = &session->daemon->peers;
	size_t before = session->output.bytes;

	part->state = tap_take(session->tap, &session->output, most_bytes);
	session->bytes_of_turn += session->output.bytes - before;
	part->asked_ns = clock_now_ns();
	note_answer(session, part, tap_read_clock());
	for (uint64_t node; (node = tap_take_neighbour(session->tap));)
		add_part(session, peers_card(peers, node), part->card.node);
}

/* Nodes are met here, from the loop, since a peer's callback must not meet other peers. */
static void ask_other(struct session *session, struct part *part, size_t most_bytes)
{
	static const struct fault silent = { FAULT_TIMEOUT, "its daemon does not answer" };
	static const struct fault unmet = { FAULT_LINK, "its daemon cannot be reached" };
	uint64_t waited_ns = clock_now_ns() - part->asked_ns;

	if (part->is_awaited) {
		if (waited_ns > TRACE_PATIENCE_NS)
			give_up_part(session, part, &silent);
	} else if (!part->has_answered) {
		if (peers_meet(&session->daemon->peers, &part->card, part->introducer) < 0)
			give_up_part(session, part, &unmet);
		else
			pull(session, part, PULL_OPEN, most_bytes);
	} else if (most_bytes || waited_ns > KEEP_ALIVE_NS ||
		   session->is_stopping != part->is_told_to_stop) {
		pull(session, part, session->is_stopping ? PULL_REST : PULL_MORE, most_bytes);
	}
}

static void end(struct session *session, uint64_t ending)
{
	close_taps(session);
	session->has_ended = true;
	frames_put(&session->output, 0, TRACE_FRAME_END, &ending, sizeof(ending));
}

static void plan_turn(struct session *session, uint64_t began_ns)
{
	uint64_t delay_ns = MIN(began_ns - session->turned_ns, SLOWEST_TURN_NS) * TURN_BYTES /
			    MAX(session->bytes_of_turn, 1);

	if (!session->has_started || session->is_stopping)
		delay_ns = 0;
	delay_ns = CLAMP(delay_ns, QUICKEST_TURN_NS, SLOWEST_TURN_NS);
	timer_set_after(&session->turn, MAX(delay_ns, (clock_now_ns() - began_ns) * REST_PER_WORK));
	session->turned_ns = began_ns;
	session->bytes_of_turn = 0;
}

static void on_turn(struct timer *timer)
{
	struct session *session = CONTAINER_OF(timer, struct session, turn);
	bool has_room = session->output.bytes - session->written < UNREAD_BYTES;
	size_t share = UNDER_WAY_BYTES / MAX(session->part_by_node.count, 1);
	size_t most_bytes = has_room ? CLAMP(share, LEAST_PULL_BYTES, TRACE_BATCH_BYTES) : 0;
	bool all_answered = true, all_over = true;
	uint64_t began_ns = clock_now_ns();

	list_for_each(part, &session->parts, struct part, node) {
		if (part->state != TAP_FINISHED && !part->introducer)
			take_own(session, part, most_bytes);
		else if (part->state != TAP_FINISHED)
			ask_other(session, part, most_bytes);
		all_answered &= part->has_answered || part->state == TAP_FINISHED;
		all_over &= part->state == TAP_FINISHED ||
			    (part->state == TAP_IDLE && !session->is_stopping);
	}
	if (all_answered && !session->has_started)
		frames_put(&session->output, 0, TRACE_FRAME_STARTED, NULL, 0);
	session->has_started |= all_answered;
	if (all_over)
		end(session, session->is_stopping ? TRACE_ENDED_ON_REQUEST : TRACE_ENDED_WITH_JOB);
	if (write_output(session) && !all_over)
		plan_turn(session, began_ns);
}

void session_take_batch(struct daemon *daemon, uint64_t from, const struct trace_batch *batch,
			size_t bytes)
{
	const struct node_card *cards = (const void *)(batch + 1);
	const char *frames = (const char *)(cards + batch->card_count);

	list_for_each(session, &daemon->traces.sessions, struct session, node) {
		struct part *part = session->id == batch->session
					    ? map_get(&session->part_by_node, from)
					    : NULL;

		if (!part || !part->is_awaited || part->state == TAP_FINISHED)
			continue;
		part->state = (enum tap_state)MIN(batch->state, TAP_FINISHED);
		session->bytes_of_turn += bytes;
		note_answer(session, part, batch->clock);
		for (uint64_t i = 0; i < batch->card_count; i++)
			add_part(session, &cards[i], from);
		frames_append(&session->output, frames,
			      bytes - (size_t)(frames - (const char *)batch));
		write_output(session);
		return;
	}
}

void sessions_lose_node(struct daemon *daemon, uint64_t node, const struct fault *fault)
{
	list_for_each(session, &daemon->traces.sessions, struct session, node) {
		struct part *part = map_get(&session->part_by_node, node);

		if (part && part->introducer)
			give_up_part(session, part, fault);
	}
}

/* Other nodes are not waited for. A reader that is too slow finds its stream cut short. */
static void end_at_once(struct session *session, uint64_t deadline_ns)
{
	struct part *own = list_first(&session->parts, struct part, node);

	if (own && own->state != TAP_FINISHED) {
		tap_stop(session->tap);
		take_own(session, own, UNDER_WAY_BYTES);
	}
	if (!session->has_ended)
		end(session, TRACE_ENDED_WITH_DAEMON);
	while (write_output(session)) {
		struct pollfd writable = { .fd = session->reader.fd, .events = POLLOUT };
		uint64_t left_ns = deadline_ns - MIN(clock_now_ns(), deadline_ns);

		if (!left_ns || poll(&writable, 1, (int)div_round_up(left_ns, NS_PER_MS)) <= 0) {
			session_free(session);
			return;
		}
	}
}

void sessions_end(struct daemon *daemon)
{
	uint64_t deadline_ns = clock_now_ns() + PARTING_NS;

	list_for_each_safe(session, &daemon->traces.sessions, struct session, node)
		end_at_once(session, deadline_ns);
}

static int check_room(const struct daemon *daemon, const struct viewer *viewer, struct fault *fault)
{
	uint32_t all = 0, own = 0;

	list_for_each(session, &daemon->traces.sessions, struct session, node) {
		all++;
		own += session->viewer.uid == viewer->uid;
	}
	if (viewer->is_operator || (own < MOST_SESSIONS_OF_USER && all < MOST_SESSIONS))
		return 0;
	return fault_set(fault, FAULT_LIMIT,
			 "%u traces are under way, %u of them yours, and the limits are %d and %d; "
			 "end one first",
			 all, own, MOST_SESSIONS, MOST_SESSIONS_OF_USER);
}

/* The session keeps the connection when the request ends. */
static int begin(struct session *session, struct status_request *request, struct fault *fault)
{
	struct daemon *daemon = session->daemon;
	int fd = fcntl(request_socket(request), F_DUPFD_CLOEXEC, 0);
	int r = fd < 0 ? -errno
		       : watch_start(&session->reader, &daemon->loop, fd, EPOLLIN, on_reader);

	if (r < 0)
		return system_fault(fault, r, "trace");
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ SOCKET_BYTES }, sizeof(int));
	add_part(session, &daemon->peers.card, 0);
	timer_set_after(&session->turn, 0);
	return tap_open(daemon, &session->job, daemon->peers.card.node, &session->tap, fault);
}

void trace_serve(struct daemon *daemon, struct status_request *request, const char *line)
{
	const struct viewer *viewer = request_viewer(request);
	struct session *session = NULL;
	struct fault fault;
	struct owner job;

	if (subject_find(daemon, viewer, line, &job, &fault) == 0 &&
	    check_room(daemon, viewer, &fault) == 0) {
		session = malloc(sizeof(*session));
		system_fault(&fault, -ENOMEM, "trace");
	}
	if (!session) {
		request_refuse(request, &fault);
		return;
	}
	/* The time never repeats, even for the next daemon. */
	*session = (struct session){
		.daemon = daemon, .id = clock_now_ns(), .viewer = *viewer, .job = job
	};
	list_init(&session->parts);
	timer_init(&session->turn, &daemon->loop, on_turn);
	list_append(&daemon->traces.sessions, &session->node);
	if (begin(session, request, &fault) < 0) {
		session_free(session);
		request_refuse(request, &fault);
		return;
	}
	request_answer(request,
		       json_pack("{si ss sI ss}", "stream", TRACE_STREAM_VERSION, "job", job.job,
				 "uid", (json_int_t)job.uid, "tenant", job.tenant));
}
