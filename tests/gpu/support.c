#include "tests/gpu/support.h"

#include <stdlib.h>
#include <string.h>

#define ARENA_BYTES (6 * MIB)
#define GUARD_BYTES ((size_t)256)
/* So that even small buffers lie across the first seam of an expandable segment. */
#define BEFORE_SEAM (2 * MIB - KIB)

int gpus_present(void)
{
	struct fault fault;
	int count = gpu_count(&fault);

	CHECK_THAT(count > 0, "%s", fault.text);
	return count;
}

rail_options on_stream(CUstream stream)
{
	return (rail_options){ .size = sizeof(rail_options),
			       .flags = RAIL_ON_STREAM,
			       .stream = stream };
}

struct rig rig_open_on(struct rank *self, int ordinal)
{
	struct rig rig = { .self = self, .gpu = app_use_gpu(ordinal), .arena_bytes = ARENA_BYTES };

	rig.stream = app_stream();
	rig.options = on_stream(rig.stream);
	rig_reset(&rig);
	return rig;
}

struct rig rig_open(struct rank *self)
{
	return rig_open_on(self, self->rank / 2 % MIN(gpus_present(), 2));
}

static char *new_arena(const struct rig *rig, enum place place)
{
	void *memory = NULL;

	if (place == ZERO_COPY)
		CHECK_OK(rail_mem_alloc(rig->self->client, rig->arena_bytes, RAIL_MEM_DEVICE,
					&memory));
	else if (place == FOREIGN)
		memory = app_alloc(rig->arena_bytes);
	else if (place == EXPANDABLE)
		memory = app_alloc_expandable(rig->arena_bytes);
	else if (place == MANAGED)
		memory = app_alloc_managed(rig->arena_bytes);
	else if (place == PINNED)
		CHECK_EQUAL(
			cuda.cuMemHostAlloc(&memory, rig->arena_bytes, CU_MEMHOSTALLOC_DEVICEMAP),
			0);
	else
		memory = malloc(rig->arena_bytes);
	CHECK(memory);
	return memory;
}

void *rig_take(struct rig *rig, enum place place, size_t bytes)
{
	size_t offset = rig->used[place];

	if (!rig->arenas[place])
		rig->arenas[place] = new_arena(rig, place);
	rig->used[place] += round_up(bytes, GUARD_BYTES);
	CHECK(rig->used[place] <= rig->arena_bytes);
	return rig->arenas[place] + offset;
}

void rig_reset(struct rig *rig)
{
	memset(rig->used, 0, sizeof(rig->used));
	rig->used[EXPANDABLE] = BEFORE_SEAM;
}

void rig_close(struct rig *rig)
{
	app_stream_finish(rig->stream);
	app_stream_destroy(rig->stream);
	if (rig->self->client)
		CHECK_OK(rail_mem_free(rig->self->client, rig->arenas[ZERO_COPY]));
	if (rig->arenas[FOREIGN])
		app_free(rig->arenas[FOREIGN]);
	if (rig->arenas[MANAGED])
		app_free(rig->arenas[MANAGED]);
	if (rig->arenas[EXPANDABLE])
		app_free_expandable(rig->arenas[EXPANDABLE], rig->arena_bytes);
	if (rig->arenas[PINNED])
		CHECK_EQUAL(cuda.cuMemFreeHost(rig->arenas[PINNED]), 0);
	free(rig->arenas[PAGEABLE]);
}

uint32_t *rig_words(struct rig *rig, enum place place, size_t count, uint32_t first, uint32_t step)
{
	uint32_t *words = rig_take(rig, place, count * sizeof(*words));

	app_fill(rig->stream, words, count, first, step);
	app_stream_finish(rig->stream);
	return words;
}

void check_words_on_gpu(const uint32_t *words, size_t count, uint32_t first, uint32_t step)
{
	uint32_t *found = calloc(count, sizeof(*found));

	CHECK(found);
	app_download(found, words, count * sizeof(*found));
	for (uint32_t i = 0; i < count; i++)
		CHECK_THAT(found[i] == first + i * step, "word %u of %zu is %u, not %u", i, count,
			   found[i], first + i * step);
	free(found);
}

int queue_sum(rail_comm *comm, CUstream stream, uint32_t *words, size_t count, uint32_t seed,
	      rail_request **request)
{
	rail_options options = on_stream(stream);

	app_fill(stream, words, count, seed + (uint32_t)rail_comm_rank(comm), 1);
	return rail_allreduce(comm, words, words, count, RAIL_U32, RAIL_SUM, &options, request);
}

void check_sum(int ranks, const uint32_t *words, size_t count, uint32_t seed)
{
	check_words_on_gpu(words, count,
			   (uint32_t)ranks * seed + (uint32_t)(ranks * (ranks - 1) / 2),
			   (uint32_t)ranks);
}

void rig_warm_up(struct rig *rig, rail_comm *comm)
{
	for (enum place place = ZERO_COPY; place <= FOREIGN; place++) {
		uint32_t *words = rig_take(rig, place, MANY * sizeof(*words));

		CHECK_OK(queue_sum(comm, rig->stream, words, FEW, 0, NULL));
		CHECK_OK(queue_sum(comm, rig->stream, words, MANY, 1, NULL));
		app_stream_finish(rig->stream);
		CHECK_OK(rail_comm_check(comm));
		check_sum(rail_comm_size(comm), words, MANY, 1);
	}
	/* What one rank does next must not fail an operation that another is still ending. */
	CHECK_EQUAL(rail_comm_drain(comm, RAIL_NO_TIMEOUT), 1);
	rank_sync(rig->self);
}

static char *moved(const struct twin *twin, const char *pointer)
{
	for (size_t i = 0; i < ARRAY_SIZE(twin->copies); i++) {
		const struct buffer *buffer = &twin->trial.buffers[i];

		if (pointer && buffer->block &&
		    (uintptr_t)pointer - (uintptr_t)buffer->data <= buffer->bytes)
			return twin->copies[i] + GUARD_BYTES + (pointer - buffer->data);
	}
	return NULL;
}

void twin_prepare(struct twin *twin, struct rig *rig, enum place first, enum place second)
{
	twin->trial.memory = PRIVATE;
	trial_prepare(&twin->trial, rig->self);
	for (size_t i = 0; i < ARRAY_SIZE(twin->copies); i++) {
		const struct buffer *buffer = &twin->trial.buffers[i];
		size_t bytes = buffer->bytes + 2 * GUARD_BYTES,
		       skew = (uintptr_t)buffer->data % CACHE_LINE;

		if (!buffer->block)
			continue;
		twin->copies[i] = (char *)rig_take(rig, i ? second : first, bytes + skew) + skew;
		app_upload(twin->copies[i], buffer->data - GUARD_BYTES, bytes);
	}
	twin->send = moved(twin, twin->trial.send);
	twin->recv = moved(twin, twin->trial.recv);
	if (twin->trial.op == RAIL_PREMUL_SUM && twin->trial.seed % 2) {
		uint64_t scalar = 0;

		inputs_scalar(&twin->trial.inputs, twin->trial.rank, &scalar);
		twin->scalar = rig_take(rig, FOREIGN, sizeof(scalar));
		app_upload(twin->scalar, &scalar, sizeof(scalar));
	}
}

int twin_post(const struct twin *twin, rail_options options, rail_request **request)
{
	const struct trial *trial = &twin->trial;
	uint64_t scalar = 0;

	if (trial->op == RAIL_PREMUL_SUM)
		inputs_scalar(&trial->inputs, trial->rank, &scalar);
	options.scalar = twin->scalar ? twin->scalar : &scalar;
	options.flags |=
		(twin->scalar ? RAIL_SCALAR_ON_DEVICE : 0) | (trial->exact ? RAIL_EXACT : 0);
	return trial_post_on(trial, twin->send, twin->recv, &options, request);
}

void twin_finish(struct twin *twin)
{
	CHECK_OK(rail_comm_check(twin->trial.comm));
	for (size_t i = 0; i < ARRAY_SIZE(twin->copies); i++) {
		const struct buffer *buffer = &twin->trial.buffers[i];

		if (buffer->block)
			app_download(buffer->data - GUARD_BYTES, twin->copies[i],
				     buffer->bytes + 2 * GUARD_BYTES);
	}
	trial_finish(&twin->trial, NULL);
}
