/* Hardware queues: each has a thread that runs its work strictly in order. */
#include "tests/cuda/stand_in/queue.h"

#include <stdlib.h>
#include <string.h>

struct queue {
	struct list work;
	pthread_cond_t has_work;
	unsigned streams;
	uint64_t random;
};

static pthread_cond_t progress = PTHREAD_COND_INITIALIZER;
static struct list all_streams = { &all_streams, &all_streams };

static void pause_at_random(struct queue *queue)
{
	uint64_t draw;

	queue->random = queue->random * UINT64_C(6364136223846793005) + 1;
	draw = queue->random >> 33;
	if (draw % 4)
		return;
	pthread_mutex_unlock(&state_lock);
	sleep_ns(draw / 4 % 2000000);
	pthread_mutex_lock(&state_lock);
}

static void retire_if_finished(CUstream stream)
{
	if (!stream->is_destroyed || stream->done != stream->queued)
		return;
	list_remove(&stream->link);
	stream->queue->streams--;
	pthread_cond_signal(&stream->queue->has_work);
}

static void *serve_queue(void *argument)
{
	struct queue *queue = argument;

	pthread_mutex_lock(&state_lock);
	while (queue->streams) {
		struct work *work = list_first(&queue->work, struct work, link);

		if (!work) {
			pthread_cond_wait(&queue->has_work, &state_lock);
			continue;
		}
		if (machine.delay_seed && work->kind != WORK_FOLLOW)
			pause_at_random(queue);
		work_run(work);
		work->stream->done++;
		retire_if_finished(work->stream);
		queue->work.next = work->link.next;
		queue->work.next->prev = &queue->work;
		free(work);
		pthread_cond_broadcast(&progress);
	}
	pthread_mutex_unlock(&state_lock);
	pthread_cond_destroy(&queue->has_work);
	free(queue);
	return NULL;
}

static struct queue *queue_create(uint64_t stream_id)
{
	struct queue *queue = allocate(sizeof(*queue));

	list_init(&queue->work);
	pthread_cond_init(&queue->has_work, NULL);
	queue->random = machine.delay_seed * UINT64_C(0x9e3779b97f4a7c15) + (stream_id << 32);
	pthread_detach(start_thread(serve_queue, queue));
	return queue;
}

CUstream stream_create(CUcontext context, bool is_blocking)
{
	static uint64_t last_id;
	CUstream stream = allocate(sizeof(*stream));

	stream->context = context;
	stream->id = ++last_id;
	stream->is_blocking = is_blocking;
	if (machine.has_one_queue && !context->only_queue) {
		context->only_queue = queue_create(stream->id);
		context->only_queue->streams++;
	}
	stream->queue = context->only_queue ? context->only_queue : queue_create(stream->id);
	stream->queue->streams++;
	list_append(&context->streams, &stream->link);
	list_append(&all_streams, &stream->all_link);
	return stream;
}

void stream_destroy(CUstream stream)
{
	stream->is_destroyed = true;
	retire_if_finished(stream);
}

struct work *work_copy(const struct work *work, const void *arguments)
{
	struct work *copy = allocate(sizeof(*copy) + work->argument_bytes);

	*copy = *work;
	if (arguments)
		memcpy(copy->arguments, arguments, work->argument_bytes);
	return copy;
}

struct place stream_append(CUstream stream, const struct work *work, const void *arguments)
{
	struct work *copy = work_copy(work, arguments);

	copy->stream = stream;
	stream->queued++;
	list_append(&stream->queue->work, &copy->link);
	pthread_cond_signal(&stream->queue->has_work);
	return stream_end(stream);
}

void stream_follow(CUstream stream, struct place place)
{
	if (place.stream != stream && !place_is_reached(place))
		stream_append(stream, &(struct work){ .kind = WORK_FOLLOW, .followed = place },
			      NULL);
}

struct place stream_end(CUstream stream)
{
	return (struct place){ stream, stream->queued };
}

bool place_is_reached(struct place place)
{
	return !place.stream || place.stream->done >= place.count;
}

/* After a fault all work ends at once, so this needs no way out of its own. */
CUresult place_await(struct place place)
{
	while (!place_is_reached(place))
		pthread_cond_wait(&progress, &state_lock);
	return sticky_error;
}

CUresult context_drain(CUcontext context)
{
	struct place *ends;
	size_t count = 0;

	control->synchronizations++;
	list_for_each(stream, &context->streams, struct CUstream_st, link)
		count++;
	ends = allocate((count + 1) * sizeof(*ends));
	count = 0;
	list_for_each(stream, &context->streams, struct CUstream_st, link)
		ends[count++] = stream_end(stream);
	for (size_t i = 0; i < count; i++)
		place_await(ends[i]);
	free(ends);
	return sticky_error;
}
