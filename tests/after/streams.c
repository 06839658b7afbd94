/* Dependencies and programs beside streams and GPU memory, on the stand-in driver. */
#include "tests/after/cases.h"
#include "tests/gpu/support.h"

void host_work_waits_on_a_stream(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_comm *other = duplicate(self, "other");
	uint32_t *on_gpu = rig_words(&rig, ZERO_COPY, MANY, 1, 0);
	rail_request *first, *second;
	rail_options options = { .size = sizeof(options), .after = &first, .after_count = 1 };
	struct app_hold *hold;

	rig_warm_up(&rig, self->comm);
	hold = app_hold(rig.stream);
	CHECK_OK(queue_sum(self->comm, rig.stream, on_gpu, MANY, 7, &first));
	CHECK_OK(rail_barrier(other, &options, &second));
	rank_sync(self);
	CHECK_EQUAL(rail_wait_for(second, 10 * NS_PER_MS), 0);
	app_release(hold);
	CHECK_OK(rail_wait(second));
	check_sum(self->size, on_gpu, MANY, 7);
	CHECK_OK(rail_wait(first));
	rig_close(&rig);
}

static rail_options on_stream_after(CUstream stream, rail_request *const *request)
{
	rail_options options = on_stream(stream);

	options.after = request;
	options.after_count = 1;
	return options;
}

/* A host request that ends when open_latch() sends to it. */
static rail_request *latch(rail_comm *alone)
{
	rail_request *request;

	CHECK_OK(rail_recv(alone, NULL, 0, RAIL_U32, 0, 0, NULL, &request));
	return request;
}

static void open_latch(rail_comm *alone)
{
	CHECK_OK(rail_send(alone, NULL, 0, RAIL_U32, 0, 0, NULL, NULL));
}

/* The input is written only after the call, so a stream that reads it early gets a wrong sum. */
static void sum_late_input(struct rig *rig, rail_comm *alone, enum place place, size_t count)
{
	struct rank *self = rig->self;
	uint32_t *words = rig_words(rig, place, count, 0, 0), later = 1;
	rail_request *first = latch(alone), *sum, *behind;
	rail_options options = on_stream_after(rig->stream, &first);
	CUstream writer = app_stream();

	CHECK_OK(rail_allreduce(self->comm, words, words, count, RAIL_U32, RAIL_SUM, &options,
				&sum));
	CHECK_OK(rail_allreduce(self->comm, &later, &later, 1, RAIL_U32, RAIL_SUM, NULL, &behind));
	CHECK_EQUAL(rail_wait_for(behind, 5 * NS_PER_MS), 0);
	app_fill(writer, words, count, 7 + (uint32_t)self->rank, 1);
	app_stream_finish(writer);
	app_stream_destroy(writer);
	CHECK(!app_stream_is_idle(rig->stream));
	open_latch(alone);
	CHECK_OK(rail_wait(first));
	CHECK_OK(rail_wait(sum));
	CHECK_OK(rail_wait(behind));
	check_sum(self->size, words, count, 7);
	CHECK_EQUAL(later, self->size);
}

/* A group sends on what a sum on another stream and communicator has yet to produce. */
static void exchange_late_sum(struct rig *rig, rail_comm *other)
{
	struct rank *self = rig->self;
	uint32_t *words = rig_words(rig, ZERO_COPY, MANY, 0, 0);
	uint32_t *received = rig_words(rig, FOREIGN, MANY, 0, 0);
	CUstream producer = app_stream();
	struct app_hold *hold = app_hold(producer);
	rail_request *sum, *group;
	rail_options options = on_stream_after(rig->stream, &sum);

	CHECK_OK(queue_sum(other, producer, words, MANY, 9, &sum));
	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_recv(self->comm, received, MANY, RAIL_U32, !self->rank, 0, &rig->options,
			   NULL));
	CHECK_OK(rail_send(self->comm, words, MANY, RAIL_U32, !self->rank, 0, &options, NULL));
	CHECK_OK(rail_group_end(&group));
	CHECK_EQUAL(rail_wait_for(group, 5 * NS_PER_MS), 0);
	app_release(hold);
	CHECK_OK(rail_wait(group));
	check_sum(self->size, received, MANY, 9);

	/* With no stream and no request the call blocks. What has ended holds nothing back. */
	options.flags = 0;
	options.stream = NULL;
	CHECK_OK(rail_allreduce(other, words, words, 1, RAIL_U32, RAIL_SUM, &options, NULL));
	check_words_on_gpu(words, 1, 2 * (9 + 10), 0);
	CHECK_OK(rail_wait(sum));
	app_stream_finish(producer);
	app_stream_destroy(producer);
}

void streams_wait_on_requests(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_comm *alone = solo(self, "alone"), *other = duplicate(self, "other");

	rig_warm_up(&rig, self->comm);
	for (enum place place = ZERO_COPY; place <= FOREIGN; place++) {
		sum_late_input(&rig, alone, place, FEW);
		sum_late_input(&rig, alone, place, MANY);
	}
	exchange_late_sum(&rig, other);
	rig_close(&rig);
}

void waiting_streams_are_released(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_comm *alone = solo(self, "alone"), *aborted = solo(self, "aborted");
	rail_comm *doomed = solo(self, "doomed"), *late = solo(self, "late");
	uint32_t *words = rig_words(&rig, FOREIGN, MANY, 0, 0);
	rail_request *first = latch(alone);
	rail_options options = on_stream_after(rig.stream, &first);

	app_capture_begin(rig.stream);
	CHECK_ERROR(rail_allreduce(doomed, words, words, FEW, RAIL_U32, RAIL_SUM, &options, NULL),
		    RAIL_ERR_ARGUMENT, "a replay cannot wait on a request");
	app_graph_destroy(app_capture_end(rig.stream));

	CHECK_OK(rail_allreduce(aborted, words, words, FEW, RAIL_U32, RAIL_SUM, &options, NULL));
	CHECK_OK(rail_comm_abort(aborted));
	app_stream_finish(rig.stream);

	/* The group's other communicator goes on. */
	CHECK_OK(rail_group_begin());
	CHECK_OK(rail_allreduce(doomed, words, words, MANY, RAIL_U32, RAIL_SUM, &options, NULL));
	CHECK_OK(rail_barrier(self->comm, &rig.options, NULL));
	CHECK_OK(rail_group_end(NULL));
	CHECK_OK(rail_comm_abort(alone));
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_comm_check(doomed), RAIL_ERR_ABORTED,
		    "which failed: communicator alone: rank 0 aborted it");
	CHECK_EQUAL(rail_comm_drain(self->comm, RAIL_NO_TIMEOUT), 1);

	CHECK_OK(rail_barrier(late, &options, NULL));
	app_stream_finish(rig.stream);
	CHECK_ERROR(rail_comm_check(late), RAIL_ERR_ABORTED, "rank 0 aborted it");
	CHECK_EQUAL(rail_wait(first), RAIL_ERR_ABORTED);

	first = latch(self->comm);
	CHECK_OK(rail_barrier(self->comm, &options, NULL));
	CHECK_OK(rail_detach(self->client));
	self->client = NULL;
	self->comm = NULL;
	CHECK_EQUAL(rail_wait(first), RAIL_ERR_ABORTED);
	rig_close(&rig);
}

/* A sum, and then a small message from rank 0 into the other half of rank 1's buffer. */
void launch_works_on_gpu_memory(struct rank *self)
{
	struct rig rig = rig_open(self);
	rail_comm *comm = duplicate(self, "graph");
	uint32_t *words = rig_words(&rig, ZERO_COPY, MANY + SMALL, 1, 0), first = 0;
	struct runner_node nodes[] = {
		node_of(0, OP_ALLREDUCE, MANY, words, words),
		self->rank ? node_of(0, OP_RECV, SMALL, NULL, words + MANY)
			   : node_of(0, OP_SEND, SMALL, words, NULL),
	};
	struct runner *runner;

	nodes[1].descriptor.peer = 1 - self->rank;
	nodes[1].after = &first;
	nodes[1].after_count = 1;
	CHECK_OK(runner_new(self->client, &(struct runner_program){ &comm, 1, nodes, 2, true },
			    &runner));
	for (int launch = 0; launch < 2; launch++) {
		CHECK_OK(runner_launch(runner));
		CHECK_THAT(runner_wait(runner, RUNNER_LAUNCH, RAIL_NO_TIMEOUT) == 1, "%s",
			   rail_last_error());
	}
	check_words_on_gpu(words, self->rank ? MANY + SMALL : MANY, 4, 0);
	runner_free(runner);
	rig_close(&rig);
}
