/* Graphs once captured: launching them, and the user objects that they keep alive. */
#include <stdlib.h>

#include "tests/cuda/stand_in/queue.h"

struct CUuserObject_st {
	CUhostFn destroy;
	void *data;
	unsigned references;
};

struct retained_object {
	struct list link;
	CUuserObject object;
	unsigned count;
};

struct CUgraphExec_st {
	struct list link;
	CUgraph graph;
	CUstream branches[MOST_LANES]; /* lane 0 runs on the stream that it is launched on */
	struct place last_launch;
};

/* Only so that a leak checker finds the graphs that a process keeps to its end. */
static struct list executables = { &executables, &executables };

static void *destroy_user_object(void *argument)
{
	struct CUuserObject_st object = *(CUuserObject)argument;

	free(argument);
	is_in_callback = true;
	object.destroy(object.data);
	return NULL;
}

static void release_user_object(CUuserObject object, unsigned count)
{
	object->references -= count;
	if (object->references)
		return;
	handle_remove(object);
	pthread_detach(start_thread(destroy_user_object, object));
}

void graph_release(CUgraph graph)
{
	if (--graph->references)
		return;
	list_for_each_safe(node, &graph->nodes, struct work, link)
		free(node);
	list_for_each_safe(retained, &graph->user_objects, struct retained_object, link) {
		release_user_object(retained->object, retained->count);
		free(retained);
	}
	free(graph);
}

CUresult cuUserObjectCreate(CUuserObject *object, void *data, CUhostFn destroy, unsigned references,
			    unsigned flags)
{
	ENTER(ACQUIRING);
	if (!destroy || !references || flags != CU_USER_OBJECT_NO_DESTRUCTOR_SYNC)
		return CUDA_ERROR_INVALID_VALUE;
	*object = allocate(sizeof(**object));
	**object = (struct CUuserObject_st){ destroy, data, references };
	handle_add(*object, HANDLE_USER_OBJECT);
	return CUDA_SUCCESS;
}

CUresult cuUserObjectRelease(CUuserObject object, unsigned count)
{
	ENTER(0);
	TRY(handle_check(object, HANDLE_USER_OBJECT));
	if (!count || count > object->references)
		return CUDA_ERROR_INVALID_VALUE;
	release_user_object(object, count);
	return CUDA_SUCCESS;
}

CUresult cuGraphRetainUserObject(CUgraph graph, CUuserObject object, unsigned count, unsigned flags)
{
	struct retained_object *retained;

	ENTER(ACQUIRING);
	TRY(handle_check(graph, HANDLE_GRAPH));
	TRY(handle_check(object, HANDLE_USER_OBJECT));
	if (!count)
		return CUDA_ERROR_INVALID_VALUE;
	if (!(flags & CU_GRAPH_USER_OBJECT_MOVE))
		object->references += count;
	retained = allocate(sizeof(*retained));
	*retained = (struct retained_object){ .object = object, .count = count };
	list_append(&graph->user_objects, &retained->link);
	return CUDA_SUCCESS;
}

static CUresult check_finished(CUgraph graph)
{
	TRY(handle_check(graph, HANDLE_GRAPH));
	return list_linked(&graph->link) ? CUDA_ERROR_ILLEGAL_STATE : CUDA_SUCCESS;
}

CUresult cuGraphDestroy(CUgraph graph)
{
	ENTER(0);
	TRY(check_finished(graph));
	handle_remove(graph);
	graph_release(graph);
	return CUDA_SUCCESS;
}

CUresult cuGraphInstantiateWithFlags(CUgraphExec *made, CUgraph graph,
				     UNUSED unsigned long long flags)
{
	CUgraphExec executable;

	ENTER(QUEUES);
	TRY(check_finished(graph));
	executable = allocate(sizeof(*executable));
	executable->graph = graph;
	graph->references++;
	for (unsigned lane = 1; lane < graph->lane_count; lane++)
		executable->branches[lane] =
			stream_create(graph->lanes[lane].stream->context, false);
	list_append(&executables, &executable->link);
	handle_add(executable, HANDLE_EXECUTABLE);
	*made = executable;
	return CUDA_SUCCESS;
}

CUresult cuGraphExecDestroy(CUgraphExec executable)
{
	ENTER(0);
	TRY(handle_check(executable, HANDLE_EXECUTABLE));
	handle_remove(executable);
	for (unsigned lane = 1; lane < executable->graph->lane_count; lane++)
		stream_destroy(executable->branches[lane]);
	graph_release(executable->graph);
	list_remove(&executable->link);
	free(executable);
	return CUDA_SUCCESS;
}

static void queue_nodes(CUgraphExec executable, CUstream stream)
{
	struct place *places = allocate((executable->graph->node_count + 1) * sizeof(*places));
	uint32_t index = 0;

	list_for_each(node, &executable->graph->nodes, struct work, link) {
		CUstream lane = node->lane ? executable->branches[node->lane] : stream;

		if (node->kind == WORK_FOLLOW)
			stream_follow(lane, places[node->followed.count]);
		else if (node->kind != WORK_MARK)
			stream_append(lane, node, node->arguments);
		places[index++] = stream_end(lane);
	}
	free(places);
}

CUresult cuGraphLaunch(CUgraphExec executable, CUstream stream)
{
	struct work end = { .kind = WORK_END_OF_GRAPH };

	ENTER(QUEUES);
	TRY(handle_check(executable, HANDLE_EXECUTABLE));
	TRY(stream_resolve(&stream));
	if (stream->capture)
		return capture_break(stream->capture, CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
	end.graph = executable->graph;
	if (stream->context != end.graph->lanes[0].stream->context)
		return CUDA_ERROR_INVALID_VALUE;
	/* An executable graph never overlaps itself. */
	TRY(stream_submit(
		stream, &(struct work){ .kind = WORK_FOLLOW, .followed = executable->last_launch },
		NULL));
	queue_nodes(executable, stream);
	end.graph->references++;
	executable->last_launch = stream_append(stream, &end, NULL);
	control->graph_launches++;
	return CUDA_SUCCESS;
}
