/* Bad calls: each gets an error that names the cause, and leaves the communicator as it was. */
#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/nccl/support.h"

ncclResult_t ncclGroupSimulateEnd(void *estimate);
ncclResult_t ncclSignal(int peer, int signal, int context, unsigned flags, ncclComm_t comm,
			cudaStream_t stream);

static void bad_operations(struct rank *self)
{
	ncclComm_t comm = init_world(self);
	int data[8] = { 0 };

	CHECK_NCCL_ERROR(ncclBcast(data, 1, ncclNumTypes, 0, comm, NULL), ncclInvalidArgument,
			 "data type 12");
	CHECK_NCCL_ERROR(ncclBcast(data, 1, ncclInt32, 2, comm, NULL), ncclInvalidArgument,
			 "root 2");
	/* To librail these two would mean any source, and a bitwise reduction. */
	CHECK_NCCL_ERROR(ncclRecv(data, 1, ncclInt32, -1, comm, NULL), ncclInvalidArgument,
			 "peer -1");
	CHECK_NCCL_ERROR(ncclAllReduce(data, data, 1, ncclInt32, (ncclRedOp_t)RAIL_AND, comm, NULL),
			 ncclInvalidArgument, "operator 6");
	CHECK_NCCL_ERROR(ncclAllReduce(NULL, data, 1, ncclInt32, ncclSum, comm, NULL),
			 ncclInvalidArgument, "NULL");
	CHECK_NCCL_ERROR(ncclAllReduce(data, data + 1, 4, ncclInt32, ncclSum, comm, NULL),
			 ncclInvalidArgument, "overlap");
	CHECK_NCCL_ERROR(ncclAllGather(data, data, SIZE_MAX / 2, ncclInt32, comm, NULL),
			 ncclInvalidArgument, "1 TiB");
	CHECK_NCCL_ERROR(
		ncclAlltoAllConfig(data, data, 1, ncclInt32, comm, NULL, &(ncclCollConfig_t){ 0 }),
		ncclInvalidArgument, "NCCL_COLLCONFIG_INITIALIZER");
	check_sums(&comm, 1);
	CHECK_NCCL(ncclCommDestroy(comm));
}

static void bad_inits(struct rank *self)
{
	ncclUniqueId id = share_id(self);
	ncclComm_t comms[2];
	int count;

	CHECK_NCCL_ERROR(ncclCommInitRank(comms, 2, id, 2), ncclInvalidArgument, "rank 2");
	CHECK(!comms[0]);
	CHECK_NCCL_ERROR(ncclCommInitRank(comms, 1, (ncclUniqueId){ 0 }, 0), ncclInvalidArgument,
			 "128 bytes");
	CHECK_NCCL_ERROR(ncclCommInitAll(comms, -1, NULL), ncclInvalidArgument, "-1");

	/* The good half must not wait for the bad. */
	CHECK_NCCL(ncclGroupStart());
	CHECK_NCCL(ncclCommInitRank(&comms[0], 2, id, 0));
	CHECK_NCCL(ncclCommInitRank(&comms[1], 2, id, 5));
	CHECK_NCCL_ERROR(ncclCommCount(comms[0], &count), ncclInvalidUsage, "ncclGroupEnd");
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidArgument, "rank 5");
	for (int i = 0; i < 2; i++) {
		CHECK_NCCL_ERROR(async_error(comms[i]), ncclInvalidArgument, "rank 5");
		CHECK_NCCL(ncclCommAbort(comms[i]));
	}
}

static void impossible_worlds(struct rank *self)
{
	static ncclComm_t comms[RAIL_MAX_JOINS + 1];
	ncclUniqueId id = share_id(self);

	CHECK_NCCL_ERROR(ncclCommInitAll(comms, RAIL_MAX_JOINS + 1, NULL), ncclInvalidUsage, "257",
			 "256");
	CHECK(!comms[0]);

	CHECK_NCCL(ncclGroupStart());
	for (int i = 0; i < 2; i++)
		CHECK_NCCL(ncclCommInitRank(&comms[i], 2, id, 0));
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidUsage, "rank 0", "twice");
	for (int i = 0; i < 2; i++)
		CHECK_NCCL(ncclCommAbort(comms[i]));

	CHECK_NCCL(ncclCommInitAll(comms, 1, NULL));
	CHECK_NCCL_ERROR(ncclCommSplit(comms[0], -2, 0, &comms[1], NULL), ncclInvalidArgument,
			 "NCCL_SPLIT_NOCOLOR");
	CHECK_NCCL(ncclCommDestroy(comms[0]));
}

static void no_daemon(UNUSED struct rank *self)
{
	ncclUniqueId id;

	rank_setenv("RAIL_DIR", cluster_path("nowhere"));
	CHECK_NCCL_ERROR(ncclGetUniqueId(&id), ncclSystemError, "nowhere");
}

static void stream_without_a_gpu(struct rank *self)
{
	ncclComm_t comm = init_world(self);
	int data = 0;

	rank_setenv("CUDA_VISIBLE_DEVICES", "");
	CHECK_NCCL_ERROR(ncclBcast(&data, 1, ncclInt32, 0, comm, (cudaStream_t)&data),
			 ncclUnhandledCudaError, "ncclBcast");
	check_sums(&comm, 1);
	CHECK_NCCL(ncclCommDestroy(comm));
}

static void begin_group_with_a_sum(ncclComm_t comm, int *result)
{
	static const int one = 1;

	CHECK_NCCL(ncclGroupStart());
	CHECK_NCCL(ncclAllReduce(&one, result, 1, ncclInt32, ncclSum, comm, NULL));
}

static void refused_group_runs_nothing(struct rank *self)
{
	ncclComm_t comm = init_world(self);
	int sum = 0;

	begin_group_with_a_sum(comm, &sum);
	CHECK_NCCL_ERROR(ncclSend(&sum, 1, ncclInt32, 9, comm, NULL), ncclInvalidArgument,
			 "peer 9");
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidArgument, "ncclSend", "peer 9");

	begin_group_with_a_sum(comm, &sum);
	CHECK_NCCL(ncclSend(NULL, 1, ncclInt32, 0, comm, NULL));
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidArgument, "NULL");

	begin_group_with_a_sum(comm, &sum);
	CHECK_NCCL_ERROR(ncclSignal(0, 0, 0, 0, comm, NULL), ncclInvalidUsage, "not supported");
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidUsage, "ncclSignal");

	begin_group_with_a_sum(comm, &sum);
	CHECK_NCCL_ERROR(ncclGroupSimulateEnd(NULL), ncclInvalidUsage, "not supported");
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupStart");

	CHECK_EQUAL(sum, 0);
	check_sums(&comm, 1);
	CHECK_NCCL(ncclCommDestroy(comm));
}

static void encryption_is_not_pretended(UNUSED struct rank *self)
{
	ncclEncryptionConfig_t config = { sizeof(config), NCCL_API_MAGIC, NCCL_VERSION_CODE,
					  NCCL_ENCRYPTION_MODE_NONE };

	CHECK_NCCL(ncclSetEncryption(&config));
	config.mode++;
	CHECK_NCCL_ERROR(ncclSetEncryption(&config), ncclInvalidUsage, "not supported");
}

static const char *logged_at(const char *level)
{
	int log = memfd_create("log", 0), saved = dup(STDERR_FILENO);
	char text[512] = "";

	rank_setenv("NCCL_DEBUG", level);
	dup2(log, STDERR_FILENO);
	ncclGetVersion(NULL);
	dup2(saved, STDERR_FILENO);
	CHECK(pread(log, text, sizeof(text) - 1, 0) >= 0);
	close(log);
	close(saved);
	return text_of("%s", text);
}

static void *read_then_fail(UNUSED void *nothing)
{
	CHECK_WORDS(ncclGetLastError(NULL), "ncclGetVersion");
	CHECK_NCCL_ERROR(ncclGroupEnd(), ncclInvalidUsage, "ncclGroupEnd");
	return NULL;
}

static void errors_are_kept_and_logged(UNUSED struct rank *self)
{
	pthread_t other;

	CHECK(!*ncclGetLastError(NULL));
	CHECK(!*logged_at("") && !*logged_at("VERSION"));
	CHECK_WORDS(logged_at("WARN"), "NCCL WARN ncclGetVersion", "NULL");
	CHECK_WORDS(logged_at("info"), "NCCL WARN");
	unsetenv("NCCL_DEBUG");

	CHECK_EQUAL(pthread_create(&other, NULL, read_then_fail, NULL), 0);
	pthread_join(other, NULL);
	CHECK_WORDS(ncclGetLastError(NULL), "ncclGetVersion");
	CHECK_WORDS(ncclGetErrorString(ncclInvalidUsage), "invalid usage");
	CHECK_WORDS(ncclGetErrorString(ncclNumResults), "unknown");
}

static const struct scenario scenarios[] = {
	SCENARIO(bad_operations, "00", UNJOINED),
	SCENARIO(bad_inits, "0", UNJOINED),
	SCENARIO(impossible_worlds, "0", UNJOINED),
	SCENARIO(no_daemon, "0", UNJOINED),
	SCENARIO(stream_without_a_gpu, "0", UNJOINED),
	SCENARIO(refused_group_runs_nothing, "00", UNJOINED),
	SCENARIO(encryption_is_not_pretended, "0", UNJOINED),
	SCENARIO(errors_are_kept_and_logged, "0", UNJOINED),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
