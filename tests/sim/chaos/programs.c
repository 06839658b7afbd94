/* Draws the jobs: where their ranks are, and what they will do. */
#include "tests/sim/chaos/jobs.h"

#define FIRST_UID 60001
#define EAGER_WORDS (MESSAGE_EAGER_BYTES / sizeof(uint32_t))
#define PACKED_WORDS (SIM_PACKED_BYTES / sizeof(uint32_t))
#define USUAL_WORDS 12000 /* three rounds between sites */
#define LARGE_WORDS 60000 /* more rounds than a plan has under way */

struct jobs jobs;

static struct sim_collective draw_collective(const struct job *job)
{
	struct sim_comm *comm = job->comm;
	struct sim_collective collective;
	uint64_t longest_block = job->longest_words / comm->size >> draw_or_zero(10);
	struct block_counts blocks;

	if (job->kind == JOB_WIRED && draw(3)) {
		collective = collective_draw_packed(comm);
		collective.signature.count = PACKED_WORDS + draw(PACKED_WORDS / 4);
		return collective;
	}
	collective = collective_draw(comm);
	if (!draw(6))
		return (struct sim_collective){
			.comm = comm,
			.signature.kind = draw(2) ? OP_ALLGATHERV : OP_ALLTOALLV,
			.salt = collective.salt,
			.longest_block = longest_block,
		};
	blocks = operation_blocks(collective.signature.kind, comm->size, true);
	collective.signature.count %= job->longest_words / MAX(MAX(blocks.input, blocks.output), 1);
	if (operation_reduces(collective.signature.kind) && !draw(4))
		collective.signature.op = draw(2) ? REDUCE_PREMUL_SUM : REDUCE_MIN;
	return collective;
}

/* The library stages a short message that is on a GPU, so the engine sees none. */
static uint64_t draw_words(const struct job *job)
{
	if (job->kind == JOB_WIRED)
		return PACKED_WORDS + draw(PACKED_WORDS);
	if (job->has_gpus || !draw(3))
		return EAGER_WORDS + 1 + draw(job->longest_words);
	return 1 + draw(EAGER_WORDS >> draw(12));
}

static void draw_message(struct job *job)
{
	uint32_t from = draw(job->comm->size), to = draw(job->comm->size);
	struct sim_message *message = &job->messages.messages[job->messages.count];

	group_add(&job->messages, from, to, draw_words(job));
	message->is_from_any = !draw(6);
	if (message->is_from_any)
		message->tag = UINT32_MAX - job->messages.count;
}

static void draw_calls(struct job *job)
{
	uint32_t message_sixths = draw(5);

	job->call_count = 1 + draw(job->kind == JOB_WIRED ? 3 : MOST_CALLS);
	job->longest_words = draw(12) ? USUAL_WORDS : LARGE_WORDS;
	job->is_hasty = !draw(4);
	job->messages.comm = job->comm;
	for (struct call *call = job->calls; call < job->calls + job->call_count; call++) {
		call->is_message = draw(6) < message_sixths;
		call->message = job->messages.count;
		if (call->is_message)
			draw_message(job);
		else
			call->collective = draw_collective(job);
	}
}

static void draw_mismatch(struct job *job)
{
	const struct call *call = &job->calls[draw(job->call_count)];

	if (call->is_message || !call->collective.signature.count || job->comm->size < 2)
		return;
	job->odd.instead_of = call;
	job->odd.rank = draw(job->comm->size);
	job->odd.call = *call;
	job->odd.call.collective.signature.count += 1 + draw_or_zero(1000);
	job_excuse(job, FAULT_MISMATCH);
	/* A rank that needed nothing of the odd one may finish and go. */
	job_excuse(job, FAULT_RANK_DEAD);
}

static uint32_t draw_size(const struct job *job)
{
	if (job->kind == JOB_ONE_SIDED)
		return 2 + draw(3);
	return draw(8) ? 2 + draw(4) : 1 + draw(MOST_JOB_RANKS);
}

static void draw_ranks(struct job *job, struct sim *sim)
{
	uint32_t gpu_nodes = draw(4) ? 0 : 1 + draw(BIT(sim->node_count));
	uint32_t span = 1 + draw(sim->node_count), first = draw(sim->node_count);
	bool is_passive = !draw(4);

	job->comm = sim_comm_unjoined(sim, draw_size(job));
	span = draw(3) ? sim->node_count : span;
	for (uint32_t i = 0; i < job->comm->size; i++) {
		struct sim_rank *rank = &job->comm->ranks[i];

		rank->node = (first + draw(span)) % sim->node_count;
		rank->is_passive = is_passive;
		rank->on_device = gpu_nodes & BIT(rank->node);
		rank->gpu = (uint8_t)draw(SIM_GPUS);
	}
}

static void draw_job(struct job *job, struct sim *sim, enum job_kind kind)
{
	uint64_t start_ns = sim->now_ns + draw_or_zero(3 * NS_PER_MS);
	uint32_t uid = FIRST_UID + draw(2), users = draw(5) ? 1 : 2;

	*job = (struct job){ .kind = kind, .is_by_id = users > 1 || draw(2) };
	if (kind == JOB_WIRED)
		job->comm = sim_draw_wired_comm_on(sim, 1);
	else
		draw_ranks(job, sim);
	for_each_process(process, job) {
		uint32_t index = (uint32_t)(process - job->processes);

		*process = (struct process){
			.job = job,
			.rank = &job->comm->ranks[index],
			.index = index,
			.uid = uid + draw(users),
			.state = kind == JOB_WIRED ? PROCESS_RUNS : PROCESS_UNBORN,
		};
		process->due_ns = start_ns + draw(300 * NS_PER_US);
		job->nodes |= 1U << process->rank->node;
		job->has_gpus |= process->rank->on_device;
	}
	job->gatherer = job->comm->ranks[0].node;
	if (kind != JOB_ONE_SIDED)
		draw_calls(job);
}

/* There is one game, and a wiring takes the first nodes, so a seed has one job of each at most. */
void jobs_draw(struct sim *sim, bool may_err)
{
	jobs.count = 2 + draw_or_zero(MOST_JOBS - 1);
	jobs.moves = 0;
	for_each_job(job) {
		enum job_kind kind = JOB_CALLS;

		if (job == jobs.all && sim->node_count >= 4 && draw(3))
			kind = JOB_WIRED;
		else if (job == jobs.all + 1 && draw(2))
			kind = JOB_ONE_SIDED;
		draw_job(job, sim, kind);
		if (may_err && kind != JOB_ONE_SIDED && !draw(3))
			draw_mismatch(job);
	}
}
