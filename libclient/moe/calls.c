/* Route, dispatch and combine: their arguments, their kernels, and their errors in words. */
#include <inttypes.h>

#include "libclient/moe/on_gpu.h"
#include "libclient/rma/domain.h"

#define KERNELS(...) ((const enum moe_kernel[]){ __VA_ARGS__, MOE_KERNEL_COUNT })

/* Those that begin a step wait for no peer. */
struct step_kernels {
	const enum moe_kernel *begin, *finish;
};

static const struct step_kernels route_step = {
	KERNELS(KERNEL_moe_tally, KERNEL_moe_count, KERNEL_moe_tabulate, KERNEL_moe_send),
	KERNELS(KERNEL_moe_forward, KERNEL_moe_await_sources, KERNEL_moe_total, KERNEL_moe_judge,
		KERNEL_moe_plan),
};

static const struct step_kernels dispatch_step = {
	KERNELS(KERNEL_moe_pack, KERNEL_moe_send),
	KERNELS(KERNEL_moe_forward, KERNEL_moe_await_sources, KERNEL_moe_unpack),
};

static const struct step_kernels combine_step = {
	KERNELS(KERNEL_moe_weigh, KERNEL_moe_hand_in),
	KERNELS(KERNEL_moe_await_members, KERNEL_moe_reduce, KERNEL_moe_send_home,
		KERNEL_moe_await_gateways, KERNEL_moe_gather),
};

static void launch(const struct rail_moe *moe, const enum moe_kernel *kernels,
		   struct moe_arguments *arguments, uint32_t round)
{
	arguments->round = round;
	for (; *kernels != MOE_KERNEL_COUNT; kernels++)
		moe->launcher.launch(moe->launcher.context, *kernels, arguments);
}

/* What is launched depends on the options alone, and never on what a kernel found. */
static void launch_call(const struct rail_moe_routing *routing, const struct step_kernels *step,
			struct moe_call call)
{
	const struct rail_moe *moe = routing->moe;
	struct moe_arguments arguments = moe->common;
	uint32_t ahead = arguments.layout.ahead, rounds = 1;

	arguments.routing = routing->arrays;
	arguments.call = call;
	if (call.cargo != MOE_TABLES)
		rounds = div_round_up(arguments.shape.max_tokens, arguments.shape.chunk_tokens);
	for (uint32_t round = 0; round < rounds + ahead; round++) {
		if (round < rounds)
			launch(moe, step->begin, &arguments, round);
		if (round >= ahead)
			launch(moe, step->finish, &arguments, round - ahead);
	}
	launch(moe, KERNELS(KERNEL_moe_advance), &arguments, 0);
}

void moe_raise_trouble(const struct rail_moe *moe, uint64_t trouble)
{
	struct site *site = &moe->comm->member.site;
	uint32_t rank = (uint32_t)(trouble >> 32);

	if ((uint32_t)trouble == MOE_OTHER_CALL)
		site_fail_as(site, RAIL_ERR_MISMATCH,
			     "rank %u is in a different call than rank %u; all ranks must route, "
			     "dispatch and combine in the same order, with the same routing, "
			     "format and flags",
			     rank, moe->common.shape.rank);
	else if ((uint32_t)trouble == MOE_BAD_TABLE)
		site_fail_as(site, RAIL_ERR_MISMATCH,
			     "the choices of rank %u do not match its counts; its experts must "
			     "not change during rail_moe_route()",
			     rank);
}

/* Kernels stay stopped, so the communicator ends too, and every rank hears why. */
static int fail(const struct rail_moe *moe, uint64_t trouble)
{
	int r = rail_rma_check(moe->rma);

	if (r < 0)
		return r;
	moe_raise_trouble(moe, trouble);
	if ((uint32_t)trouble == MOE_COMM_FAILED)
		rail_comm_abort(moe->comm);
	return rma_failure(moe->rma);
}

static int describe_refusal(const struct moe_verdict *verdict, const struct moe_shape *shape)
{
	if (verdict->refusal == MOE_TOO_MANY_TOKENS)
		return error_set(RAIL_ERR_LIMIT,
				 "rank %u has %" PRId64
				 " tokens, but max_tokens is %u; raise it, or split the batch",
				 verdict->rank, verdict->value, verdict->bound);
	if (verdict->refusal == MOE_NO_SUCH_EXPERT)
		return error_set(RAIL_ERR_ARGUMENT,
				 "token %u of rank %u chooses expert %" PRId64
				 "; experts are 0 to %u, or -1 for none",
				 verdict->bound, verdict->rank, verdict->value, shape->experts - 1);
	return error_set(RAIL_ERR_LIMIT,
			 "rank %u would get %" PRId64
			 " rows, but its capacity is %u; raise it, or drop some choices",
			 verdict->rank, verdict->value, verdict->bound);
}

static int take_report(const struct rail_moe *moe)
{
	struct moe_report *report = moe_gpu_report(moe->gpu);
	uint64_t trouble = __atomic_load_n(&report->trouble, __ATOMIC_ACQUIRE);
	int r;

	if (trouble)
		return fail(moe, trouble);
	if (!__atomic_load_n(&report->has_verdict, __ATOMIC_ACQUIRE))
		return 0;
	r = describe_refusal(&report->verdict, &moe->common.shape);
	__atomic_store_n(&report->has_verdict, 0, __ATOMIC_RELEASE);
	return r;
}

int rail_moe_check(rail_moe *moe)
{
	int r = moe_check(moe);

	if (r >= 0)
		r = rail_rma_check(moe->rma);
	return r < 0 || !moe->gpu ? r : take_report(moe);
}

static int run_here(struct rail_moe_routing *routing, const struct step_kernels *step,
		    struct moe_call call)
{
	const struct moe_verdict *verdict = &routing->arrays.head->verdict;
	const struct rail_moe *moe = routing->moe;

	launch_call(routing, step, call);
	routing->is_made = !moe->common.state->trouble && !verdict->refusal;
	if (moe->common.state->trouble)
		return fail(moe, moe->common.state->trouble);
	return verdict->refusal ? describe_refusal(verdict, &moe->common.shape) : 0;
}

/* Ranks hear of a refusal at different times, so it must not change what they launch. */
static int run(struct rail_moe_routing *routing, const struct step_kernels *step, void *stream,
	       struct moe_call call)
{
	struct rail_moe *moe = routing->moe;
	int r = moe->gpu ? moe_gpu_begin_call(moe, stream) : 0, earlier;

	if (r < 0)
		return r;
	if (call.cargo == MOE_TABLES)
		routing->tokens = call.tokens;
	if (!moe->gpu)
		return run_here(routing, step, call);
	earlier = take_report(moe);
	launch_call(routing, step, call);
	routing->is_made = true;
	r = moe_gpu_end_call(moe);
	return r < 0 ? r : earlier;
}

static int begin(const struct rail_moe_routing *routing, void *args, size_t size, const void *given,
		 const char *type)
{
	int r = routing ? moe_check(routing->moe) : error_null("routing");

	if (r < 0 || !routing)
		return r;
	r = rail_rma_check(routing->moe->rma);
	if (r < 0)
		return r;
	return given ? options_read(args, size, given, type) : error_null("args");
}

/* A stray access would cost the process its GPU, or its life. */
static int check_reach(const struct rail_moe *moe, const char *name, const void *array)
{
	int own = moe->gpu ? moe->gpu->device->gpu->info.ordinal : -1;
	struct gpu_pointer_info info;
	int r = gpu_classify(array, &info, error_slot());

	if (r < 0 || (info.kind == GPU_POINTER_DEVICE ? info.ordinal == own
						      : info.kind != GPU_POINTER_HOST || own < 0))
		return r;
	if (own < 0)
		return error_set(RAIL_ERR_ARGUMENT,
				 "%s is on GPU %d; create the dispatcher with RAIL_ON_GPU", name,
				 info.ordinal);
	return error_set(RAIL_ERR_ARGUMENT,
			 "%s is in memory that the dispatcher's GPU %d cannot reach; move it there",
			 name, own);
}

static int check_array(const struct rail_moe *moe, const char *name, const void *array,
		       uint32_t count, unsigned alignment)
{
	if (!count)
		return 0;
	if (!array)
		return error_null(name);
	if ((uintptr_t)array % alignment)
		return error_set(RAIL_ERR_ARGUMENT, "%s must start at a multiple of %u bytes", name,
				 alignment);
	return check_reach(moe, name, array);
}

/* One of 32-bit numbers, which may be left out. */
static int check_optional(const struct rail_moe *moe, const char *name, const void *array,
			  uint32_t count)
{
	return check_array(moe, name, array, array ? count : 0, sizeof(uint32_t));
}

/* Only a GPU knows its own. */
static uint32_t rows_of(const struct rail_moe_routing *routing)
{
	return routing->moe->gpu ? UINT32_MAX : routing->arrays.head->rows;
}

static int check_tokens_and_rows(const struct rail_moe_routing *routing, const void *tokens,
				 const void *rows)
{
	int r;

	if (!routing->is_made)
		return error_set(RAIL_ERR_ARGUMENT,
				 "the routing is empty; rail_moe_route() must succeed on it first");
	r = check_array(routing->moe, "tokens", tokens, routing->tokens, 16);
	return r < 0 ? r : check_array(routing->moe, "rows", rows, rows_of(routing), 16);
}

static int check_route(const struct rail_moe *moe, const rail_moe_route_args *args)
{
	int r = check_array(moe, "experts", args->experts, args->tokens, sizeof(*args->experts));

	if (r >= 0)
		r = check_optional(moe, "weights", args->weights, args->tokens);
	if (r >= 0)
		r = check_optional(moe, "counts", args->counts, 1);
	return r < 0 ? r : check_optional(moe, "offsets", args->offsets, 1);
}

int rail_moe_route(rail_moe_routing *routing, const rail_moe_route_args *given)
{
	rail_moe_route_args args = { 0 };
	int r = begin(routing, &args, sizeof(args), given, "rail_moe_route_args");

	if (r >= 0)
		r = check_route(routing->moe, &args);
	if (r < 0)
		return r;
	return run(routing, &route_step, args.stream,
		   (struct moe_call){
			   .cargo = MOE_TABLES,
			   .tokens = args.tokens,
			   .capacity = args.capacity ? args.capacity
						     : (uint32_t)rail_moe_max_rows(routing->moe),
			   .experts = args.experts,
			   .weights = args.weights,
			   .counts = args.counts,
			   .offsets = args.offsets,
		   });
}

static int check_format(const struct rail_moe_routing *routing, const rail_moe_dispatch_args *args)
{
	uint32_t hidden = routing->moe->common.shape.hidden;
	int r = 0;

	if (args->format == RAIL_MOE_BF16)
		return 0;
	if (args->format > RAIL_MOE_BF16_TO_FP8)
		return error_set(RAIL_ERR_ARGUMENT, "format %u is not a rail_moe_format",
				 args->format);
	if (hidden % RAIL_MOE_SCALE_GROUP)
		return error_set(RAIL_ERR_ARGUMENT,
				 "hidden is %u, and for fp8 must be a multiple of %u", hidden,
				 RAIL_MOE_SCALE_GROUP);
	if (args->format == RAIL_MOE_FP8)
		r = check_array(routing->moe, "token_scales", args->token_scales, routing->tokens,
				sizeof(float));
	return r < 0 ? r
		     : check_array(routing->moe, "row_scales", args->row_scales, rows_of(routing),
				   sizeof(float));
}

int rail_moe_dispatch(rail_moe_routing *routing, const rail_moe_dispatch_args *given)
{
	rail_moe_dispatch_args args = { 0 };
	int r = begin(routing, &args, sizeof(args), given, "rail_moe_dispatch_args");

	if (r >= 0)
		r = check_tokens_and_rows(routing, args.tokens, args.rows);
	if (r >= 0)
		r = check_format(routing, &args);
	if (r >= 0)
		r = check_optional(routing->moe, "row_weights", args.row_weights, rows_of(routing));
	if (r >= 0)
		r = check_optional(routing->moe, "row_origins", args.row_origins, rows_of(routing));
	if (r < 0)
		return r;
	return run(routing, &dispatch_step, args.stream,
		   (struct moe_call){
			   .cargo = args.format == RAIL_MOE_BF16 ? MOE_BF16 : MOE_FP8,
			   .casts = args.format == RAIL_MOE_BF16_TO_FP8,
			   .input = args.tokens,
			   .input_floats = args.token_scales,
			   .output = args.rows,
			   .output_floats = args.row_scales,
			   .row_weights = args.row_weights,
			   .row_origins = (uint32_t *)args.row_origins,
		   });
}

int rail_moe_combine(rail_moe_routing *routing, const rail_moe_combine_args *given)
{
	rail_moe_combine_args args = { 0 };
	int r = begin(routing, &args, sizeof(args), given, "rail_moe_combine_args");

	if (r >= 0)
		r = check_tokens_and_rows(routing, args.tokens, args.rows);
	if (r >= 0)
		r = check_optional(routing->moe, "row_values", args.row_values, rows_of(routing));
	if (r >= 0)
		r = check_optional(routing->moe, "choice_values", args.choice_values,
				   routing->tokens);
	if (r < 0)
		return r;
	if (args.flags & ~RAIL_MOE_UNWEIGHTED)
		return error_set(RAIL_ERR_ARGUMENT,
				 "flags are %#x, and a combine takes only RAIL_MOE_UNWEIGHTED",
				 args.flags);
	return run(routing, &combine_step, args.stream,
		   (struct moe_call){
			   .cargo = args.flags & RAIL_MOE_UNWEIGHTED ? MOE_SUMS : MOE_WEIGHTED_SUMS,
			   .input = args.rows,
			   .input_floats = args.row_values,
			   .output = args.tokens,
			   .output_floats = args.choice_values,
		   });
}
