/* A ring that grows. Events are rare and off the data path, so a lock serves. */
#include "proxy/event_queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"

#define FIRST_CAPACITY 64

int event_queue_init(struct event_queue *queue)
{
	*queue = (struct event_queue){
		.lock = PTHREAD_MUTEX_INITIALIZER,
		.events = malloc(FIRST_CAPACITY * sizeof(*queue->events)),
		.capacity = FIRST_CAPACITY,
	};
	queue->fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
	if (queue->fd < 0)
		return -errno;
	return queue->events ? 0 : -ENOMEM;
}

void event_queue_destroy(struct event_queue *queue)
{
	if (queue->fd >= 0)
		close(queue->fd);
	free(queue->events);
}

static void grow(struct event_queue *queue)
{
	struct engine_event *events =
		reallocarray(queue->events, 2 * queue->capacity, sizeof(*events));

	/* A lost event would hang jobs in silence, and the control thread may be waiting for us. */
	if (!events) {
		log_error("out of memory with %zu events waiting for the control thread",
			  queue->count);
		abort();
	}
	memcpy(events + queue->capacity, events, queue->first * sizeof(*events));
	queue->events = events;
	queue->capacity *= 2;
}

void event_queue_push(struct event_queue *queue, const struct engine_event *event)
{
	pthread_mutex_lock(&queue->lock);
	if (queue->count == queue->capacity)
		grow(queue);
	queue->events[(queue->first + queue->count) % queue->capacity] = *event;
	if (!queue->count++)
		eventfd_write(queue->fd, 1);
	pthread_mutex_unlock(&queue->lock);
}

bool event_queue_pop(struct event_queue *queue, struct engine_event *event)
{
	eventfd_t ignored;
	bool found;

	pthread_mutex_lock(&queue->lock);
	found = queue->count > 0;
	if (found) {
		*event = queue->events[queue->first];
		queue->first = (queue->first + 1) % queue->capacity;
		if (!--queue->count)
			eventfd_read(queue->fd, &ignored);
	}
	pthread_mutex_unlock(&queue->lock);
	return found;
}
