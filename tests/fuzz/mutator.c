/* Draws edits that fit the messages which each scene was seen to have. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/fuzz/edits.h"
#include "tests/fuzz/target.h"
#include "tests/link/random.h"

#define MOST_REHEARSALS 64
#define MOST_KINDS 640
#define SAMPLES 24 /* of a kind, all different */
#define SAMPLE_BYTES 1024
#define SCRIPTS_PER_MOMENT 100

struct kind {
	uint32_t kind, count;
	struct sample {
		uint32_t nth, bytes;
		uint8_t head[SAMPLE_BYTES];
	} samples[SAMPLES];
};

struct rehearsal {
	uint32_t scene, moment, kind_count;
	uint64_t random;
	struct kind kinds[MOST_KINDS];
};

static struct rehearsal *rehearsals[MOST_REHEARSALS], *under_way;
static uint32_t rehearsal_count;

void script_rehearse(uint32_t scene, uint32_t moment,
		     void (*run)(const uint8_t *input, size_t bytes))
{
	struct script script = { .scene = scene, .moment = moment };
	size_t bytes = offsetof(struct script, edits);

	seed_add(&script, bytes);
	if (!getenv("FUZZ_SEEDS"))
		return;
	/* Shared, since the scene may be played in a child. */
	under_way = mmap(NULL, sizeof(*under_way), PROT_READ | PROT_WRITE,
			 MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	REQUIRE(under_way != MAP_FAILED && rehearsal_count < MOST_REHEARSALS);
	under_way->scene = scene;
	under_way->moment = moment;
	run((const uint8_t *)&script, bytes);
	rehearsals[rehearsal_count++] = under_way;
	under_way = NULL;
}

static struct kind *find_kind(struct rehearsal *rehearsal, uint32_t number)
{
	for (uint32_t i = 0; i < rehearsal->kind_count; i++)
		if (rehearsal->kinds[i].kind == number)
			return &rehearsal->kinds[i];
	return NULL;
}

void rehearsal_note(uint32_t number, uint16_t nth, const void *message, size_t bytes)
{
	size_t kept = MIN(bytes, SAMPLE_BYTES), at;
	struct kind *kind;

	if (!under_way)
		return;
	kind = find_kind(under_way, number);
	if (!kind) {
		REQUIRE(under_way->kind_count < MOST_KINDS);
		kind = &under_way->kinds[under_way->kind_count++];
		kind->kind = number;
	}
	for (uint32_t i = 0; i < MIN(kind->count, SAMPLES); i++)
		if (kind->samples[i].bytes == bytes &&
		    !memcmp(kind->samples[i].head, message, kept))
			return;
	at = kind->count < SAMPLES ? kind->count : random_below(&under_way->random, kind->count);
	kind->count++;
	if (at >= SAMPLES)
		return;
	kind->samples[at] = (struct sample){ .nth = nth, .bytes = (uint32_t)bytes };
	memcpy(kind->samples[at].head, message, kept);
}

static const struct sample *draw_sample(uint64_t *random, const struct kind *kind)
{
	return &kind->samples[random_below(random, MIN(kind->count, SAMPLES))];
}

/* Fields crowd at the start of a message and about its other fields. The rest is mostly text. */
static uint64_t draw_offset(uint64_t *random, const struct sample *sample)
{
	uint64_t span = MAX(MIN(sample->bytes, SAMPLE_BYTES), 1), offset = 0;

	if (!random_below(random, 8))
		return random_below(random, sample->bytes + 1);
	if (random_below(random, 2))
		return random_below(random, MIN(span, 96));
	for (int tries = 0; tries < 16 && (!tries || !sample->head[offset]); tries++)
		offset = random_below(random, span);
	return offset + random_below(random, 2) * random_below(random, 12);
}

static uint64_t draw_value(uint64_t *random, const struct kind *kind, const struct edit *edit)
{
	uint64_t power = BIT(random_below(random, UINT64_C(8) * edit->width)), borrowed = 0;

	switch (random_below(random, 8)) {
	case 0:
		return 0;
	case 1:
		return UINT64_MAX - random_below(random, 2);
	case 2:
		return power;
	case 3:
		return power - 1;
	case 4:
		memcpy(&borrowed,
		       draw_sample(random, kind)->head + edit->offset % (SAMPLE_BYTES - 8),
		       edit->width);
		return borrowed;
	case 5:
		return random_below(random, 80);
	default:
		return random_below(random, 9);
	}
}

static struct edit draw_edit(uint64_t *random, const struct kind *kind)
{
	static const uint8_t actions[] = {
		EDIT_SET, EDIT_SET, EDIT_SET,  EDIT_SET,    EDIT_SET,
		EDIT_ADD, EDIT_ADD, EDIT_FILL, EDIT_RESIZE, EDIT_COPIES
	};
	const struct sample *sample = draw_sample(random, kind);
	struct edit edit = { .kind = kind->kind };

	edit.nth = random_below(random, 6) ? (uint16_t)sample->nth : EVERY_ONE;
	edit.action = actions[random_below(random, ARRAY_SIZE(actions))];
	edit.width = (uint8_t)BIT(random_below(random, 4));
	edit.offset = draw_offset(random, sample) / edit.width * edit.width;
	edit.value = draw_value(random, kind, &edit);
	if (edit.action == EDIT_FILL)
		edit.value = BIT(8 + random_below(random, 11)) | random_below(random, 256);
	else if (edit.action == EDIT_RESIZE && random_below(random, 2))
		edit.offset = sample->bytes + edit.width * (random_below(random, 5) - 2);
	return edit;
}

static struct rehearsal *find_rehearsal(const struct script *script)
{
	for (uint32_t i = 0; i < rehearsal_count; i++)
		if (rehearsals[i]->scene == script->scene &&
		    rehearsals[i]->moment == script->moment)
			return rehearsals[i];
	return NULL;
}

/* Coming to a moment costs more than a script does, so the mutator stays at each for a while. */
static void keep_to_a_moment(struct script *script, uint64_t *random)
{
	static const struct rehearsal *current;
	static uint64_t scripts;

	if (scripts++ % SCRIPTS_PER_MOMENT == 0)
		current = rehearsals[random_below(random, rehearsal_count)];
	script->scene = current->scene;
	script->moment = current->moment;
}

size_t script_mutate(uint8_t *input, size_t bytes, size_t room, unsigned seed)
{
	size_t head = offsetof(struct script, edits), count, at;
	struct script script = { 0 };
	struct rehearsal *rehearsal;
	uint64_t random = seed;
	const struct kind *kind = NULL;
	struct edit edit;

	REQUIRE(rehearsal_count && room >= sizeof(script));
	bytes = MIN(bytes, sizeof(script));
	memcpy(&script, input, bytes);
	count = (MAX(bytes, head) - head) / sizeof(edit);
	rehearsal = find_rehearsal(&script);
	if (!rehearsal || !random_below(&random, 8)) {
		rehearsal = rehearsals[random_below(&random, rehearsal_count)];
		script = (struct script){ .scene = rehearsal->scene, .moment = rehearsal->moment };
		count = 0;
	}
	if (rehearsal->moment) {
		keep_to_a_moment(&script, &random);
		rehearsal = find_rehearsal(&script);
	}
	/* One edit that ends a conversation hides all after it, so scripts are kept short. */
	while (count > random_below(&random, MOST_EDITS)) {
		at = random_below(&random, count--);
		script.edits[at] = script.edits[count];
	}
	at = count ? random_below(&random, count) : 0;
	if (count && !random_below(&random, 3))
		kind = find_kind(rehearsal, script.edits[at].kind);
	edit = draw_edit(&random,
			 kind ? kind
			      : &rehearsal->kinds[random_below(&random, rehearsal->kind_count)]);
	/* Fields of one message are checked against each other. */
	if (kind)
		edit.nth = script.edits[at].nth;
	script.edits[count++] = edit;
	memcpy(input, &script, head + count * sizeof(edit));
	return head + count * sizeof(edit);
}
