/* The ways into a communicator: by id, from the environment, and by splitting another. */
#include <stdlib.h>
#include <sys/random.h>

#include "ipc/run_dir.h"
#include "libclient/comm.h"
#include "libclient/launcher.h"
#include "libclient/request.h"

#define ID_MAGIC 0x31445952 /* "RYD1" */
/* The daemon reports a join's timeout, with the absent ranks; this is for one that is stopped. */
#define JOIN_GRACE_NS (3 * NS_PER_S)
#define KEY_IGNORED                                                                               \
	"RAIL_KEY_FILE is set, but this node's per-user daemon was started without a key and "    \
	"cannot reach other nodes; it exits 10 s (RAIL_IDLE_EXIT) after its last client, so run " \
	"again then"

struct id_contents {
	uint32_t magic, reserved;
	uint8_t secret[MEETING_KEY_BYTES];
	struct meeting_place place;
};

_Static_assert(sizeof(struct id_contents) == sizeof(rail_id), "an id is 128 bytes");

int rail_id_create(rail_client *client, rail_id *id)
{
	struct id_contents contents = { .magic = ID_MAGIC };
	int r = client_check(client);

	if (r < 0)
		return r;
	if (!id)
		return error_null("id");
	if (getentropy(contents.secret, sizeof(contents.secret)) < 0)
		return error_from_errno(errno, "make a secret");
	contents.place = client->place;
	memcpy(id, &contents, sizeof(*id));
	return 0;
}

static int read_options(rail_comm_options *options, const rail_comm_options *given,
			rail_comm **comm)
{
	int r = options_read(options, sizeof(*options), given, "rail_comm_options");

	if (r < 0)
		return r;
	if (!comm)
		return error_null("comm");
	if (options->flags & ~RAIL_EXACT)
		return error_set(RAIL_ERR_ARGUMENT,
				 "rail_comm_options.flags is %#x; only RAIL_EXACT applies",
				 options->flags);
	if (options->name && strnlen(options->name, NAME_BYTES) == NAME_BYTES)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the communicator's name is longer than %d bytes", NAME_BYTES - 1);
	return 0;
}

/* The job that starts a per-user daemon decides whether it has a key. */
static bool key_is_ignored(const struct rail_client *client)
{
	const char *key_file = secure_getenv("RAIL_KEY_FILE");
	struct fault ignored;
	char dir[PATH_MAX];

	return key_file && *key_file && !client->place.addresses[0].version &&
	       run_dir_find(NULL, dir, &ignored) == RUN_DIR_PER_USER;
}

static void explain_refusal(const struct rail_client *client, const struct fault *refusal)
{
	if (refusal->code == FAULT_LINK && key_is_ignored(client))
		error_set(FAULT_LINK, KEY_IGNORED);
	else if (refusal->code == FAULT_TIMEOUT && key_is_ignored(client))
		error_set(FAULT_TIMEOUT, KEY_IGNORED "; %s", refusal->text);
	else
		error_from(refusal);
}

static int join(struct rail_client *client, struct control_request *request,
		const rail_comm_options *options, rail_comm **out)
{
	uint64_t timeout_ns = options->timeout_ns ? options->timeout_ns : client->timeout_ns;
	struct rail_comm *comm = calloc(1, sizeof(*comm));
	struct control_answer answer;
	struct control_fds fds;
	int r;

	if (!comm)
		return error_from_errno(ENOMEM, "join");
	request->kind = CONTROL_JOIN;
	request->join.timeout_ns = timeout_ns;
	text_copy(request->join.name, sizeof(request->join.name),
		  options->name ? options->name : "");
	r = rpc_call(&client->rpc, request, -1, clock_after(timeout_ns, JOIN_GRACE_NS), &answer,
		     &fds, 1);
	if (r < 0)
		explain_refusal(client, &answer.fault);
	else
		r = comm_open(comm, client, &answer.object, fds.fds[0], timeout_ns,
			      client->exact || options->flags & RAIL_EXACT);
	if (r < 0) {
		free(comm);
		return r;
	}
	*out = comm;
	return 0;
}

int rail_comm_join(rail_client *client, const rail_id *id, int rank, int size,
		   const rail_comm_options *given, rail_comm **comm)
{
	struct control_request request = { .join = { .rank = rank, .size = size } };
	rail_comm_options options = { 0 };
	struct id_contents contents;
	int r = client_check(client);

	if (r < 0 || (r = read_options(&options, given, comm)) < 0)
		return r;
	if (!id)
		return error_null("id");
	if (size < 1 || size > RAIL_MAX_RANKS)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the size is %d; a communicator has 1 to %d ranks", size,
				 RAIL_MAX_RANKS);
	if (rank < 0 || rank >= size)
		return error_set(RAIL_ERR_ARGUMENT,
				 "rank %d is out of range for size %d; use 0 to %d", rank, size,
				 size - 1);
	memcpy(&contents, id, sizeof(contents));
	if (contents.magic != ID_MAGIC)
		return error_set(
			RAIL_ERR_ARGUMENT,
			"the id did not come from rail_id_create(); pass on all 128 bytes");
	request.join.place = contents.place;
	memcpy(request.join.secret, contents.secret, sizeof(contents.secret));
	return join(client, &request, &options, comm);
}

static bool meets_beyond_loopback(const struct control_join *request)
{
	const struct address *first = &request->place.addresses[0];

	return request->size > 1 && first->version && !address_is_loopback(first);
}

int rail_comm_join_env(rail_client *client, const rail_comm_options *given, rail_comm **comm)
{
	struct control_request request = { 0 };
	rail_comm_options options = { 0 };
	int r = client_check(client);

	if (r < 0 || (r = read_options(&options, given, comm)) < 0)
		return r;
	r = launcher_describe(&request.join, error_slot());
	if (r < 0)
		return r;
	/* On the gathering node, the daemon would wait for ranks that cannot reach it. */
	if (meets_beyond_loopback(&request.join) && key_is_ignored(client))
		return error_set(FAULT_LINK, KEY_IGNORED);
	return join(client, &request, &options, comm);
}

/* Every rank brings an id; each color uses that of its first rank. */
struct ballot {
	int32_t color, key;
	rail_id id;
};

static bool goes_before(const struct ballot *ballots, uint32_t a, uint32_t b)
{
	return ballots[a].key != ballots[b].key ? ballots[a].key < ballots[b].key : a < b;
}

static int join_color(struct rail_comm *parent, const struct ballot *ballots,
		      const rail_comm_options *options, rail_comm **child)
{
	uint32_t me = parent->member.rank, first = me;
	int rank = 0, size = 0;

	for (uint32_t other = 0; other < parent->size; other++) {
		if (ballots[other].color != ballots[me].color)
			continue;
		size++;
		rank += goes_before(ballots, other, me);
		first = goes_before(ballots, other, first) ? other : first;
	}
	return rail_comm_join(parent->client, &ballots[first].id, rank, size, options, child);
}

int rail_comm_split(rail_comm *comm, int color, int key, const rail_comm_options *given,
		    rail_comm **child)
{
	struct ballot mine = { .color = color, .key = key }, *ballots;
	rail_comm_options options = { 0 };
	int r = comm_check(comm);

	if (r < 0 || (r = read_options(&options, given, child)) < 0)
		return r;
	if (color < RAIL_NO_COLOR)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the color is %d; use a number from 0 up, or RAIL_NO_COLOR",
				 color);
	if (group_is_open())
		return error_set(RAIL_ERR_ARGUMENT,
				 "a split cannot be part of a group; end it first");
	options.size = sizeof(options);
	options.timeout_ns = options.timeout_ns ? options.timeout_ns : comm->member.timeout_ns;
	options.flags |= comm->exact ? RAIL_EXACT : 0;
	ballots = calloc(comm->size, sizeof(*ballots));
	if (!ballots)
		return error_from_errno(ENOMEM, "split");
	r = rail_id_create(comm->client, &mine.id);
	if (r >= 0)
		r = rail_allgather(comm, &mine, ballots, sizeof(mine), RAIL_U8, NULL, NULL);
	if (r == RAIL_ERR_MISMATCH)
		fault_append(error_slot(),
			     "; rank %u was in rail_comm_split(), which runs an all-gather that "
			     "every rank must join by splitting too",
			     comm->member.rank);
	if (r >= 0 && color == RAIL_NO_COLOR)
		*child = NULL;
	else if (r >= 0)
		r = join_color(comm, ballots, &options, child);
	free(ballots);
	return r;
}
