/* The site records' part of a handover. Control thread. */
#include <sys/stat.h>

#include "daemon/clients/domains.h"
#include "daemon/daemon.h"
#include "daemon/io/system.h"
#include "daemon/relays/crew.h"
#include "plan/packed/packed.h"

/* What a record is made from. */
struct shape {
	uint32_t thread, size, site_count, member_count;
};

static void keep_tuning(struct tuning *tuning, struct archive archive)
{
	archive_number(archive, "planner_version", &tuning->planner_version);
	archive_number(archive, "slots", &tuning->slots);
	archive_number(archive, "local_window", &tuning->local_window);
	archive_number(archive, "network_window", &tuning->network_window);
	archive_number(archive, "short_bytes", &tuning->short_bytes);
	archive_number(archive, "eager_bytes", &tuning->eager_bytes);
	archive_bytes(archive, "packed", &tuning->packed, sizeof(tuning->packed));
}

static void keep_route(struct site_node *route, struct archive archive)
{
	archive_number(archive, "node", &route->node);
	archive_text(archive, "name", route->name, sizeof(route->name));
	archive_number(archive, "rails", &route->rails);
	archive_number(archive, "needs_pins", &route->needs_pins);
	archive_number(archive, "is_all_rdma", &route->is_all_rdma);
}

static void keep_fields(struct site_record *site, struct archive archive)
{
	archive_number(archive, "key", &site->key);
	archive_text(archive, "name", site->name, sizeof(site->name));
	archive_number(archive, "rail", &site->rail);
	archive_number(archive, "segment_bytes", &site->segment_bytes);
	archive_fd(archive, "segment", &site->segment_fd);
	archive_bytes(archive, "site_of", site->site_of, site->size * sizeof(*site->site_of));
	keep_tuning(&site->tuning, archive_enter(archive, "tuning"));
	crew_keep(site, archive);
}

static void save(struct site_record *site, struct archive archive)
{
	archive_number(archive, "thread", &site->thread);
	keep_fields(site, archive);
	for (uint32_t i = 0; i < site->site_count; i++)
		keep_route(&site->routes[i], archive_append(archive, "routes"));
	for (uint32_t local = 0; local < site->member_count; local++) {
		struct archive item = archive_append(archive, "members");
		struct member_record *member = &site->members[local];

		archive_number(item, "client", &member->client->id);
		archive_number(item, "rank", &member->rank);
		archive_number(item, "state", &member->state);
		domains_keep(member, item);
	}
}

static bool read_shape(const struct daemon *daemon, struct shape *shape, struct archive archive)
{
	size_t size = archive_length(archive, "site_of") / sizeof(uint32_t);
	size_t sites = archive_count(archive, "routes"),
	       members = archive_count(archive, "members");

	*shape = (struct shape){ 0, (uint32_t)size, (uint32_t)sites, (uint32_t)members };
	archive_number(archive, "thread", &shape->thread);
	if (size > COMM_MAX_RANKS || !sites || sites > size || !members || members > SITE_MAX_RANKS)
		archive_fail(archive, -EPROTO, "the state has a site of an impossible size");
	if (shape->thread >= daemon->proxies.count)
		archive_fail(archive, -EINVAL,
			     "a communicator runs on proxy thread %u, and engine.threads is %u",
			     shape->thread, daemon->proxies.count);
	return !archive_failed(archive);
}

static void load_member(struct site_record *site, struct archive archive)
{
	enum member_state state = MEMBER_GONE;
	struct member_record *member;
	struct client *client;
	uint32_t rank = 0;
	uint64_t id = 0;

	archive_number(archive, "client", &id);
	archive_number(archive, "rank", &rank);
	archive_number(archive, "state", &state);
	client = client_find(site->daemon, id);
	if (!client || rank >= site->size || state > MEMBER_GONE ||
	    site->site_of[rank] != (site->key & SITE_INDEX_MASK)) {
		archive_fail(archive, -EPROTO, "the state has an impossible member of %s",
			     site->name);
		return;
	}
	member = site_record_seat(site, client, rank);
	member->state = state;
	domains_keep(member, archive);
	if (state == MEMBER_GONE)
		list_remove(&member->node);
}

/* The engine takes a site's spec on trust. */
static void check_spec(const struct site_record *site, struct archive archive)
{
	uint32_t members = 0;
	bool is_sound =
		tuning_is_valid(&site->tuning) && site->rail < MAX(site->daemon->rails.count, 1);

	for (uint32_t rank = 0; rank < site->size; rank++) {
		is_sound &= site->site_of[rank] < site->site_count;
		members += site->site_of[rank] == (site->key & SITE_INDEX_MASK);
	}
	if (!is_sound || members != site->member_count)
		archive_fail(archive, -EPROTO, "the state has an impossible site of %s",
			     site->name);
}

/* To touch a mapping past its file's end would raise SIGBUS. */
static int map_segment(struct site_record *site)
{
	struct stat file;

	if (fstat(site->segment_fd, &file) < 0)
		return -errno;
	if ((uint64_t)file.st_size != site->segment_bytes)
		return -EPROTO;
	return shared_map(site->segment_fd, site->segment_bytes, &site->segment);
}

static bool fill(struct site_record *site, struct archive archive)
{
	keep_fields(site, archive);
	for (uint32_t i = 0; i < site->site_count; i++) {
		keep_route(&site->routes[i], archive_item(archive, "routes", i));
		site->nodes[i] = site->routes[i].node;
	}
	archive_for_each(item, archive, "members")
		load_member(site, item);
	check_spec(site, archive);
	return !archive_failed(archive) &&
	       allotment_restore(&site->charge, &site->members[0].client->tenancy,
				 QUOTA_COMMUNICATORS, &site->daemon->ledger.communicators, 1,
				 archive) &&
	       archive_check(archive, map_segment(site), "map a communicator's segment") &&
	       archive_check(archive, site_record_start(site), "take a communicator over");
}

static void load(struct daemon *daemon, struct archive archive)
{
	struct site_record *site;
	struct shape shape;

	if (!read_shape(daemon, &shape, archive))
		return;
	site = site_record_new(daemon, shape.thread, shape.size, shape.site_count,
			       shape.member_count);
	if (!site)
		archive_check(archive, -ENOMEM, "keep a communicator");
	else if (!fill(site, archive))
		site_record_free(site);
}

void site_records_keep(struct daemon *daemon, struct archive archive)
{
	if (archive_is_loading(archive)) {
		archive_for_each(item, archive, "sites")
			load(daemon, item);
		return;
	}
	list_for_each(site, &daemon->sites.all, struct site_record, node)
		save(site, archive_append(archive, "sites"));
}
