/* Events from a proxy thread to the control thread, in order and without loss. */
#pragma once

#include <pthread.h>

#include "proxy/engine/engine.h"

struct event_queue {
	int fd; /* readable exactly while `count` is not zero */
	pthread_mutex_t lock;
	struct engine_event *events;
	size_t first, count, capacity;
};

int event_queue_init(struct event_queue *queue);
/* Also after a failed init. */
void event_queue_destroy(struct event_queue *queue);
/* Allocates only when more events wait than ever before. */
void event_queue_push(struct event_queue *queue, const struct engine_event *event);
bool event_queue_pop(struct event_queue *queue, struct engine_event *event);
