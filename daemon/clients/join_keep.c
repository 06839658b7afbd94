/* Saves and loads membership and the clients' joins for a handover. Control thread. */
#include <inttypes.h>

#include "daemon/clients/join_state.h"
#include "daemon/daemon.h"
#include "daemon/handover/parts.h"

static void keep_join(struct join *join, struct archive archive)
{
	struct daemon *daemon = join->client->daemon;

	archive_number(archive, "serial", &join->serial);
	archive_number(archive, "started_ns", &join->started_ns);
	archive_number(archive, "deadline_ns", &join->deadline_ns);
	archive_number(archive, "applied", &join->applied);
	archive_number(archive, "withdrawn", &join->withdrawn);
	applicant_keep(&daemon->membership, &join->applicant, archive);
	if (!join->applied)
		seeker_keep(&join->seeker, &daemon->peers, join->deadline_ns, join_on_found,
			    archive_enter(archive, "search"));
}

static void save_join(struct join *join, struct archive archive)
{
	struct archive item = archive_append(archive, "joins");

	archive_number(item, "client", &join->client->id);
	keep_join(join, item);
}

static void save_joins(struct daemon *daemon, struct archive archive)
{
	/* Some of these have outlived their clients. */
	list_for_each(join, &daemon->membership.applicants, struct join, applicant.node)
		save_join(join, archive);
	list_for_each(client, &daemon->clients.attached, struct client, node)
		list_for_each(join, &client->joins, struct join, node)
			if (!join->applied)
				save_join(join, archive);
}

static void load_join(struct daemon *daemon, struct archive archive)
{
	struct client *client;
	struct join *join;
	uint64_t id = 0;

	archive_number(archive, "client", &id);
	client = client_find(daemon, id);
	if (!client) {
		archive_fail(archive, -EPROTO, "the state has a join of unknown client %" PRIu64,
			     id);
		return;
	}
	join = join_new(client);
	if (!join) {
		archive_check(archive, -ENOMEM, "keep a join");
		return;
	}
	allotment_restore(&join->charge, &client->tenancy, QUOTA_DESCRIPTORS, NULL, 1, archive);
	keep_join(join, archive);
	if (!join->seeker.search && !list_linked(&join->applicant.node)) {
		archive_fail(archive, -EPROTO, "the state has a join that waits for nothing");
		join_free(join);
	}
}

void joins_keep(struct daemon *daemon, struct archive archive)
{
	membership_keep(&daemon->membership, archive_enter(archive, "membership"));
	if (!archive_is_loading(archive))
		save_joins(daemon, archive);
	else
		archive_for_each(item, archive, "joins")
			load_join(daemon, item);
}
