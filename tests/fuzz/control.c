/* Requests on client.sock. Whatever one job sends, the next must run, and all must be refunded. */
#include <stdlib.h>

#include "tests/fuzz/scenes.h"

/* Beside the kinds of request: how many copies of its descriptor a request carries. */
#define KIND_DESCRIPTORS 100

static void send_edited(int socket, const struct control_request *request,
			const struct control_fds *fds)
{
	struct edited edited = edit_copy(request->kind, request, sizeof(*request));
	struct control_fds carried = { fds->count, { fds->fds[0], fds->fds[0], fds->fds[0] } };

	if (fds->count)
		edit_in_place(KIND_DESCRIPTORS, &carried.count, sizeof(carried.count));
	carried.count %= CONTROL_MAX_FDS + 1;
	while (edited.copies--)
		control_send(socket, edited.message, edited.bytes, &carried);
	free(edited.message);
}

static void run(const uint8_t *input, size_t bytes)
{
	const struct script *script = edits_begin(input, bytes);

	scene_set(script->scene);
	rank_hooks.send = send_edited;
	scene_play(script->scene);
	rank_hooks.send = NULL;
	scene_require_health();
	nodes_stop();
}

static void sow(void)
{
	script_rehearse(SCENE_REQUESTS, 0, run);
	script_rehearse(SCENE_ONE_NODE, 0, run);
	script_rehearse(SCENE_ONE_SIDED, 0, run);
	script_rehearse(scene_on(SCENE_ONE_NODE, HARDWARE_GPUS), 0, run);
	script_rehearse(scene_on(SCENE_ONE_SIDED, HARDWARE_GPUS), 0, run);
}

const struct target control_target = { "control", sow, run, .takes_edits = true };
