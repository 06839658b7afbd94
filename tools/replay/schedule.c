#include "tools/replay/schedule.h"

#include <stdlib.h>

#include "base/clock.h"

/* Steps that are ready, oldest first, linked through the schedule's `next`. */
struct queue {
	uint32_t head, tail;
};

/* As in simulators, a rank has one CPU and one GPU, and each runs one step at a time. */
struct processor {
	struct queue queue; /* its head is running */
	uint64_t ends_ns;
};

enum {
	HOLDS_ENDED = UINT8_MAX
};

struct schedule {
	const struct program *program;
	double compute_scale;
	uint64_t now_ns;
	struct tally tally;

	uint32_t *parents_left, *next; /* by step */
	struct queue ended;	       /* whose children have yet to be told */
	struct processor processors[2];

	uint32_t *by_turn;
	uint8_t *holds;		   /* by turn: one for its parents, and one for its predecessor */
	uint32_t *heap, heap_size; /* the turns that nothing holds */
	uint32_t earliest_unfinished;
	uint32_t in_flight, in_flight_by_kind[TRANSFER_KINDS];
};

static void push(struct schedule *schedule, struct queue *queue, uint32_t step)
{
	schedule->next[step] = NO_INDEX;
	*(queue->head == NO_INDEX ? &queue->head : &schedule->next[queue->tail]) = step;
	queue->tail = step;
}

static uint32_t pop(struct schedule *schedule, struct queue *queue)
{
	uint32_t step = queue->head;

	queue->head = schedule->next[step];
	return step;
}

static void lift_hold(struct schedule *schedule, uint32_t transfer)
{
	uint32_t turn = schedule->program->transfers[transfer].turn, at;

	if (--schedule->holds[turn])
		return;
	for (at = schedule->heap_size++; at && schedule->heap[(at - 1) / 2] > turn;
	     at = (at - 1) / 2)
		schedule->heap[at] = schedule->heap[(at - 1) / 2];
	schedule->heap[at] = turn;
}

static uint32_t take_earliest(struct schedule *schedule)
{
	uint32_t *heap = schedule->heap, earliest = heap[0], last = heap[--schedule->heap_size];
	uint32_t at = 0;

	for (uint32_t child = 1; child < schedule->heap_size; child = 2 * at + 1) {
		child += child + 1 < schedule->heap_size && heap[child + 1] < heap[child];
		if (last < heap[child])
			break;
		heap[at] = heap[child];
		at = child;
	}
	heap[at] = last;
	return earliest;
}

static void run_head(struct schedule *schedule, struct processor *processor)
{
	double duration_us;

	processor->ends_ns = NEVER;
	if (processor->queue.head == NO_INDEX)
		return;
	duration_us = (double)schedule->program->steps[processor->queue.head].duration_us;
	processor->ends_ns =
		schedule->now_ns + (uint64_t)(duration_us * NS_PER_US * schedule->compute_scale);
}

static void start_step(struct schedule *schedule, uint32_t index)
{
	const struct step *step = &schedule->program->steps[index];

	if (step->kind == STEP_NOTHING) {
		push(schedule, &schedule->ended, index);
	} else if (step->kind == STEP_TRANSFER) {
		lift_hold(schedule, step->transfer);
		if (schedule->program->transfers[step->transfer].is_buffered)
			push(schedule, &schedule->ended, index);
	} else {
		struct processor *processor = &schedule->processors[step->kind == STEP_ON_GPU];

		push(schedule, &processor->queue, index);
		if (processor->queue.head == index)
			run_head(schedule, processor);
	}
}

static void tell_children(struct schedule *schedule)
{
	const struct program *program = schedule->program;

	while (schedule->ended.head != NO_INDEX) {
		uint32_t step = pop(schedule, &schedule->ended);

		for (uint32_t at = program_children_begin(program, step);
		     at < program->steps[step].children_end; at++)
			if (!--schedule->parents_left[program->children[at]])
				start_step(schedule, program->children[at]);
	}
}

static void begin(struct schedule *schedule)
{
	const struct program *program = schedule->program;

	schedule->ended.head = NO_INDEX;
	for (size_t i = 0; i < ARRAY_SIZE(schedule->processors); i++)
		schedule->processors[i] = (struct processor){ { NO_INDEX, NO_INDEX }, NEVER };
	for (uint32_t i = 0; i < program->sizes.transfers; i++) {
		schedule->by_turn[program->transfers[i].turn] = i;
		schedule->holds[program->transfers[i].turn] =
			1 + program->transfers[i].has_predecessor;
	}
	for (uint32_t step = 0; step < program->sizes.steps; step++) {
		schedule->parents_left[step] = program->steps[step].parents;
		if (!program->steps[step].parents)
			start_step(schedule, step);
	}
	tell_children(schedule);
}

struct schedule *schedule_new(const struct program *program, double compute_scale)
{
	size_t steps = program->sizes.steps + 1, transfers = program->sizes.transfers + 1;
	struct schedule *schedule = calloc(1, sizeof(*schedule));

	if (!schedule)
		return NULL;
	schedule->program = program;
	schedule->compute_scale = compute_scale;
	schedule->parents_left = calloc(steps, sizeof(*schedule->parents_left));
	schedule->next = calloc(steps, sizeof(*schedule->next));
	schedule->by_turn = calloc(transfers, sizeof(*schedule->by_turn));
	schedule->holds = calloc(transfers, sizeof(*schedule->holds));
	schedule->heap = calloc(transfers, sizeof(*schedule->heap));
	if (!schedule->parents_left || !schedule->next || !schedule->by_turn || !schedule->holds ||
	    !schedule->heap) {
		schedule_free(schedule);
		return NULL;
	}
	begin(schedule);
	return schedule;
}

void schedule_free(struct schedule *schedule)
{
	if (!schedule)
		return;
	free(schedule->parents_left);
	free(schedule->next);
	free(schedule->by_turn);
	free(schedule->holds);
	free(schedule->heap);
	free(schedule);
}

uint64_t schedule_deadline(const struct schedule *schedule)
{
	return MIN(schedule->processors[0].ends_ns, schedule->processors[1].ends_ns);
}

static void pass_time(struct schedule *schedule, uint64_t until_ns)
{
	uint64_t passed_ns = until_ns - schedule->now_ns;
	bool computes = schedule_deadline(schedule) != NEVER;
	struct tally *tally = &schedule->tally;

	schedule->now_ns = tally->total_ns = until_ns;
	tally->compute_ns += computes ? passed_ns : 0;
	if (!schedule->in_flight)
		return;
	tally->communication_ns += passed_ns;
	tally->exposed_ns += computes ? 0 : passed_ns;
	for (unsigned kind = 0; kind < TRANSFER_KINDS; kind++)
		tally->kinds[kind].time_ns += schedule->in_flight_by_kind[kind] ? passed_ns : 0;
}

void schedule_advance(struct schedule *schedule, uint64_t now_ns)
{
	while (schedule_deadline(schedule) <= now_ns) {
		struct processor *processor = schedule->processors;

		processor += processor[1].ends_ns < processor[0].ends_ns;
		pass_time(schedule, processor->ends_ns);
		push(schedule, &schedule->ended, pop(schedule, &processor->queue));
		run_head(schedule, processor);
		tell_children(schedule);
	}
	pass_time(schedule, now_ns);
}

const struct transfer *schedule_take(struct schedule *schedule)
{
	const struct transfer *transfer;

	if (!schedule->heap_size || (schedule->in_flight >= SCHEDULE_WINDOW &&
				     schedule->heap[0] != schedule->earliest_unfinished))
		return NULL;
	transfer = &schedule->program->transfers[schedule->by_turn[take_earliest(schedule)]];
	schedule->in_flight++;
	schedule->in_flight_by_kind[transfer->kind]++;
	/* Messages need only be posted in order. */
	if (transfer_is_message(transfer) && transfer->successor != NO_INDEX)
		lift_hold(schedule, transfer->successor);
	return transfer;
}

void schedule_end_transfer(struct schedule *schedule, const struct transfer *transfer)
{
	schedule->in_flight--;
	schedule->in_flight_by_kind[transfer->kind]--;
	schedule->tally.kinds[transfer->kind].count++;
	schedule->tally.kinds[transfer->kind].bytes += transfer->bytes;
	schedule->holds[transfer->turn] = HOLDS_ENDED;
	while (schedule->holds[schedule->earliest_unfinished] == HOLDS_ENDED)
		schedule->earliest_unfinished++;
	if (!transfer_is_message(transfer) && transfer->successor != NO_INDEX)
		lift_hold(schedule, transfer->successor);
	if (!transfer->is_buffered)
		push(schedule, &schedule->ended, transfer->step);
	tell_children(schedule);
}

const struct tally *schedule_tally(const struct schedule *schedule)
{
	return &schedule->tally;
}
