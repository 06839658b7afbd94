/* Questions about a communicator. */
#include <string.h>

#include "libclient/nccl/api/comm.h"

struct facts {
	int rank, size, device;
};

/* `answer` is where the caller will store its answer. */
static ncclResult_t read_facts(const char *function, struct ncclComm *comm, const void *answer,
			       struct facts *facts)
{
	ncclResult_t result;

	if (!answer)
		return report(ncclInvalidArgument, function, "the pointer for the answer is NULL");
	result = comm_hold_formed(function, comm);
	if (result)
		return result;
	*facts = (struct facts){ comm->rank, comm->size, comm->device };
	comm_release(comm);
	return ncclSuccess;
}

ncclResult_t ncclCommCount(ncclComm_t comm, int *count)
{
	struct facts facts = { 0 };
	ncclResult_t result = read_facts(__func__, comm, count, &facts);

	if (!result)
		*count = facts.size;
	return result;
}
PROFILING_TWIN(ncclCommCount);

ncclResult_t ncclCommUserRank(ncclComm_t comm, int *rank)
{
	struct facts facts = { 0 };
	ncclResult_t result = read_facts(__func__, comm, rank, &facts);

	if (!result)
		*rank = facts.rank;
	return result;
}
PROFILING_TWIN(ncclCommUserRank);

ncclResult_t ncclCommCuDevice(ncclComm_t comm, int *device)
{
	struct facts facts = { 0 };
	ncclResult_t result = read_facts(__func__, comm, device, &facts);

	if (!result)
		*device = facts.device;
	return result;
}
PROFILING_TWIN(ncclCommCuDevice);

/* They count what ncclCommSuspend() could release. librail's staging is not reported. */
ncclResult_t ncclCommMemStats(ncclComm_t comm, ncclCommMemStat_t stat, uint64_t *value)
{
	struct facts facts = { 0 };
	ncclResult_t result = read_facts(__func__, comm, value, &facts);

	if (result)
		return result;
	if ((unsigned)stat > ncclStatGpuMemTotal)
		return report(ncclInvalidArgument, __func__, "statistic %d is unknown", (int)stat);
	*value = 0;
	return ncclSuccess;
}
PROFILING_TWIN(ncclCommMemStats);

/* The fields that ncclCommProperties_t leaves out describe device features; zero means absent. */
ncclResult_t ncclCommQueryProperties(ncclComm_t comm, ncclCommProperties_t *properties)
{
	const size_t head = offsetof(ncclCommProperties_t, rank);
	ncclCommProperties_t known;
	struct facts facts = { 0 };
	ncclResult_t result = read_facts(__func__, comm, properties, &facts);

	if (!result)
		result = check_struct(__func__, properties, "NCCL_COMM_PROPERTIES_INITIALIZER");
	if (result)
		return result;
	memset(&known, 0, sizeof(known));
	memcpy(&known, properties, head);
	known.rank = facts.rank;
	known.nRanks = known.nLsaTeams = facts.size;
	known.cudaDev = known.nvmlDev = facts.device;
	memset(properties, 0, known.size);
	memcpy(properties, &known,
	       MIN(known.size, offsetof(ncclCommProperties_t, nLsaTeams) + sizeof(int)));
	return ncclSuccess;
}
PROFILING_TWIN(ncclCommQueryProperties);

/* A team cannot carry an error, so a failure gives an empty one. */
static ncclTeam_t world_of(const char *function, struct ncclComm *comm)
{
	struct facts facts = { 0 };

	if (read_facts(function, comm, &facts, &facts))
		return (ncclTeam_t){ 0 };
	return (ncclTeam_t){ facts.size, facts.rank, 1 };
}

ncclTeam_t ncclTeamWorld(ncclComm_t comm)
{
	return world_of(__func__, comm);
}
PROFILING_TWIN(ncclTeamWorld);

/* No rank's kernels can load and store another's memory, so each is alone in this team. */
ncclTeam_t ncclTeamLsa(ncclComm_t comm)
{
	return world_of(__func__, comm).nRanks ? (ncclTeam_t){ 1, 0, 1 } : (ncclTeam_t){ 0 };
}
PROFILING_TWIN(ncclTeamLsa);

ncclTeam_t ncclTeamRail(ncclComm_t comm)
{
	return world_of(__func__, comm);
}
PROFILING_TWIN(ncclTeamRail);

static int distance_from_self(ncclTeam_t team, int rank)
{
	return (rank - team.rank) * team.stride;
}

int ncclTeamRankToWorld(ncclComm_t comm, ncclTeam_t team, int rank)
{
	ncclTeam_t world = world_of(__func__, comm);

	return world.nRanks ? world.rank + distance_from_self(team, rank) : -1;
}
PROFILING_TWIN(ncclTeamRankToWorld);

int ncclTeamRankToLsa(ncclComm_t comm, ncclTeam_t team, int rank)
{
	return world_of(__func__, comm).nRanks ? distance_from_self(team, rank) : -1;
}
PROFILING_TWIN(ncclTeamRankToLsa);

/* Programs poll this, so a failure is logged only the first time. */
static ncclResult_t health_of(const char *function, struct ncclComm *comm)
{
	int r = comm->is_shrunk && !comm->blocking ? 0 : rail_comm_check(comm->rail);

	if (r < 0 && atomic_exchange(&comm->failure_logged, true))
		return report_rail_quietly(r, function, comm->client);
	return report_rail(r, function, comm->client);
}

static bool is_in_progress(struct ncclComm *comm)
{
	enum comm_state state = comm->state;

	if (state <= COMM_FORMING)
		return true;
	return !comm->blocking &&
	       (comm->splits || (state == COMM_FINALIZED && rail_comm_drain(comm->rail, 0) == 0));
}

ncclResult_t ncclCommGetAsyncError(ncclComm_t comm, ncclResult_t *error)
{
	ncclResult_t result = error ? comm_hold(__func__, comm) : report_null(__func__, "error");

	if (result)
		return result;
	if (is_in_progress(comm))
		*error = ncclInProgress;
	else if (!(*error = comm_await_formed(__func__, comm)))
		*error = health_of(__func__, comm);
	comm_release(comm);
	return ncclSuccess;
}
PROFILING_TWIN(ncclCommGetAsyncError);
