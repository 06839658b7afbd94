/* Bad arguments are refused with their cause, post nothing, and leave the communicator working. */
#include <string.h>

#include "tests/system/harness/trial.h"

#define CHECK_REFUSED(call, ...) CHECK_ERROR(call, RAIL_ERR_ARGUMENT, __VA_ARGS__)

static float in[64], out[64];

static void refuse_collectives(rail_comm *comm)
{
	uint64_t counts[] = { 1, 1 };

	CHECK_REFUSED(rail_allreduce(NULL, in, out, 1, RAIL_F32, RAIL_SUM, NULL, NULL), NULL);
	CHECK_REFUSED(rail_allreduce(comm, NULL, out, 1, RAIL_F32, RAIL_SUM, NULL, NULL), "NULL");
	CHECK_REFUSED(rail_allreduce(comm, in, NULL, 1, RAIL_F32, RAIL_SUM, NULL, NULL), "NULL");
	CHECK_REFUSED(rail_allreduce(comm, in, out, 1, TYPES, RAIL_SUM, NULL, NULL), "type");
	CHECK_REFUSED(rail_allreduce(comm, in, out, 1, 256 + RAIL_F32, RAIL_SUM, NULL, NULL),
		      "type");
	CHECK_REFUSED(rail_allreduce(comm, in, out, 1, RAIL_F32, OPS, NULL, NULL), "reduction");
	CHECK_REFUSED(rail_allreduce(comm, in, out, 1, RAIL_F32, 256, NULL, NULL), "reduction");
	CHECK_REFUSED(rail_allreduce(comm, in, out, 1, RAIL_F32, RAIL_XOR, NULL, NULL), "xor",
		      "float");
	CHECK_REFUSED(rail_allreduce(comm, in, out, 1, RAIL_F32, RAIL_PREMUL_SUM, NULL, NULL),
		      "scalar");
	CHECK_REFUSED(rail_broadcast(comm, in, out, 1, RAIL_F32, 2, NULL, NULL), "root", "2");
	CHECK_REFUSED(rail_gather(comm, in, out, 1, RAIL_F32, -1, NULL, NULL), "root", "-1");
	CHECK_REFUSED(rail_reduce(comm, in, out, 1, RAIL_F32, RAIL_SUM, 65536, NULL, NULL), "root");
	CHECK_REFUSED(rail_allgatherv(comm, in, out, NULL, NULL, RAIL_F32, NULL, NULL), "counts");
	CHECK_REFUSED(rail_alltoallv(comm, in, counts, NULL, out, NULL, NULL, RAIL_F32, NULL, NULL),
		      NULL);
}

/* Each of these would be a few bytes if the arithmetic wrapped. */
static void refuse_overflows(rail_comm *comm)
{
	uint64_t ones[] = { 1, 1 }, near[] = { 0, 1 }, far[] = { 0, BIT(62) };
	uint64_t halves[] = { BIT(63), BIT(63) + 1 }, last[] = { 0, UINT64_MAX };

	CHECK_REFUSED(rail_allreduce(comm, in, in, BIT(62) + 1, RAIL_F32, RAIL_SUM, NULL, NULL),
		      "TiB");
	CHECK_REFUSED(rail_allgather(comm, in, out, BIT(63) + 1, RAIL_U8, NULL, NULL), "TiB");
	CHECK_REFUSED(rail_alltoall(comm, in, out, BIT(39) + 1, RAIL_U8, NULL, NULL), "TiB");
	CHECK_REFUSED(rail_send(comm, in, BIT(61) + 1, RAIL_F64, 0, 0, NULL, NULL), "TiB");
	CHECK_REFUSED(rail_recv(comm, in, UINT64_MAX, RAIL_U8, 0, 0, NULL, NULL), "TiB");
	CHECK_REFUSED(rail_allgatherv(comm, in, out, halves, NULL, RAIL_U8, NULL, NULL), "TiB");
	CHECK_REFUSED(rail_allgatherv(comm, in, out, ones, far, RAIL_F32, NULL, NULL), "TiB");
	CHECK_REFUSED(rail_alltoallv(comm, in, ones, last, out, ones, near, RAIL_U8, NULL, NULL),
		      "TiB");
}

static void refuse_messages(rail_comm *comm)
{
	CHECK_REFUSED(rail_send(comm, in, 1, RAIL_F32, 2, 0, NULL, NULL), "2");
	CHECK_REFUSED(rail_send(comm, in, 1, RAIL_F32, RAIL_ANY_SOURCE, 0, NULL, NULL), NULL);
	CHECK_REFUSED(rail_recv(comm, in, 1, RAIL_F32, -2, 0, NULL, NULL), "-2");
	CHECK_REFUSED(rail_send(comm, NULL, 1, RAIL_F32, 0, 0, NULL, NULL), "NULL");
	CHECK_REFUSED(rail_group_end(NULL), "rail_group_begin");
	CHECK_REFUSED(rail_wait(NULL), NULL);
	CHECK_REFUSED(rail_test(NULL), NULL);
}

static void refuse_options(rail_comm *comm)
{
	rail_options unsized = { 0 }, unknown = { .size = sizeof(unknown), .flags = 1U << 20 };

	CHECK_REFUSED(rail_barrier(comm, &unsized, NULL), "size");
	CHECK_REFUSED(rail_barrier(comm, &unknown, NULL), NULL);
}

static void refuse_bad_frees(const struct rank *self)
{
	void *memory = NULL;

	CHECK_OK(rail_mem_alloc(self->client, 64 * KIB, RAIL_MEM_HOST, &memory));
	CHECK_REFUSED(rail_mem_free(self->client, (char *)memory + 8), NULL);
	CHECK_OK(rail_mem_free(self->client, memory));
	CHECK_REFUSED(rail_mem_free(self->client, memory), NULL);
	CHECK_REFUSED(rail_mem_free(self->client, in), "rail_mem_alloc");
	CHECK_REFUSED(rail_mem_alloc(self->client, 8, 77, &memory), "kind");
	CHECK_OK(rail_mem_free(self->client, NULL));
}

/* Only rank 0 errs, so anything that it posted by mistake would put the two out of step. */
static void operations(struct rank *self)
{
	if (self->rank == 0) {
		refuse_collectives(self->comm);
		refuse_overflows(self->comm);
		refuse_messages(self->comm);
		refuse_options(self->comm);
		refuse_bad_frees(self);
	}
	check_comm_works(self, self->comm);
}

/* Taken for private memory, it would be read and written past its end. */
static void buffer_overruns_its_allocation(struct rank *self)
{
	void *memory = NULL;

	CHECK_OK(rail_mem_alloc(self->client, 64 * KIB, RAIL_MEM_HOST, &memory));
	CHECK_REFUSED(rail_allreduce(self->comm, memory, memory, 64 * KIB + 1, RAIL_U8, RAIL_SUM,
				     NULL, NULL),
		      "allocation");
	check_comm_works(self, self->comm);
}

static void joins(struct rank *self)
{
	rail_comm *comm = NULL;
	rail_id junk;

	rank_share_id(self, 0);
	CHECK_REFUSED(rank_join_as(self, 2, 2, 0, &comm), "rank", "2");
	CHECK_REFUSED(rank_join_as(self, -1, 2, 0, &comm), "rank", "-1");
	CHECK_REFUSED(rank_join_as(self, 0, 0, 0, &comm), NULL);
	CHECK(rank_join_as(self, 0, RAIL_MAX_RANKS + 1, 0, &comm) < 0);
	CHECK_WORDS(rail_last_error(), "16384");
	CHECK_REFUSED(rail_comm_join(self->client, NULL, 0, 1, NULL, &comm), NULL);
	memset(&junk, 0, sizeof(junk));
	CHECK_REFUSED(rail_comm_join(self->client, &junk, 0, 1, NULL, &comm), "id");
	CHECK(!comm);

	CHECK_OK(rank_join_as(self, 0, 1, 0, &self->comm));
	CHECK_REFUSED(rail_comm_split(self->comm, -5, 0, NULL, &comm), "color");
	check_comm_works(self, self->comm);
}

static void attaching(struct rank *self)
{
	rail_attach_options options = { .size = sizeof(options), .weight = 10001 };
	rail_client *client = NULL;

	CHECK_REFUSED(rail_attach(&options, &client), "weight", "10000");
	options = (rail_attach_options){ .size = sizeof(options), .dir = cluster_path("nowhere") };
	CHECK(rail_attach(&options, &client) < 0);
	CHECK_WORDS(rail_last_error(), cluster_path("nowhere"));
	rank_setenv("RAIL_WEIGHT", "heavy");
	CHECK_REFUSED(rail_attach(NULL, &client), "RAIL_WEIGHT", "heavy");
	CHECK(!client);
	rank_setenv("RAIL_WEIGHT", "9");

	/* A name is only text, wherever it is shown. */
	options = (rail_attach_options){ .size = sizeof(options),
					 .job = "a\"}\x1b[2J\xff%s",
					 .weight = 7 };
	CHECK_OK(rail_detach(self->client));
	node_await_empty(0);
	CHECK_OK(rail_attach(&options, &self->client));
	CHECK_WORDS(status_text(0, "clients.0.job"), "a\"}?[2J?%s");
	CHECK_EQUAL(status_number(0, "clients.0.weight"), 7);
}

static void type_sizes(UNUSED struct rank *self)
{
	for (rail_type type = 0; type < TYPES; type++)
		CHECK_EQUAL(rail_type_size(type), type_bytes(type));
	CHECK_EQUAL(rail_type_size(TYPES), 0);
}

static const struct scenario scenarios[] = {
	PAIR_HERE_AND_ACROSS(operations),
	SCENARIO(buffer_overruns_its_allocation, "0"),
	SCENARIO(joins, "0", .unjoined = true),
	SCENARIO(attaching, "0", .unjoined = true),
	SCENARIO(type_sizes, "0", .unjoined = true),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
