#include "daemon/clients/client.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/clients/allocation.h"
#include "daemon/clients/domains.h"
#include "daemon/clients/join.h"
#include "daemon/clients/keep.h"
#include "daemon/clients/lease.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/service/drain.h"
#include "daemon/tenants/job_weights.h"
#include "daemon/tenants/tenants.h"
#include "ipc/segment_format.h"

#define MAX_UNATTACHED 4096
/* The kernel doubles this, and a queued answer takes up more than twice its size. */
#define ANSWER_BUFFER_BYTES (2 * MAX_CLIENT_JOINS * (int)sizeof(struct control_answer))

struct client *client_new(struct daemon *daemon)
{
	struct client *client = malloc(sizeof(*client));

	if (!client)
		return NULL;
	*client = (struct client){
		.daemon = daemon,
		.references = 1,
		.page_fd = -1,
		.doorbell = -1,
		.lifeline = -1,
	};
	list_init(&client->joins);
	list_init(&client->members);
	list_init(&client->allocations);
	list_init(&client->given_up);
	return client;
}

struct client *client_find(const struct daemon *daemon, uint64_t id)
{
	struct client *attached = map_get(&daemon->clients.by_id, id);

	if (attached)
		return attached;
	list_for_each(client, &daemon->clients.departed, struct client, in_departed)
		if (client->id == id)
			return client;
	return NULL;
}

void client_unref(struct client *client)
{
	if (--client->references)
		return;
	list_remove(&client->in_departed);
	descriptor_close(&client->page_fd);
	if (client->page)
		munmap(client->page, sizeof(*client->page));
	tenancy_close(&client->tenancy, client->daemon);
	free(client);
}

static void record(const struct client *client, const char *kind, const char *what)
{
	struct journal_entry entry = tenancy_entry(&client->tenancy, kind);

	fault_set(&entry.what, 0, "pid %u of job %s %s", client->pid, client->job, what);
	journal_record(client->daemon, &entry);
}

/* Detaching ends a client's joins and communicators first. */
static void record_departure(const struct client *client)
{
	if (list_empty(&client->members) && !joins_pending(client))
		record(client, "client_left", "left");
	else
		record(client, "client_died", "ended without leaving its communicators");
}

static void client_drop(struct client *client)
{
	struct daemon *daemon = client->daemon;

	if (list_linked(&client->node))
		record_departure(client);
	client->deaf = true;
	/* Sites hear of the death before they lose the memory, and so name the true cause. */
	joins_abandon(client);
	list_for_each_safe(member, &client->members, struct member_record, node)
		if (member->state == MEMBER_ADMITTED)
			member_record_leave(member);
	allocations_abandon(client);

	if (list_linked(&client->node))
		proxies_unwatch_doorbell(&daemon->proxies, client->doorbell);
	list_remove(&client->node);
	totals_client_gone(daemon);
	map_remove(&daemon->clients.by_id, client->id);
	lobby_leave(&daemon->clients.lobby, &client->guest);
	allotment_refund(&client->charge);
	watch_close(&client->socket);
	watch_close(&client->process);
	descriptor_close(&client->doorbell);
	descriptor_close(&client->lifeline);
	list_append(&daemon->clients.departed, &client->in_departed);
	client_unref(client);
}

static void drop_stray(struct client *client)
{
	client->daemon->ledger.strays++;
	client_drop(client);
}

void client_answer(struct client *client, const struct control_answer *answer,
		   const struct control_fds *fds)
{
	int r = client->deaf ? 0 : control_send(client->socket.fd, answer, sizeof(*answer), fds);

	if (r == 0)
		return;
	if (r == -EAGAIN)
		log_warning("dropping pid %u of %s: it does not read its answers", client->pid,
			    client->holder);
	client->deaf = true;
	shutdown(client->socket.fd, SHUT_RDWR);
}

static void on_process_ended(struct watch *watch)
{
	client_drop(CONTAINER_OF(watch, struct client, process));
}

/* Where pidfds are missing or forbidden, the socket's hang-up has to do. */
static int watch_process(struct client *client)
{
	int fd = identity_open_process(client->socket.fd, client->pid);

	if (fd < 0)
		return fd == -EMFILE || fd == -ESRCH ? fd : 0;
	return watch_start(&client->process, &client->daemon->loop, fd, EPOLLIN, on_process_ended);
}

/* Returns the client's end of the lifeline. */
static int equip(struct client *client)
{
	struct daemon *daemon = client->daemon;
	int r = watch_process(client), ends[2];
	void *page;

	if (r < 0)
		return r;
	client->page_fd = sealed_memfd_create("rail-client", sizeof(*client->page));
	if (client->page_fd < 0)
		return client->page_fd;
	r = descriptor_afford(client->page_fd);
	if (r < 0)
		return r;
	r = shared_map(client->page_fd, sizeof(*client->page), &page);
	if (r < 0)
		return r;
	client->page = page;
	client->doorbell = eventfd(0, EFD_NONBLOCK | EFD_CLOEXEC);
	if (client->doorbell < 0 || pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	client->lifeline = ends[1];
	client->id = ++daemon->clients.last_id;
	r = map_put(&daemon->clients.by_id, client->id, client);
	if (r == 0)
		r = proxies_watch_doorbell(&daemon->proxies, client->id, client->doorbell);
	if (r < 0) {
		close(ends[0]);
		return r;
	}
	return ends[0];
}

static int check_attach(const struct control_attach *attach, struct fault *fault)
{
	if (attach->control_version != CONTROL_VERSION || attach->layout_version != LAYOUT_VERSION)
		return fault_set(
			fault, -EPROTONOSUPPORT,
			"the library has control version %u and layout version %u, and the "
			"daemon (release %s) has %u and %u; use librail and raild of one "
			"release",
			attach->control_version, attach->layout_version, RAILYARD_VERSION,
			CONTROL_VERSION, LAYOUT_VERSION);
	if (attach->weight > MAX_WEIGHT)
		return fault_set(fault, -EINVAL, "the weight is %u; it must be 1 to %u",
				 attach->weight, MAX_WEIGHT);
	return 0;
}

/* Returns the client's end of the lifeline. */
static int admit(struct client *client, const struct control_attach *attach, struct fault *fault)
{
	int r = check_attach(attach, fault);

	if (r < 0)
		return r;
	client->weight = attach->weight ? attach->weight : DEFAULT_WEIGHT;
	text_copy(client->job, sizeof(client->job), attach->job);
	snprintf(client->holder, sizeof(client->holder), "job %s of uid %u", client->job,
		 client->uid);
	r = tenancy_open(&client->tenancy, client->daemon, client->socket.fd, client->job,
			 client->holder, fault);
	if (r == 0)
		r = drain_admit(client->daemon, &client->tenancy, attach->is_unnamed, fault);
	if (r == 0)
		r = allotment_take(&client->charge, &client->tenancy, QUOTA_CLIENTS,
				   &client->daemon->ledger.clients, 1, AUDIENCE_OWN_TENANT, fault);
	if (r < 0)
		return r;
	job_weight_inherit(client);
	r = equip(client);
	return r < 0 ? system_fault(fault, r, "take another client") : r;
}

static void attach(struct client *client, const struct control_request *request)
{
	struct daemon *daemon = client->daemon;
	struct control_answer answer = { .serial = request->serial };
	int lifeline = admit(client, &request->attach, &answer.fault);

	if (lifeline < 0) {
		tenancy_record_failure(&client->tenancy, daemon, "attach_refused", &answer.fault);
		client_answer(client, &answer, NULL);
		client_drop(client);
		return;
	}
	lobby_leave(&daemon->clients.lobby, &client->guest);
	list_append(&daemon->clients.attached, &client->node);
	record(client, "client_attached", "attached");
	peers_describe_place(&daemon->peers, &answer.place);
	client_answer(client, &answer,
		      &(struct control_fds){ 3, { client->page_fd, client->doorbell, lifeline } });
	close(lifeline);
}

static int leave(struct client *client, const struct control_object *object, struct fault *fault)
{
	struct member_record *member = member_record_of_client(client, object, fault);

	if (member)
		member_record_leave(member);
	return fault->code;
}

/* Returns the descriptor of another member's page. */
static int lend_page(struct client *client, const struct control_object *object,
		     struct fault *fault)
{
	const struct member_record *member = member_record_beside_client(client, object, fault);

	return member ? member->client->page_fd : fault->code;
}

/* The daemon holds nothing but a pipe for a client, and only one. */
static void take_lifeline(struct client *client, struct control_fds *fds)
{
	if (client->lifeline >= 0 || fds->count != 1 || fcntl(fds->fds[0], F_GETPIPE_SZ) < 0)
		return;
	client->lifeline = fds->fds[--fds->count];
	atomic_store(&client->page->wants_lifeline, 0);
}

/* Takes from `fds` what it keeps. */
static void serve(struct client *client, const struct control_request *request,
		  struct control_fds *fds)
{
	struct control_answer answer = { .serial = request->serial, .object = request->object };
	struct control_object *object = &answer.object;
	struct fault *fault = &answer.fault;
	int lent = -1;

	switch (request->kind) {
	case CONTROL_JOIN:
		join_start(client, request->serial, &request->join);
		return;
	case CONTROL_LIFELINE:
		take_lifeline(client, fds);
		return;
	case CONTROL_WITHDRAW:
		join_withdraw(client, &request->withdrawal);
		break;
	case CONTROL_LEAVE:
		leave(client, object, fault);
		break;
	case CONTROL_REGISTER:
		if (allocation_register(client, object, fds, fault) == FAULT_LIMIT)
			tenancy_record_failure(&client->tenancy, client->daemon,
					       "allocation_refused", fault);
		break;
	case CONTROL_REGISTER_DEVICE:
		if (allocation_register_device(client, request->serial, &request->device_memory,
					       fds, fault) == 0)
			return;
		if (fault->code == FAULT_LIMIT)
			tenancy_record_failure(&client->tenancy, client->daemon,
					       "allocation_refused", fault);
		break;
	case CONTROL_UNREGISTER:
		allocation_unregister(client, object, fault);
		break;
	case CONTROL_EXPOSE:
		allocation_expose(client, object, fault);
		break;
	case CONTROL_MAP_MEMORY:
		lent = allocation_lend(client, object, fault);
		break;
	case CONTROL_MAP_PAGE:
		lent = lend_page(client, object, fault);
		object->bytes = sizeof(struct client_page);
		break;
	case CONTROL_OPEN_DOMAIN:
	case CONTROL_CLOSE_DOMAIN:
	case CONTROL_OPEN_WINDOW:
	case CONTROL_CLOSE_WINDOW:
		domains_serve(client, request->kind, &request->domain, fault);
		break;
	case CONTROL_ATTACH:
	case CONTROL_LEASE:
		fault_set(fault, -EISCONN, "this connection is already attached");
		break;
	default:
		fault_set(fault, -EOPNOTSUPP, "the daemon (release %s) knows no request of kind %u",
			  RAILYARD_VERSION, request->kind);
	}
	client_answer(client, &answer, &(struct control_fds){ lent >= 0, { lent } });
}

static void on_request(struct watch *watch)
{
	struct client *client = CONTAINER_OF(watch, struct client, socket);
	struct control_request request;
	struct control_fds fds;
	int length = control_receive(watch->fd, &request, sizeof(request), &fds);

	if (length == -EAGAIN)
		return;
	if (length == -EMFILE && client->id) {
		struct control_answer answer = { .serial = request.serial };

		system_fault(&answer.fault, length, "take the request's descriptors");
		if (request.kind != CONTROL_LIFELINE)
			client_answer(client, &answer, NULL);
	} else if (client->id && (length <= 0 || client->deaf)) {
		client_drop(client);
	} else if (length < (int)offsetof(struct control_request, object) ||
		   (!client->id && request.kind != CONTROL_ATTACH &&
		    request.kind != CONTROL_LEASE)) {
		drop_stray(client);
	} else if (client->id) {
		serve(client, &request, &fds);
	} else if (request.kind == CONTROL_LEASE) {
		lease_start(client, &request);
		client_drop(client);
	} else {
		attach(client, &request);
	}
	control_fds_close(&fds);
}

static void on_accepted(struct listener *listener, int fd)
{
	struct daemon *daemon = CONTAINER_OF(listener, struct daemon, clients.listener);
	struct client *client = client_new(daemon);
	struct ucred identity;
	socklen_t length = sizeof(identity);

	if (!client || getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &identity, &length) < 0) {
		free(client);
		close(fd);
		return;
	}
	setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){ ANSWER_BUFFER_BYTES }, sizeof(int));
	client->uid = identity.uid;
	client->pid = (uint32_t)identity.pid;
	if (watch_start(&client->socket, &daemon->loop, fd, EPOLLIN, on_request) < 0)
		client_drop(client);
	else
		lobby_enter(&daemon->clients.lobby, &client->guest);
}

void client_keep_watches(struct client *client, struct archive archive)
{
	struct event_loop *loop = &client->daemon->loop;

	keep_watch(archive, "socket", &client->socket, loop, EPOLLIN, on_request);
	keep_watch(archive, "process", &client->process, loop, EPOLLIN, on_process_ended);
}

static void on_evicted(struct guest *guest)
{
	drop_stray(CONTAINER_OF(guest, struct client, guest));
}

void clients_init(struct daemon *daemon)
{
	list_init(&daemon->clients.attached);
	list_init(&daemon->clients.departed);
	list_init(&daemon->clients.leases);
	lobby_init(&daemon->clients.lobby, &daemon->loop, MAX_UNATTACHED, on_evicted);
}

int clients_listen(struct daemon *daemon, int fd)
{
	tenants_open(daemon);
	return listener_start(&daemon->clients.listener, &daemon->loop, fd, on_accepted);
}

void clients_fini(struct daemon *daemon)
{
	struct clients *clients = &daemon->clients;

	listener_stop(&clients->listener);
	list_for_each_safe(client, &clients->lobby.guests, struct client, guest.node)
		client_drop(client);
	list_for_each_safe(client, &clients->attached, struct client, node)
		client_drop(client);
	clients_release_held(daemon);
	leases_fini(daemon);
	map_clear(&clients->by_id);
}
