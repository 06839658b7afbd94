/* A ring that grows. Events are rare and off the data path, so a lock serves. */
#include "proxy/event_queue.h"

#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"

#define FIRST_CAPACITY 64
#define NAP_US 1000
#define MOST_NAPS 2000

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

static bool grow(struct event_queue *queue)
{
	struct engine_event *events =
		reallocarray(queue->events, 2 * queue->capacity, sizeof(*events));

	if (!events)
		return false;
	memcpy(events + queue->capacity, events, queue->first * sizeof(*events));
	queue->events = events;
	queue->capacity *= 2;
	return true;
}

/*
 * Without memory, this waits for some or for the control thread to take an event. It cannot wait
 * for ever, since that thread may be waiting for this one; and a lost event would hang jobs in
 * silence, where the daemon's death is reported to them.
 */
static void make_room(struct event_queue *queue)
{
	for (int naps = 0; queue->count == queue->capacity && !grow(queue); naps++) {
		if (naps == MOST_NAPS) {
			log_error("out of memory with %zu events waiting for the control thread",
				  queue->count);
			abort();
		}
		pthread_mutex_unlock(&queue->lock);
		usleep(NAP_US);
		pthread_mutex_lock(&queue->lock);
	}
}

void event_queue_push(struct event_queue *queue, const struct engine_event *event)
{
	pthread_mutex_lock(&queue->lock);
	make_room(queue);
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
