/* The ways into a communicator: by id and from the environment. */
#include "libclient/join.h"

#include <stdlib.h>
#include <sys/random.h>

#include "ipc/run_dir.h"
#include "libclient/launcher.h"

#define ID_MAGIC 0x31445952 /* "RYD1" */
/* The daemon reports a join's timeout, with the absent ranks; this is for one that is stopped. */
#define JOIN_GRACE_NS (3 * NS_PER_S)
#define PARENT_WATCH_NS (100 * NS_PER_MS)
#define WITHDRAW_PATIENCE_NS NS_PER_S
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
_Static_assert(RAIL_MAX_JOINS == MAX_CLIENT_JOINS, "rail.h states the limit");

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

int join_init(struct rail_join *join, struct rail_client *client, const rail_comm_options *given,
	      uint64_t default_timeout_ns)
{
	rail_comm_options options = { 0 };
	int r = options_read(&options, sizeof(options), given, "rail_comm_options");

	*join = (struct rail_join){
		.client = client,
		.timeout_ns = options.timeout_ns ? options.timeout_ns : default_timeout_ns,
		.exact = client->exact || options.flags & RAIL_EXACT,
	};
	if (r < 0)
		return r;
	if (options.flags & ~RAIL_EXACT)
		return error_set(RAIL_ERR_ARGUMENT,
				 "rail_comm_options.flags is %#x; only RAIL_EXACT applies",
				 options.flags);
	if (options.name && strnlen(options.name, NAME_BYTES) == NAME_BYTES)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the communicator's name is longer than %d bytes", NAME_BYTES - 1);
	text_copy(join->name, sizeof(join->name), options.name ? options.name : "");
	return 0;
}

void join_hold_parent(struct rail_join *join, struct rail_comm *parent)
{
	join->exact |= parent->exact;
	join->parent = parent;
	comm_lock(parent);
	parent->references++;
	comm_unlock(parent);
}

void join_drop_parent(struct rail_join *join)
{
	if (!join->parent)
		return;
	comm_lock(join->parent);
	comm_unref_and_unlock(join->parent);
	free(join->parent_ranks);
	join->parent = NULL;
	join->parent_ranks = NULL;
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

/* FNV-1a. */
static uint64_t mix(uint64_t hash, const void *data, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		hash = (hash ^ ((const uint8_t *)data)[i]) * 0x100000001b3;
	return hash;
}

static uint64_t identity_of(const struct rail_join *join, const struct control_request *request)
{
	uint64_t hash = join->shrink && join->parent ? join->parent->identity : 0xcbf29ce484222325;

	hash = mix(hash, request->join.secret, sizeof(request->join.secret));
	hash = mix(hash, &request->join.parent.roll, sizeof(request->join.parent.roll));
	return mix(hash, request->join.launch, strnlen(request->join.launch, LAUNCH_TEXT_BYTES));
}

int join_send(struct rail_join *join, struct control_request *request, uint64_t timeout_ns)
{
	struct rail_client *client = join->client;
	int r;

	join->identity = identity_of(join, request);
	request->kind = CONTROL_JOIN;
	request->join.timeout_ns = timeout_ns;
	text_copy(request->join.name, sizeof(request->join.name), join->name);
	join->deadline_ns = clock_after(clock_now_ns() + JOIN_GRACE_NS, timeout_ns);
	if (atomic_fetch_add(&client->joins, 1) >= MAX_CLIENT_JOINS)
		r = fault_set(&join->answer.fault, FAULT_LIMIT,
			      "a client may have %u joins under way; wait for one to end",
			      MAX_CLIENT_JOINS);
	else
		r = rpc_begin(&client->rpc, &join->call, request, -1, &join->answer);
	if (r >= 0)
		return 0;
	atomic_fetch_sub(&client->joins, 1);
	return error_from(&join->answer.fault);
}

int join_apply(struct rail_join *join, const rail_id *id, int rank, int size)
{
	struct control_request request = { .join = { .rank = rank, .size = size } };
	struct id_contents contents;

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
	return join_send(join, &request, join->timeout_ns);
}

int join_conclude(struct rail_join *join, rail_comm **out)
{
	struct rail_client *client = join->client;
	struct control_fds fds;
	int r = rpc_end(&client->rpc, &join->call, &fds, 1);

	atomic_fetch_sub(&client->joins, 1);
	if (r < 0 && join->parent_ranks)
		split_explain(join, &join->answer.fault);
	if (!join->shrink)
		join_drop_parent(join);
	if (r < 0) {
		explain_refusal(client, &join->answer.fault);
		return join->answer.fault.code;
	}
	r = comm_open(client, &join->answer.object, fds.fds[0], join->timeout_ns, join->exact, out);
	if (r >= 0)
		(*out)->identity = mix(join->identity, (*out)->member.site.name,
				       strlen((*out)->member.site.name));
	return r;
}

int join_ask_to_withdraw(struct rail_join *join, bool unless_prepared, const struct fault *cause)
{
	struct control_request request = {
		.kind = CONTROL_WITHDRAW,
		.withdrawal.object = { .handle = join->call.serial, .local = unless_prepared },
	};
	struct control_answer answer;

	if (cause)
		request.withdrawal.cause = *cause;
	return rpc_call(&join->client->rpc, &request, -1, WITHDRAW_PATIENCE_NS, &answer, NULL, 0);
}

/* An answer that was on its way already makes this rank a member, which must then leave. */
static void withdraw(struct rail_join *join, const struct fault *cause)
{
	struct fault latest = *error_slot();
	rail_comm *comm = NULL;

	join_ask_to_withdraw(join, false, cause);
	if (join_conclude(join, &comm) >= 0) {
		rail_comm_abort(comm);
		rail_comm_destroy(comm);
	}
	*error_slot() = latest;
}

/*
 * A split ends with its parent, whose failure the others are told. If some may have been admitted,
 * it waits for the verdict instead: leaving the child would make this rank the culprit there. An
 * abort waits for no peer. Negative once the join has ended.
 */
static int follow_parent(struct rail_join *join)
{
	struct fault cause;

	if (!join->parent || join->awaits_verdict || !split_check_parent(join, &cause))
		return 0;
	join->awaits_verdict =
		cause.code != FAULT_ABORTED && join_ask_to_withdraw(join, true, &cause) >= 0;
	if (join->awaits_verdict)
		return 0;
	withdraw(join, &cause);
	return error_from(&cause);
}

int join_wait_until(struct rail_join *join, uint64_t deadline_ns, rail_comm **comm)
{
	int r;

	for (;;) {
		uint64_t until_ns = MIN(deadline_ns, join->deadline_ns);

		if (join->parent)
			until_ns = MIN(until_ns, clock_now_ns() + PARENT_WATCH_NS);
		if (rpc_await(&join->client->rpc, &join->call, until_ns) ||
		    clock_now_ns() >= join->deadline_ns)
			break;
		r = follow_parent(join);
		if (r < 0 || clock_now_ns() >= deadline_ns)
			return r;
	}
	r = join_conclude(join, comm);
	return r < 0 ? r : 1;
}

int join_wait(struct rail_join *join, rail_comm **comm)
{
	int r = join_wait_until(join, NEVER, comm);

	return MIN(r, 0);
}

static int begin(struct rail_join *join, rail_client *client, const rail_comm_options *options,
		 const void *out, const char *out_name)
{
	int r = client_check(client);

	if (r < 0)
		return r;
	if (out)
		return join_init(join, client, options, client->timeout_ns);
	error_null(out_name);
	return RAIL_ERR_ARGUMENT;
}

int rail_comm_join(rail_client *client, const rail_id *id, int rank, int size,
		   const rail_comm_options *options, rail_comm **comm)
{
	struct rail_join join;
	int r = begin(&join, client, options, comm, "comm");

	if (r >= 0)
		r = join_apply(&join, id, rank, size);
	return r < 0 ? r : join_wait(&join, comm);
}

static bool meets_beyond_loopback(const struct control_join *request)
{
	const struct address *first = &request->place.addresses[0];

	return request->size > 1 && first->version && !address_is_loopback(first);
}

int rail_comm_join_env(rail_client *client, const rail_comm_options *options, rail_comm **comm)
{
	struct control_request request = { 0 };
	struct rail_join join;
	int r = begin(&join, client, options, comm, "comm");

	if (r < 0 || (r = launcher_describe(&request.join, error_slot())) < 0)
		return r;
	/* On the gathering node, the daemon would wait for ranks that cannot reach it. */
	if (meets_beyond_loopback(&request.join) && key_is_ignored(client))
		return error_set(FAULT_LINK, KEY_IGNORED);
	r = join_send(&join, &request, join.timeout_ns);
	return r < 0 ? r : join_wait(&join, comm);
}

int rail_comm_join_begin(rail_client *client, const rail_id *id, int rank, int size,
			 const rail_comm_options *options, rail_join **out)
{
	struct rail_join *join = malloc(sizeof(*join));
	int r = join ? begin(join, client, options, out, "join") : error_from_errno(ENOMEM, "join");

	if (r >= 0)
		r = join_apply(join, id, rank, size);
	if (r < 0)
		free(join);
	else
		*out = join;
	return r;
}

static int join_check(const struct rail_join *join)
{
	return join ? client_check(join->client) : error_null("join");
}

int rail_join_wait_for(rail_join *join, uint64_t timeout_ns, rail_comm **comm)
{
	uint64_t deadline_ns = clock_after(clock_now_ns(), timeout_ns);
	int r = join_check(join);

	if (r < 0)
		return r;
	if (!comm) {
		rail_join_cancel(join);
		return error_null("comm");
	}
	r = join->split ? split_wait_for(join, timeout_ns, comm) : 0;
	if (join->shrink)
		r = shrink_wait_until(join, deadline_ns, comm);
	else if (!r && !join->split)
		r = join_wait_until(join, deadline_ns, comm);
	if (r)
		free(join);
	return r;
}

void join_cancel_for(struct rail_join *join, const struct fault *cause)
{
	struct fault latest = *error_slot();

	if (join->shrink ? shrink_cancel(join) : !join->split || split_cancel(join))
		withdraw(join, cause);
	free(join);
	*error_slot() = latest;
}

int rail_join_cancel(rail_join *join)
{
	struct fault cause;
	int r = join_check(join);

	if (r < 0)
		return r;
	join_cancel_for(join,
			join->parent_ranks && split_parent_failure(join, &cause) ? &cause : NULL);
	return 0;
}
