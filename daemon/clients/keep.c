/* The clients' part of a handover, and the order of what belongs to them. Control thread. */
#include "daemon/clients/keep.h"

#include "daemon/clients/allocation.h"
#include "daemon/clients/lease.h"
#include "daemon/daemon.h"
#include "daemon/handover/parts.h"
#include "daemon/io/system.h"
#include "daemon/tenants/tenants.h"
#include "daemon/why/why.h"

void keep_watch(struct archive archive, const char *name, struct watch *watch,
		struct event_loop *loop, uint32_t events, void (*ready)(struct watch *watch))
{
	int fd = watch_active(watch) ? watch->fd : -1;

	archive_fd(archive, name, &fd);
	if (archive_is_loading(archive) && fd >= 0)
		archive_check(archive, watch_start(watch, loop, fd, events, ready),
			      "watch a client");
}

void books_keep(struct daemon *daemon, struct archive archive)
{
	archive_number(archive, "strays", &daemon->ledger.strays);
	archive_number(archive, "auth_failures", &daemon->ledger.auth_failures);
	archive_number(archive, "joins_refused", &daemon->ledger.joins_refused);
	journal_keep(daemon, archive_enter(archive, "journal"));
	tenants_keep(daemon, archive_enter(archive, "tenants"));
	totals_keep(daemon, archive_enter(archive, "totals"));
	relays_keep(daemon, archive_enter(archive, "relays"));
	why_keep(daemon, archive_enter(archive, "why"));
}

static void keep_connection(struct client *client, struct archive archive)
{
	archive_number(archive, "uid", &client->uid);
	archive_number(archive, "pid", &client->pid);
	client_keep_watches(client, archive);
}

/* The lifeline is left out, so that it closes with this daemon whoever stores the rest. */
static void keep_client(struct client *client, struct archive archive)
{
	archive_number(archive, "id", &client->id);
	archive_number(archive, "weight", &client->weight);
	archive_number(archive, "weight_was_set", &client->weight_was_set);
	archive_number(archive, "deaf", &client->deaf);
	archive_text(archive, "job", client->job, sizeof(client->job));
	archive_text(archive, "holder", client->holder, sizeof(client->holder));
	archive_fd(archive, "page", &client->page_fd);
	archive_fd(archive, "doorbell", &client->doorbell);
	keep_connection(client, archive);
	tenancy_keep(&client->tenancy, client->daemon, client->job, client->holder, archive);
}

static void save_client(struct client *client, struct archive archive)
{
	keep_client(client, archive);
	allocations_keep(client, archive);
}

static void save(struct daemon *daemon, struct archive archive)
{
	struct clients *clients = &daemon->clients;

	list_for_each(client, &clients->lobby.guests, struct client, guest.node)
		keep_connection(client, archive_append(archive, "lobby"));
	list_for_each(client, &clients->attached, struct client, node)
		save_client(client, archive_append(archive, "clients"));
	list_for_each(client, &clients->departed, struct client, in_departed)
		save_client(client, archive_append(archive, "clients"));
	site_records_keep(daemon, archive);
}

static void discard(struct client *client)
{
	allotment_refund(&client->charge);
	watch_close(&client->socket);
	watch_close(&client->process);
	descriptor_close(&client->doorbell);
	client_unref(client);
}

static void load_guest(struct client *client, struct archive archive)
{
	keep_connection(client, archive);
	if (watch_active(&client->socket))
		lobby_enter(&client->daemon->clients.lobby, &client->guest);
	else
		discard(client);
}

static bool attach_again(struct client *client, struct archive archive)
{
	struct daemon *daemon = client->daemon;
	struct clients *clients = &daemon->clients;
	int r;

	if (!allotment_restore(&client->charge, &client->tenancy, QUOTA_CLIENTS,
			       &daemon->ledger.clients, 1, archive))
		return false;
	r = map_put(&clients->by_id, client->id, client);
	if (r == 0)
		r = proxies_watch_doorbell(&daemon->proxies, client->id, client->doorbell);
	if (r == 0)
		list_append(&clients->attached, &client->node);
	else
		map_remove(&clients->by_id, client->id);
	return archive_check(archive, r, "take a client over");
}

static void load_client(struct client *client, struct archive archive)
{
	void *page = NULL;

	keep_client(client, archive);
	if (!client->id || client_find(client->daemon, client->id))
		archive_fail(archive, -EPROTO, "the state has a client with an impossible id");
	if (!archive_failed(archive))
		archive_check(archive, shared_map(client->page_fd, sizeof(*client->page), &page),
			      "map a client's page");
	client->page = page;
	if (!archive_failed(archive) && !watch_active(&client->socket)) {
		client->is_held = true;
		list_append(&client->daemon->clients.departed, &client->in_departed);
	} else if (!attach_again(client, archive)) {
		discard(client);
	}
}

static void load_each(struct daemon *daemon, struct archive archive, const char *list,
		      void (*load_one)(struct client *client, struct archive archive))
{
	archive_for_each(item, archive, list) {
		struct client *client = client_new(daemon);

		if (client)
			load_one(client, item);
		else
			archive_check(archive, -ENOMEM, "keep a client");
	}
}

static void load(struct daemon *daemon, struct archive archive)
{
	load_each(daemon, archive, "lobby", load_guest);
	load_each(daemon, archive, "clients", load_client);
	site_records_keep(daemon, archive);
	archive_for_each(item, archive, "clients") {
		uint64_t id = 0;

		archive_number(item, "id", &id);
		allocations_keep(client_find(daemon, id), item);
	}
}

void clients_keep(struct daemon *daemon, struct archive archive)
{
	struct rails *rails = &daemon->rails;

	archive_number(archive, "last_id", &daemon->clients.last_id);
	if (archive_is_loading(archive))
		load(daemon, archive);
	else
		save(daemon, archive);
	leases_keep(daemon, archive);
	for (struct nic *nic = rails->nics; nic < rails->nics + rails->nic_count; nic++)
		archive_number(archive_enter(archive, "yields"), nic->name, &nic->yields);
}

void clients_release_held(struct daemon *daemon)
{
	list_for_each_safe(client, &daemon->clients.departed, struct client, in_departed) {
		if (client->is_held) {
			client->is_held = false;
			client_unref(client);
		}
	}
}

void clients_resume(struct daemon *daemon)
{
	list_for_each(client, &daemon->clients.attached, struct client, node) {
		allocations_resume(client);
		atomic_store(&client->page->wants_lifeline, 1);
	}
	list_for_each(client, &daemon->clients.departed, struct client, in_departed)
		allocations_resume(client);
	clients_release_held(daemon);
	clients_announce_handover(daemon, 0);
}

void clients_announce_handover(struct daemon *daemon, uint64_t patience_ns)
{
	list_for_each(client, &daemon->clients.attached, struct client, node) {
		if (patience_ns)
			atomic_fetch_add(&client->page->handovers, 1);
		atomic_store(&client->page->handover_patience_ns, patience_ns);
	}
}
