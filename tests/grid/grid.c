#include "tests/grid/grid.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

struct votes {
	uint32_t arrived, yes, ended;
};

/* Runs one block after another. */
struct processor {
	uint32_t threads;
	pthread_mutex_t lock;
	pthread_cond_t released;
	uint64_t barriers;
	struct votes open, closed;
};

struct worker {
	pthread_t id;
	struct grid grid;
	uint32_t index;
	struct processor *processor;
	host_kernel *kernel;
	const void *arguments;
};

static _Noreturn void give_up(const char *why)
{
	fprintf(stderr, "grid: %s\n", why);
	abort();
}

static bool meet(struct processor *processor, bool yes, bool ended)
{
	struct votes votes;
	uint64_t barrier;

	pthread_mutex_lock(&processor->lock);
	barrier = processor->barriers;
	processor->open.yes += yes;
	processor->open.ended += ended;
	if (++processor->open.arrived == processor->threads) {
		processor->closed = processor->open;
		processor->open = (struct votes){ 0 };
		processor->barriers++;
		pthread_cond_broadcast(&processor->released);
	}
	while (processor->barriers == barrier)
		pthread_cond_wait(&processor->released, &processor->lock);
	votes = processor->closed;
	pthread_mutex_unlock(&processor->lock);
	if (votes.ended && votes.ended != votes.arrived)
		give_up("only some of a block's threads reached a barrier");
	return votes.yes;
}

static bool any(void *processor, bool mine)
{
	return meet(processor, mine, false);
}

static void *work(void *context)
{
	const struct worker *worker = context;
	struct grid grid = worker->grid;
	struct grid_thread self = { .blocks = grid.blocks,
				    .thread = worker->index % grid.threads,
				    .threads = grid.threads,
				    .any = any,
				    .block_state = worker->processor };

	for (uint32_t i = worker->index / grid.threads; i < grid.blocks; i += grid.resident) {
		self.block = grid.blocks - 1 - i;
		worker->kernel(self, worker->arguments);
		meet(worker->processor, false, true);
	}
	return NULL;
}

void grid_run(struct grid grid, host_kernel *kernel, const void *arguments)
{
	uint32_t count = grid.resident * grid.threads;
	struct processor *processors = calloc(grid.resident, sizeof(*processors));
	struct worker *workers = calloc(count, sizeof(*workers));

	if (!processors || !workers)
		give_up("out of memory");
	for (uint32_t i = 0; i < grid.resident; i++) {
		processors[i].threads = grid.threads;
		pthread_mutex_init(&processors[i].lock, NULL);
		pthread_cond_init(&processors[i].released, NULL);
	}
	for (uint32_t i = 0; i < count; i++) {
		workers[i] = (struct worker){ .grid = grid,
					      .index = i,
					      .processor = &processors[i / grid.threads],
					      .kernel = kernel,
					      .arguments = arguments };
		if (pthread_create(&workers[i].id, NULL, work, &workers[i]))
			give_up("cannot start a thread");
	}
	for (uint32_t i = 0; i < count; i++)
		pthread_join(workers[i].id, NULL);
	free(workers);
	free(processors);
}
