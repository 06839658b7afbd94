/* The system harness, in NCCL's terms. */
#pragma once

#include "libclient/nccl/api/functions.h"
#include "tests/system/harness/trial.h"

#define UNJOINED .unjoined = true

#define CHECK_NCCL(call) check_nccl(__FILE__, __LINE__, #call, call, ncclSuccess, WORDS(NULL))
/* The call returns `code`, and ncclGetLastError() has each of the words. */
#define CHECK_NCCL_ERROR(call, code, ...) \
	check_nccl(__FILE__, __LINE__, #call, call, code, WORDS(__VA_ARGS__))

void check_nccl(const char *file, int line, const char *call, ncclResult_t result,
		ncclResult_t code, const char *const *words);

ncclConfig_t config_of(int blocking, const char *name);
/* A new id, made by rank 0. All living ranks call it. */
ncclUniqueId share_id(const struct rank *self);
/* A new communicator of all ranks, named "face". */
ncclComm_t init_world(const struct rank *self);

ncclResult_t async_error(ncclComm_t comm);
/* The first async error that is not ncclInProgress. */
ncclResult_t settled(ncclComm_t comm);
void check_place(ncclComm_t comm, int rank, int size);
/* Checked all-reduces, small and large, in one group over all the ranks that this thread is. */
void check_sums(const ncclComm_t *comms, int count);

/* Makes a prepared trial's call, in a form that its seed picks. */
ncclResult_t trial_call(const struct trial *trial, ncclComm_t comm, ncclRedOp_t op,
			cudaStream_t stream);
/* NCCL's integer average of hash_of(rank, index) over the ranks. */
uint64_t wrapped_average(rail_type type, int ranks, uint64_t index);
