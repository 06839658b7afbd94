/*
 * The state that a daemon hands over in the middle of a scene. A successor must refuse it or load
 * it, without harm. It trusts what it has loaded, so it does not go on to serve.
 *
 * Neither daemon is torn down, since in life one is replaced by exec and the other exits. So a
 * child plays the scene, packs a parcel and stays there, and forks a successor for each input.
 */
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/handover/state.h"
#include "tests/fuzz/scenes.h"

#define KIND_FILE 0
#define MOMENTS 16 /* a scene is cut into so many parts */

/* The coverage that libFuzzer reads; absent in other builds. */
extern uint8_t counters[] __asm__("__start___sancov_cntrs") __attribute__((weak));
extern uint8_t counters_end[] __asm__("__stop___sancov_cntrs") __attribute__((weak));

#define COUNTERS ((size_t)(counters_end - counters))

static struct {
	uint64_t polls[SCENES];
	struct script script;
	size_t script_bytes;
	_Alignas(uint64_t) uint8_t counters[];
} * shared;

static struct predecessor {
	pid_t pid;
	int socket;
	uint32_t scene, moment;
} predecessor;

/* The section has the sanitizer's red zones in it, so memcpy() would be refused. */
__attribute__((no_sanitize("address", "undefined"))) static void
copy_counters(volatile void *to, const volatile void *from)
{
	for (size_t i = 0; i < COUNTERS / sizeof(uint64_t); i++)
		((volatile uint64_t *)to)[i] = ((const volatile uint64_t *)from)[i];
}

static _Noreturn void leave(void)
{
	copy_counters(shared->counters, counters);
	_exit(EXIT_SUCCESS);
}

/* ---- Edits ---- */

static void edit_value(struct archive_file *file, uint32_t kind, json_t *value);

/* Bytes are kept as their offset and length. */
static void edit_extent(struct archive_file *file, uint32_t kind, const json_t *array)
{
	uint64_t offset = (uint64_t)json_integer_value(json_array_get(array, 0));
	uint64_t bytes = (uint64_t)json_integer_value(json_array_get(array, 1));

	if (json_array_size(array) == 2 && bytes && range_fits(offset, bytes, file->byte_count))
		edit_in_place(kind + 1, file->bytes + offset, bytes);
}

/* NOLINTNEXTLINE(misc-no-recursion): as deep as the daemon's own state. */
static void edit_array(struct archive_file *file, uint32_t kind, json_t *array)
{
	edit_extent(file, kind, array);
	for (size_t i = json_array_size(array); i--;) {
		json_t *item = json_array_get(array, i);
		struct edited edited;

		edit_value(file, kind, item);
		if (!json_is_object(item))
			continue;
		edited = edit_copy(kind + 2, &i, 1);
		for (unsigned copy = 1; copy < edited.copies; copy++)
			json_array_append(array, item);
		if (!edited.copies)
			json_array_remove(array, i);
		free(edited.message);
	}
}

/* NOLINTNEXTLINE(misc-no-recursion) */
static void edit_value(struct archive_file *file, uint32_t kind, json_t *value)
{
	json_int_t number = json_integer_value(value);
	const char *name;
	json_t *inner;

	if (json_is_integer(value) && edit_in_place(kind, &number, sizeof(number)))
		json_integer_set(value, number);
	if (json_is_array(value))
		edit_array(file, kind, value);
	json_object_foreach(value, name, inner)
		edit_value(file, kind_of_name(name), inner);
}

WRAP(archive_file_read, struct archive)
(struct archive_file *file, int memfd, int *fds, size_t fd_count)
{
	size_t bytes = (size_t)lseek(memfd, 0, SEEK_END);
	void *whole = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE, memfd, 0);
	struct archive root;

	REQUIRE(whole != MAP_FAILED);
	if (edit_in_place(KIND_FILE, whole, bytes)) {
		memfd = memfd_create("edited", 0);
		REQUIRE(write(memfd, whole, bytes) == (ssize_t)bytes);
	}
	root = REAL(archive_file_read)(file, memfd, fds, fd_count);
	edit_value(file, KIND_FILE, file->root);
	return root;
}

/* ---- The handover ---- */

WRAP(handover_decline, void)(UNUSED struct daemon *daemon, const struct fault *fault)
{
	if (!edits_were_made())
		give_up(__FILE__, __LINE__, fault->text);
	REQUIRE(fault->code && *fault->text);
	leave();
}

static _Noreturn void succeed(struct node *node)
{
	watch_for_hang();
	turns_forget_others();
	copy_counters(counters, shared->counters);
	edits_begin((const uint8_t *)&shared->script, shared->script_bytes);
	node->loaded = leave;
	node_serve(node);
	abort();
}

static bool has_ended_well(pid_t child)
{
	int status;

	return child > 0 && TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && !status;
}

static void hand_over(struct node *node)
{
	struct fault fault;
	int parcel = contents_pack(node->daemon, -1, &fault);
	char number[16], go;

	if (parcel < 0)
		give_up(__FILE__, __LINE__, fault.text);
	snprintf(number, sizeof(number), "%d", parcel);
	setenv(PARCEL_VARIABLE, number, 1);
	close(node->daemon->directory.lock);
	while (TEMP_FAILURE_RETRY(read(predecessor.socket, &go, 1)) == 1) {
		pid_t successor = fork();

		if (successor == 0)
			succeed(node);
		REQUIRE(has_ended_well(successor) && write(predecessor.socket, &go, 1) == 1);
	}
	_exit(EXIT_SUCCESS);
}

static void ask_for_handover(void)
{
	nodes[0].chore = hand_over;
	turns_rouse(nodes[0].thread);
}

/* With no poll to hand over at, it only counts them. */
static _Noreturn void play(uint32_t scene, uint64_t poll)
{
	uint64_t before;

	edits_begin((const uint8_t *)"", 0);
	edits_end();
	scene_set(scene);
	before = turns_polls();
	if (poll)
		turns_at_poll(before + poll, ask_for_handover);
	scene_play(scene);
	REQUIRE(!poll);
	shared->polls[scene] = turns_polls() - before;
	_exit(EXIT_SUCCESS);
}

static void end_predecessor(void)
{
	if (!predecessor.pid)
		return;
	close(predecessor.socket);
	REQUIRE(has_ended_well(predecessor.pid));
}

static void start_predecessor(uint32_t scene, uint32_t moment)
{
	int ends[2];
	pid_t pid;

	end_predecessor();
	if (!shared->polls[scene]) {
		pid = fork();
		if (pid == 0)
			play(scene, 0);
		REQUIRE(has_ended_well(pid));
	}
	REQUIRE(socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0);
	pid = fork();
	predecessor = (struct predecessor){ pid, ends[!pid], scene, moment };
	close(ends[!!pid]);
	if (pid == 0)
		play(scene, 1 + shared->polls[scene] * moment / MOMENTS);
}

static void run(const uint8_t *input, size_t bytes)
{
	const struct script *script = edits_begin(input, bytes);
	uint32_t scene = script->scene % SCENES, moment = script->moment % MOMENTS;
	char go = 0;

	if (!shared)
		shared = mmap(NULL, sizeof(*shared) + COUNTERS, PROT_READ | PROT_WRITE,
			      MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(shared != MAP_FAILED);
	if (!predecessor.pid || predecessor.scene != scene || predecessor.moment != moment)
		start_predecessor(scene, moment);
	shared->script = *script;
	shared->script_bytes = bytes;
	copy_counters(shared->counters, counters);
	REQUIRE(write(predecessor.socket, &go, 1) == 1);
	REQUIRE(TEMP_FAILURE_RETRY(read(predecessor.socket, &go, 1)) == 1);
	copy_counters(counters, shared->counters);
}

static void sow(void)
{
	for (uint32_t scene = 0; scene < SCENES; scene++)
		for (uint32_t moment = 2 + scene % 3; moment < MOMENTS - 1; moment += 3)
			script_rehearse(scene, moment, run);
}

const struct target state_target = { "state", sow, run, .takes_edits = true };
