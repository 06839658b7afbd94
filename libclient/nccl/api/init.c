/* The entry points that make communicators. They check arguments and describe a formation. */
#include <stdlib.h>
#include <string.h>

#include "base/text.h"
#include "libclient/nccl/api/cuda.h"
#include "libclient/nccl/api/group.h"
#include "libclient/nccl/attachment.h"

_Static_assert(sizeof(ncclUniqueId) == sizeof(rail_id), "one is the other");

struct settings {
	bool blocking;
	const char *name;
	int device;
};

static ncclResult_t attach(const char *function, rail_client **client)
{
	report_version();
	return report_rail(attachment_get(client), function, NULL);
}

/* `given` may be NULL, which keeps the settings as they are. The environment wins, as in NCCL. */
static ncclResult_t read_config(const char *function, const ncclConfig_t *given,
				struct settings *settings)
{
	ncclConfig_t config = { .blocking = NCCL_CONFIG_UNDEF_INT };
	const char *forced = getenv("NCCL_COMM_BLOCKING");

	if (given) {
		ncclResult_t result = check_struct(function, given, "NCCL_CONFIG_INITIALIZER");

		if (result)
			return result;
		memcpy(&config, given, MIN(given->size, sizeof(config)));
		if (config.blocking != NCCL_CONFIG_UNDEF_INT && (unsigned)config.blocking > 1)
			return report(ncclInvalidArgument, function,
				      "the config's 'blocking' is %d; set it to 0 or 1",
				      config.blocking);
		settings->blocking = config.blocking != 0;
		settings->name = config.commName;
	}
	if (forced && (strcmp(forced, "0") == 0 || strcmp(forced, "1") == 0))
		settings->blocking = *forced == '1';
	return ncclSuccess;
}

/* With a NULL `client` it forms no communicator. */
static struct formation *formation_new(const char *function, rail_client *client,
				       const struct settings *settings)
{
	struct formation *formation = calloc(1, sizeof(*formation));

	if (!formation)
		return NULL;
	formation->function = function;
	text_copy(formation->name, sizeof(formation->name), settings->name ? settings->name : "");
	if (client && !(formation->comm = comm_new(client, settings->blocking, settings->device))) {
		free(formation);
		return NULL;
	}
	return formation;
}

/* The handle is out before the wait, so that another thread can abort it. */
static ncclResult_t submit(struct formation *formation, ncclComm_t *out)
{
	struct ncclComm *comm = formation->comm;
	const char *function = formation->function;
	ncclResult_t result;

	__atomic_store_n(out, comm, __ATOMIC_RELEASE);
	if (group_is_open()) {
		group_add_formation(formation);
		return ncclSuccess;
	}
	result = formations_run(formation);
	if (result == ncclSuccess || result == ncclInProgress)
		return result;
	if (comm && !comm_is_closed(comm))
		comm_close(function, comm, COMM_DESTROYED);
	__atomic_store_n(out, NULL, __ATOMIC_RELEASE);
	return result;
}

static ncclResult_t init_rank(const char *function, ncclComm_t *out, int size,
			      const ncclUniqueId *id, int rank, const ncclConfig_t *config,
			      int device)
{
	struct settings settings = { .blocking = true, .device = device };
	struct formation *formation;
	rail_client *client;
	ncclResult_t result;

	if (!out)
		return report_null(function, "comm");
	*out = NULL;
	if ((result = read_config(function, config, &settings)) ||
	    (result = attach(function, &client)))
		return result;
	formation = formation_new(function, client, &settings);
	if (!formation)
		return report_no_memory(function);
	memcpy(&formation->id, id, sizeof(*id));
	formation->rank = rank;
	formation->size = size;
	return submit(formation, out);
}

ncclResult_t ncclGetUniqueId(ncclUniqueId *id)
{
	rail_client *client;
	ncclResult_t result = id ? attach(__func__, &client) : report_null(__func__, "id");

	return result ? result : report_rail(rail_id_create(client, (rail_id *)id), __func__, NULL);
}
PROFILING_TWIN(ncclGetUniqueId);

ncclResult_t ncclCommInitRank(ncclComm_t *comm, int size, ncclUniqueId id, int rank)
{
	return group_note(init_rank(__func__, comm, size, &id, rank, NULL, cuda_current_device()));
}
PROFILING_TWIN(ncclCommInitRank);

ncclResult_t ncclCommInitRankConfig(ncclComm_t *comm, int size, ncclUniqueId id, int rank,
				    ncclConfig_t *config)
{
	return group_note(
		init_rank(__func__, comm, size, &id, rank, config, cuda_current_device()));
}
PROFILING_TWIN(ncclCommInitRankConfig);

/* Every rank has the same list. Ranks reach the first id's daemon through their own daemons. */
ncclResult_t ncclCommInitRankScalable(ncclComm_t *comm, int size, int rank, int id_count,
				      ncclUniqueId *ids, ncclConfig_t *config)
{
	if (id_count < 1 || !ids)
		return group_note(report(ncclInvalidArgument, __func__,
					 "the list of ids is empty; give at least one"));
	return group_note(
		init_rank(__func__, comm, size, ids, rank, config, cuda_current_device()));
}
PROFILING_TWIN(ncclCommInitRankScalable);

static ncclResult_t init_all(const char *function, ncclComm_t *comms, int size, const int *devices)
{
	rail_client *client;
	ncclResult_t result;
	rail_id id;
	int made = 0;

	if (!comms)
		return report_null(function, "comms");
	if (size < 0 || size > RAIL_MAX_RANKS)
		return report(ncclInvalidArgument, function, "%d is not a number of devices", size);
	for (int i = 0; i < size; i++)
		if ((result = cuda_check_device(function, devices ? devices[i] : i)))
			return result;
	if ((result = attach(function, &client)) ||
	    (result = report_rail(rail_id_create(client, &id), function, NULL)))
		return result;
	group_begin();
	for (; made < size && !result; made++)
		result = group_note(init_rank(function, &comms[made], size, (ncclUniqueId *)&id,
					      made, NULL, devices ? devices[made] : made));
	result = group_end(function) ?: result;
	while (result && result != ncclInProgress && made--) {
		if (comms[made])
			comm_close(function, comms[made], COMM_DESTROYED);
		comms[made] = NULL;
	}
	return result;
}

ncclResult_t ncclCommInitAll(ncclComm_t *comms, int size, const int *devices)
{
	return group_note(init_all(__func__, comms, size, devices));
}
PROFILING_TWIN(ncclCommInitAll);

/* On success the formation takes over the caller's reference to the parent. */
static ncclResult_t describe_split(const char *function, struct ncclComm *parent, int color,
				   int key, const ncclConfig_t *config, struct formation **out)
{
	struct settings settings = { .blocking = parent->blocking, .device = parent->device };
	ncclResult_t result = read_config(function, config, &settings);
	struct formation *formation;

	if (result)
		return result;
	if (color < NCCL_SPLIT_NOCOLOR)
		return report(ncclInvalidArgument, function,
			      "the color is %d; use a number from 0 up, or NCCL_SPLIT_NOCOLOR",
			      color);
	formation = formation_new(function, color == NCCL_SPLIT_NOCOLOR ? NULL : parent->client,
				  &settings);
	if (!formation)
		return report_no_memory(function);
	formation->parent = parent;
	formation->color = color;
	formation->key = key;
	parent->splits++;
	*out = formation;
	return ncclSuccess;
}

/* On success the caller has a reference to the parent. */
static ncclResult_t begin_child(const char *function, struct ncclComm *parent, ncclComm_t *child)
{
	ncclResult_t result;

	if (!child)
		return report_null(function, "newcomm");
	result = comm_hold_ready(function, parent);
	*child = NULL;
	return result;
}

ncclResult_t ncclCommSplit(ncclComm_t parent, int color, int key, ncclComm_t *child,
			   ncclConfig_t *config)
{
	struct formation *formation;
	ncclResult_t result = begin_child(__func__, parent, child);

	if (result)
		return group_note(result);
	result = describe_split(__func__, parent, color, key, config, &formation);
	if (!result)
		return submit(formation, child);
	comm_release(parent);
	return group_note(result);
}
PROFILING_TWIN(ncclCommSplit);

/* As describe_split(). The list is copied, since a group runs later. */
static ncclResult_t describe_shrink(const char *function, struct ncclComm *parent,
				    const int *excluded, int count, const ncclConfig_t *config,
				    int flags, struct formation **out)
{
	ncclResult_t result;
	int *copy;

	if (flags != NCCL_SHRINK_DEFAULT && flags != NCCL_SHRINK_ABORT)
		return report(ncclInvalidArgument, function,
			      "the flags are %#x; use NCCL_SHRINK_DEFAULT or NCCL_SHRINK_ABORT",
			      (unsigned)flags);
	if (!excluded || count < 1)
		return report(ncclInvalidArgument, function,
			      "the list of ranks to exclude is empty; give at least one");
	copy = calloc((size_t)count, sizeof(*copy));
	if (!copy)
		return report_no_memory(function);
	result = describe_split(function, parent, 0, 0, config, out);
	if (result) {
		free(copy);
		return result;
	}
	(*out)->excluded = memcpy(copy, excluded, (size_t)count * sizeof(*copy));
	(*out)->excluded_count = count;
	(*out)->aborts_parent = flags == NCCL_SHRINK_ABORT;
	return ncclSuccess;
}

/* NOLINTNEXTLINE(readability-non-const-parameter): nccl.h has it so. */
ncclResult_t ncclCommShrink(ncclComm_t parent, int *excluded, int count, ncclComm_t *child,
			    ncclConfig_t *config, int flags)
{
	struct formation *formation;
	ncclResult_t result = begin_child(__func__, parent, child);

	if (result)
		return group_note(result);
	result = describe_shrink(__func__, parent, excluded, count, config, flags, &formation);
	if (!result)
		return submit(formation, child);
	comm_release(parent);
	return group_note(result);
}
PROFILING_TWIN(ncclCommShrink);
