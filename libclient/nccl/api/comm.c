#include "libclient/nccl/api/comm.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/single_threaded.h>
#include <unistd.h>

#include "libclient/nccl/api/lock.h"

/* How many communicators must close after one before its struct serves again. */
#define QUARANTINE 1024
#define FORMING_POLL_US 500
#define REFERENCE UINT64_C(1)
#define OPERATION BIT(32)

static struct list retired = { &retired, &retired };
static size_t retired_count;
static uint32_t forks;

static void count_fork(void)
{
	forks++;
}

__attribute__((constructor)) static void watch_forks(void)
{
	pthread_atfork(NULL, NULL, count_fork);
}

static struct ncclComm *take_retired(void)
{
	struct ncclComm *comm = NULL;

	library_lock();
	if (retired_count > QUARANTINE) {
		comm = CONTAINER_OF(retired.next, struct ncclComm, in_retired);
		list_remove(&comm->in_retired);
		retired_count--;
	}
	library_unlock();
	return comm;
}

struct ncclComm *comm_new(rail_client *client, bool blocking, int device)
{
	struct ncclComm *comm = take_retired();

	if (!comm)
		comm = malloc(sizeof(*comm));
	if (!comm)
		return NULL;
	*comm = (struct ncclComm){ .uses = 2 * REFERENCE,
				   .state = COMM_PLANNED,
				   .forks = forks,
				   .blocking = blocking,
				   .device = device,
				   .client = client };
	list_init(&comm->operators);
	list_init(&comm->registrations);
	return comm;
}

static OUT_OF_LINE void retire(struct ncclComm *comm)
{
	if (comm->rail)
		rail_comm_destroy(comm->rail);
	for (size_t i = 0; i < ARRAY_SIZE(comm->marks) && comm->forks == forks; i++)
		gpu_event_destroy(comm->marks[i].gpu, comm->marks[i].event);
	free(comm->why_unformed);
	belongings_free_all(&comm->operators);
	belongings_free_all(&comm->registrations);
	library_lock();
	list_append(&retired, &comm->in_retired);
	retired_count++;
	library_unlock();
}

/* For a process with one thread. An atomic step would wait for librail's stores to reach a peer's
 * cache lines, which glibc's mutexes spare such a process. Returns the old value. */
static uint64_t change_uses_alone(struct ncclComm *comm, uint64_t change)
{
	uint64_t uses = atomic_load_explicit(&comm->uses, memory_order_relaxed);

	if (uses)
		atomic_store_explicit(&comm->uses, uses + change, memory_order_relaxed);
	return uses;
}

/* False once the last has been dropped. */
static bool add_uses(struct ncclComm *comm, uint64_t more)
{
	uint64_t uses;

	if (__libc_single_threaded)
		return change_uses_alone(comm, more);
	uses = atomic_load_explicit(&comm->uses, memory_order_relaxed);
	while (uses && !atomic_compare_exchange_weak(&comm->uses, &uses, uses + more))
		continue;
	return uses;
}

static void drop_uses(struct ncclComm *comm, uint64_t fewer)
{
	uint64_t uses = __libc_single_threaded ? change_uses_alone(comm, -fewer)
					       : atomic_fetch_sub(&comm->uses, fewer);

	if (uses == fewer)
		retire(comm);
}

void comm_release(struct ncclComm *comm)
{
	drop_uses(comm, REFERENCE);
}

static void end_forming(struct ncclComm *comm, enum comm_state outcome)
{
	enum comm_state state = comm->state;

	while (state <= COMM_FORMING &&
	       !atomic_compare_exchange_weak(&comm->state, &state, outcome))
		continue;
}

void comm_set_formed(struct ncclComm *comm, rail_comm *rail)
{
	comm->rail = rail;
	comm->rank = rail_comm_rank(rail);
	comm->size = rail_comm_size(rail);
	end_forming(comm, COMM_READY);
}

void comm_set_unformed(struct ncclComm *comm, const struct failure *failure)
{
	comm->why_unformed = malloc(sizeof(*failure));
	if (comm->why_unformed)
		*comm->why_unformed = *failure;
	end_forming(comm, COMM_UNFORMED);
}

bool comm_is_closed(const struct ncclComm *comm)
{
	return comm->state >= COMM_DESTROYED;
}

static ncclResult_t refuse_closed(const char *function, const struct ncclComm *comm)
{
	return report(ncclInvalidArgument, function, "the communicator has been %s",
		      comm->state == COMM_ABORTED ? "aborted" : "destroyed");
}

static ncclResult_t take_reference(const char *function, struct ncclComm *comm)
{
	if (!comm)
		return report_null(function, "comm");
	if (!add_uses(comm, REFERENCE))
		return refuse_closed(function, comm);
	if (!comm_is_closed(comm))
		return ncclSuccess;
	comm_release(comm);
	return refuse_closed(function, comm);
}

ncclResult_t comm_hold(const char *function, struct ncclComm *comm)
{
	if (comm && comm->forks != forks)
		return report(ncclInvalidUsage, function,
			      "the communicator belongs to the parent process; after a fork, "
			      "create a new one");
	return take_reference(function, comm);
}

OUT_OF_LINE ncclResult_t comm_await_formed(const char *function, struct ncclComm *comm)
{
	enum comm_state state;

	while ((state = comm->state) == COMM_FORMING)
		usleep(FORMING_POLL_US);
	switch (state) {
	case COMM_READY:
	case COMM_FINALIZED:
		return ncclSuccess;
	case COMM_PLANNED:
		return report(ncclInvalidUsage, function,
			      "the communicator does not exist until its group ends; call "
			      "ncclGroupEnd first");
	case COMM_UNFORMED:
		return comm->why_unformed ? report_again(comm->why_unformed)
					  : report_no_memory(function);
	default:
		return refuse_closed(function, comm);
	}
}

ncclResult_t comm_hold_formed(const char *function, struct ncclComm *comm)
{
	ncclResult_t result = comm_hold(function, comm);

	if (result || comm->state == COMM_READY)
		return result;
	result = comm_await_formed(function, comm);
	if (result)
		comm_release(comm);
	return result;
}

ncclResult_t comm_hold_ready(const char *function, struct ncclComm *comm)
{
	ncclResult_t result = comm_hold_formed(function, comm);

	if (result || comm->state != COMM_FINALIZED)
		return result;
	comm_release(comm);
	return report(ncclInvalidUsage, function,
		      "the communicator has been finalized; it can only be destroyed");
}

static OUT_OF_LINE ncclResult_t count_when_ready(const char *function, struct ncclComm *comm)
{
	ncclResult_t result = comm_hold_ready(function, comm);

	if (!result)
		comm->uses += OPERATION;
	return result;
}

/* The state is read after the count is raised, and comm_close() does the reverse: so either the
 * operation sees the close, or the close sees the operation. */
ncclResult_t comm_begin_operation(const char *function, struct ncclComm *comm)
{
	bool is_ready = comm && comm->forks == forks && comm->state == COMM_READY;
	ncclResult_t result = is_ready && add_uses(comm, REFERENCE + OPERATION)
				      ? ncclSuccess
				      : count_when_ready(function, comm);

	if (result || !comm_is_closed(comm))
		return result;
	comm_end_operation(comm);
	return refuse_closed(function, comm);
}

void comm_end_operation(struct ncclComm *comm)
{
	drop_uses(comm, REFERENCE + OPERATION);
}

ncclResult_t comm_close(const char *function, struct ncclComm *comm, enum comm_state how)
{
	ncclResult_t result = take_reference(function, comm);
	enum comm_state before;

	if (result)
		return result;
	before = atomic_exchange(&comm->state, how);
	/* Many programs end with an abort. With no work to interrupt it is a plain departure, so
	 * that peers can still finish what this rank has finished. */
	if (how == COMM_ABORTED && (before == COMM_READY || before == COMM_FINALIZED) &&
	    (comm->uses >= OPERATION || comm->splits || rail_comm_drain(comm->rail, 0) == 0))
		rail_comm_abort(comm->rail);
	if (before < COMM_DESTROYED)
		comm->uses -= REFERENCE;
	comm_release(comm);
	return ncclSuccess;
}

/* A nonblocking communicator's caller polls ncclCommGetAsyncError() for the rest. */
static ncclResult_t drain(const char *function, struct ncclComm *comm)
{
	int r = rail_comm_drain(comm->rail, 0);

	/* A failure with nothing queued has been reported by the call that it ended. */
	if (r != 0)
		return ncclSuccess;
	if (!comm->blocking)
		return ncclInProgress;
	return report_rail(rail_comm_drain(comm->rail, RAIL_NO_TIMEOUT), function, comm->client);
}

ncclResult_t ncclCommFinalize(ncclComm_t comm)
{
	enum comm_state ready = COMM_READY;
	ncclResult_t result;

	if (!comm)
		return ncclSuccess;
	result = comm_begin_operation(__func__, comm);
	if (result)
		return result;
	atomic_compare_exchange_strong(&comm->state, &ready, COMM_FINALIZED);
	result = drain(__func__, comm);
	comm_end_operation(comm);
	return result;
}
PROFILING_TWIN(ncclCommFinalize);

ncclResult_t ncclCommDestroy(ncclComm_t comm)
{
	return comm ? comm_close(__func__, comm, COMM_DESTROYED) : ncclSuccess;
}
PROFILING_TWIN(ncclCommDestroy);

ncclResult_t ncclCommAbort(ncclComm_t comm)
{
	return comm ? comm_close(__func__, comm, COMM_ABORTED) : ncclSuccess;
}
PROFILING_TWIN(ncclCommAbort);
