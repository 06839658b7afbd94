/* Launches a compiled graph, runs its compute nodes, and waits for it. */
#include "libclient/graph/graph.h"

#define LARGEST_ERRNO 4095

static void *serve_launches(void *context)
{
	struct graph_thread *self = context;
	struct rail_graph *graph = self->graph;

	pthread_setname_np(pthread_self(), self == &graph->copier ? "rail-copier" : "rail-graph");
	pthread_mutex_lock(&graph->lock);
	while (!graph->is_stopping) {
		if (self->served == graph->launches) {
			pthread_cond_wait(&graph->changed, &graph->lock);
			continue;
		}
		pthread_mutex_unlock(&graph->lock);
		self->serve(graph);
		pthread_mutex_lock(&graph->lock);
		self->served++;
		pthread_cond_broadcast(&graph->changed);
	}
	pthread_mutex_unlock(&graph->lock);
	return NULL;
}

static int end_compute(struct rail_graph *graph, uint32_t node)
{
	const struct own_node *own = graph_own(graph, node);
	int r = 0;

	if (own->device)
		r = gpu_event_record(own->device->gpu, own->stream, own->event, error_slot());
	if (own->device && r >= 0)
		r = gpu_event_finish(own->device->gpu, own->event, error_slot());
	if (r < 0)
		rail_graph_fail(graph, (int)node, r, rail_last_error());
	/* A callback may have failed the graph and returned zero. */
	else if ((r = runner_wait_until_ready(graph->runner, graph_step(graph, node)->place, 0)) >
		 0)
		runner_mark_done(graph->runner, graph_step(graph, node)->place);
	return MIN(r, 0);
}

static void call_back(struct rail_graph *graph, uint32_t node)
{
	const struct own_node *own = graph_own(graph, node);
	struct gpu_scope scope = { 0 };
	struct fault reason;
	int r = own->device ? gpu_enter(own->device->gpu, &scope, &reason) : 0;

	if (r >= 0) {
		r = own->callback(own->context);
		if (own->device)
			gpu_leave(&scope);
		if (r)
			fault_set(&reason, r, "its callback returned %d", r);
		if (r < 0 && strerrordesc_np(-r))
			fault_append(&reason, " (%s)", strerrordesc_np(-r));
	}
	if (r)
		rail_graph_fail(graph, (int)node, r, reason.text);
	/* After a failure too, since it may have queued work on the buffers. */
	end_compute(graph, node);
}

static void serve_callbacks(struct rail_graph *graph)
{
	for (uint32_t node = 0; node < graph->nodes.count; node++) {
		if (!graph_own(graph, node)->callback)
			continue;
		if (runner_wait_until_ready(graph->runner, graph_step(graph, node)->place,
					    RAIL_NO_TIMEOUT) <= 0)
			return;
		call_back(graph, node);
	}
}

static int start(struct rail_graph *graph, struct graph_thread *self,
		 void (*serve)(struct rail_graph *graph))
{
	int r;

	*self = (struct graph_thread){ .graph = graph, .serve = serve };
	r = process_start_thread(&self->thread, serve_launches, self);
	self->is_started = !r;
	return r ? error_from_errno(r, "start the graph's thread") : 0;
}

int graph_start_threads(struct rail_graph *graph)
{
	bool has_callbacks = false, has_copies = false;
	int r;

	for (uint32_t node = 0; node < graph->nodes.count; node++)
		has_callbacks |= graph_own(graph, node)->callback != NULL;
	for (uint32_t comm = 0; comm < graph->comm_count; comm++)
		has_copies |= graph->copies[comm].nodes.count != 0;
	graph->is_stopping = false;
	r = has_callbacks ? start(graph, &graph->caller, serve_callbacks) : 0;
	return r >= 0 && has_copies ? start(graph, &graph->copier, staging_serve) : r;
}

void graph_stop(struct rail_graph *graph)
{
	if (graph->launches && !runner_wait(graph->runner, RUNNER_LAUNCH, 0))
		rail_graph_fail(graph, RAIL_GRAPH_ALL, RAIL_ERR_ABORTED,
				"it was destroyed in mid-launch");
	pthread_mutex_lock(&graph->lock);
	graph->is_stopping = true;
	pthread_cond_broadcast(&graph->changed);
	pthread_mutex_unlock(&graph->lock);
	if (graph->caller.is_started)
		pthread_join(graph->caller.thread, NULL);
	if (graph->copier.is_started)
		pthread_join(graph->copier.thread, NULL);
	graph->caller.is_started = graph->copier.is_started = false;
}

int rail_graph_launch(rail_graph *graph)
{
	int r = graph_check(graph, true);

	if (r < 0)
		return r;
	pthread_mutex_lock(&graph->lock);
	r = runner_launch(graph->runner);
	if (r >= 0) {
		graph->launches++;
		pthread_cond_broadcast(&graph->changed);
	}
	pthread_mutex_unlock(&graph->lock);
	return r;
}

static bool is_busy(const struct rail_graph *graph, const struct graph_thread *thread)
{
	return thread->is_started && thread->served != graph->launches &&
	       !pthread_equal(thread->thread, pthread_self());
}

typedef int runner_waiter(struct runner *runner, uint32_t node, uint64_t timeout_ns);

/* A failure is held back while a callback or a copy is still running. */
static int await(struct rail_graph *graph, runner_waiter *wait, uint32_t place, uint64_t timeout_ns)
{
	struct timespec deadline = clock_timespec(clock_after(clock_now_ns(), timeout_ns));
	int r;

	if (!graph->launches)
		return error_set(RAIL_ERR_ARGUMENT, "graph %s has not been launched", graph->name);
	r = wait(graph->runner, place, timeout_ns);
	if (r >= 0)
		return r;
	pthread_mutex_lock(&graph->lock);
	while (r && (is_busy(graph, &graph->caller) || is_busy(graph, &graph->copier)))
		if (pthread_cond_clockwait(&graph->changed, &graph->lock, CLOCK_MONOTONIC,
					   &deadline))
			r = 0;
	pthread_mutex_unlock(&graph->lock);
	return r;
}

static int check_node_or_all(const struct rail_graph *graph, int node)
{
	int r = graph_check(graph, true);

	return r < 0 || node == RAIL_GRAPH_ALL ? r : graph_check_node(graph, node);
}

int rail_graph_wait(rail_graph *graph, int node, uint64_t timeout_ns)
{
	int r = check_node_or_all(graph, node);

	if (r < 0)
		return r;
	return await(graph, runner_wait,
		     node == RAIL_GRAPH_ALL ? RUNNER_LAUNCH
					    : step_last_place(graph_step(graph, (uint32_t)node)),
		     timeout_ns);
}

int rail_graph_fail(rail_graph *graph, int node, int code, const char *reason)
{
	int r = check_node_or_all(graph, node);
	struct fault fault;

	if (r < 0)
		return r;
	fault_set(&fault, code < 0 && code >= -LARGEST_ERRNO ? code : RAIL_ERR_ABORTED, "graph %s",
		  graph->name);
	if (node != RAIL_GRAPH_ALL) {
		fault_append(&fault, ": ");
		graph_append_node(&fault, graph_declared(graph, (uint32_t)node), (uint32_t)node);
	}
	fault_append(&fault, " failed on rank %u: %s", graph->rank,
		     reason ? reason : "no reason was given");
	runner_fail(graph->runner, &fault);
	return 0;
}

static int check_programs_node(const struct rail_graph *graph, int node)
{
	int r = graph_check(graph, true);

	if (r < 0 || (r = graph_check_node(graph, node)) < 0)
		return r;
	if (graph_node_is_compute(graph_declared(graph, (uint32_t)node)) &&
	    !graph_own(graph, (uint32_t)node)->callback)
		return 0;
	return error_set(
		RAIL_ERR_ARGUMENT,
		"graph %s runs node %d itself; a program runs only compute with no callback",
		graph->name, node);
}

int rail_graph_begin_node(rail_graph *graph, int node, uint64_t timeout_ns)
{
	int r = check_programs_node(graph, node);

	return r < 0 ? r
		     : await(graph, runner_wait_until_ready,
			     graph_step(graph, (uint32_t)node)->place, timeout_ns);
}

int rail_graph_end_node(rail_graph *graph, int node)
{
	int r = rail_graph_begin_node(graph, node, 0);

	if (!r && !runner_is_ready(graph->runner, graph_step(graph, (uint32_t)node)->place))
		return error_set(RAIL_ERR_ARGUMENT, "node %d of graph %s has not begun", node,
				 graph->name);
	return r < 0 ? r : end_compute(graph, (uint32_t)node);
}
