/*
 * A rank's collectives and messages. It checks each result at once, and then overwrites the
 * buffers: a source that is read late spoils another's result, and a late write spoils the
 * overwriting.
 */
#include <inttypes.h>

#include "tests/sim/chaos/jobs.h"
#include "tests/sim/chaos/tally.h"
#include "tests/sim/game.h"

#define LONGEST_THOUGHT_NS (200 * NS_PER_US) /* between two calls */

static void note_posted(struct process *process, const struct call *call,
			struct sim_operation *operation)
{
	const struct signature *signature = &operation->operation.descriptor.signature;

	tell("rank %u of %s, on n%u, posts %s of %" PRIu64, process->index,
	     process->job->comm->name, process->rank->node, operation_name(signature->kind),
	     signature->count);
	process->pending[process->pending_count++] = (struct request){ operation, call };
}

static void post(struct process *process, struct call *call)
{
	struct job *job = process->job;
	const struct sim_message *message = &job->messages.messages[call->message];

	if (call == job->odd.instead_of && process->index == job->odd.rank)
		call = &job->odd.call;
	if (!call->is_message) {
		collective_post(&call->collective, process->index);
		note_posted(process, call, call->collective.posted[process->index]);
		return;
	}
	if (message->from == process->index) {
		group_post_end(&job->messages, call->message, OP_SEND);
		note_posted(process, call, message->send);
	}
	if (message->to == process->index) {
		group_post_end(&job->messages, call->message, OP_RECV);
		note_posted(process, call, message->receive);
	}
}

static void check_result(const struct process *process, const struct request *request)
{
	const struct call *call = request->call;

	if (call->is_message && !request->operation->output)
		return;
	if (call->is_message)
		group_check_received(&process->job->messages, call->message);
	else
		collective_check(&call->collective, process->index);
	tally_add(call->is_message ? TALLY_MESSAGES : TALLY_COLLECTIVES, 1);
	tally_add(TALLY_ON_DEVICE, process->rank->on_device);
	tally_add(TALLY_WIRED, process->job->kind == JOB_WIRED);
}

static void reuse(struct sim_buffer *buffer)
{
	if (!buffer)
		return;
	memset(buffer->words, OVERWRITTEN, buffer->bytes);
	buffer->is_overwritten = true;
	if (!daemons.sim->nodes[buffer->owner->node].dead && sim_below(daemons.sim, 2))
		client_free_buffer(buffer);
}

static void reap(struct process *process, const struct request *request)
{
	struct sim_operation *posted = request->operation;

	jobs.moves++;
	if (posted->operation.result) {
		process_fail(process, &process->rank->member.failure);
	} else {
		check_result(process, request);
		reuse(posted->output);
	}
	/* The cluster watches the output of one that failed. */
	if (posted->input != posted->output)
		reuse(posted->input);
}

void calls_step(struct process *process)
{
	struct job *job = process->job;
	struct sim *sim = daemons.sim;

	for (uint32_t i = process->pending_count; i--;) {
		if (process->pending[i].operation->ended) {
			reap(process, &process->pending[i]);
			process->pending[i] = process->pending[--process->pending_count];
		}
	}
	process->waits &= process->pending_count > 0;
	if (process->waits || process->due_ns > sim->now_ns)
		return;
	if (process->next_call < job->call_count && !process->has_failed &&
	    !process->rank->member.daemon_lost) {
		post(process, &job->calls[process->next_call++]);
		process->waits = !job->is_hasty && !sim_below(sim, 3) &&
				 !member_is_idle(&process->rank->member);
		if (!job->is_hasty && sim_below(sim, 2))
			process->due_ns = sim->now_ns + sim_below(sim, LONGEST_THOUGHT_NS);
	} else if (process->pending_count) {
		process->waits = true;
	} else {
		process_exit(process, true);
	}
}

void calls_check_untouched(struct sim *sim)
{
	list_for_each(buffer, &sim->buffers, struct sim_buffer, node)
		sim_check(sim,
			  !buffer->is_overwritten || is_overwritten(buffer->words, buffer->bytes),
			  "a buffer of rank %u of %s was written after its request had ended",
			  buffer->owner->member.rank, buffer->owner->comm->name);
}
