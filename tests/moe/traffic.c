/* A large model's layer across two daemons: the results, and the bytes that leave each node. */
#include "tests/moe/batch.h"

#define HIDDEN 7168

static int64_t bytes_sent(const struct rank *self)
{
	return status_number(self->node, COMM_FIELD("bytes_sent"));
}

/* Stamps and headers add less than a twentieth. A copy for each rank would add four fifths, since
 * most tokens choose both ranks of the other node. */
static void check_one_copy(const struct rank *self, int64_t *before, uint64_t tokens,
			   uint64_t payload)
{
	int64_t sent;

	rank_sync(self);
	AWAIT((sent = bytes_sent(self) - *before) >= (int64_t)(tokens * payload));
	CHECK_THAT(sent <= (int64_t)(tokens * payload * 21 / 20),
		   "%lld bytes left the node for %llu tokens of %llu", (long long)sent,
		   (unsigned long long)tokens, (unsigned long long)payload);
	*before += sent;
	rank_sync(self);
}

static void one_copy_for_each_node(struct rank *self)
{
	uint32_t tokens = (uint32_t)self->argument;
	struct layer layer = layer_open(
		self, (rail_moe_options){
			      .experts = 256, .top_k = 8, .hidden = HIDDEN, .max_tokens = tokens });
	struct batch batch = batch_even(&layer, 1, tokens);
	uint64_t leaving, returning;
	int64_t before;

	batch_prepare(&batch);
	leaving = batch_crossings(&batch, self->node, !self->node);
	returning = batch_crossings(&batch, !self->node, self->node);
	CHECK(leaving > tokens && returning > tokens);
	CHECK_OK(batch_route(&batch, 0));
	rank_sync(self);
	before = bytes_sent(self);
	rank_sync(self);

	CHECK_OK(batch_dispatch(&batch, RAIL_MOE_BF16, 0));
	check_one_copy(self, &before, leaving, HIDDEN * sizeof(uint16_t));
	CHECK_OK(batch_combine(&batch, 0, 0));
	check_one_copy(self, &before, returning, HIDDEN * sizeof(uint16_t));
	CHECK_OK(batch_dispatch(&batch, RAIL_MOE_FP8, 1));
	check_one_copy(self, &before, leaving,
		       HIDDEN + HIDDEN / RAIL_MOE_SCALE_GROUP * sizeof(float));
	batch_free(&batch);
	layer_close(&layer);
}

static const struct scenario scenarios[] = {
	SCENARIO(one_copy_for_each_node, "0011", WITH(128)),
	SCENARIO(one_copy_for_each_node, "0011", WITH(4096), .limit_s = 300),
};

int main(int argc, char **argv)
{
	return scenarios_run(argc, argv, scenarios, ARRAY_SIZE(scenarios));
}
