#include "tests/fuzz/edits.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#include "tests/fuzz/target.h"

#define MOST_KINDS 2048
#define MOST_GROWTH 512
#define MOST_COPIES 3
/* An edit to every one ends here, or it could keep two daemons answering each other for ever. */
#define MOST_ALIKE 512

static struct {
	struct script script;
	size_t count;
	bool is_on, were_made;
	struct tally {
		uint32_t kind;
		uint16_t passed;
	} tallies[MOST_KINDS];
} edits;

const struct script *edits_begin(const uint8_t *input, size_t bytes)
{
	size_t head = offsetof(struct script, edits);

	memset(&edits, 0, sizeof(edits));
	bytes = MIN(bytes, sizeof(edits.script));
	memcpy(&edits.script, input, bytes);
	edits.count = (MAX(bytes, head) - head) / sizeof(struct edit);
	edits.is_on = true;
	return &edits.script;
}

void edits_end(void)
{
	edits.is_on = false;
}

bool edits_were_made(void)
{
	return edits.were_made;
}

static uint16_t count_passing(uint32_t kind)
{
	struct tally *tally = &edits.tallies[kind % (MOST_KINDS - 1)];

	while (tally->passed && tally->kind != kind)
		tally = edits.tallies + (tally + 1 - edits.tallies) % MOST_KINDS;
	tally->kind = kind;
	if (tally->passed == EVERY_ONE)
		return EVERY_ONE;
	return tally->passed++;
}

static void change_bytes(const struct edit *edit, uint8_t *message, size_t bytes)
{
	size_t offset = edit->offset % bytes, left = bytes - offset;
	size_t width = MIN(MIN(edit->width, sizeof(uint64_t)), left);
	uint64_t word = 0;

	if (edit->action == EDIT_FILL) {
		memset(message + offset, (uint8_t)edit->value, MIN(edit->value >> 8, left));
		return;
	}
	if (edit->action == EDIT_ADD)
		memcpy(&word, message + offset, width);
	word += edit->value;
	memcpy(message + offset, &word, width);
}

static void resize(struct edited *edited, size_t bytes)
{
	void *message = calloc(1, bytes); /* NOLINT(clang-analyzer-optin.portability.UnixAPI) */

	REQUIRE(message);
	memcpy(message, edited->message, MIN(bytes, edited->bytes));
	free(edited->message);
	edited->message = message;
	edited->bytes = bytes;
}

static bool apply(uint32_t kind, struct edited *edited, bool is_copy)
{
	bool is_changed = false;
	uint16_t nth;

	if (!edits.is_on)
		return false;
	nth = count_passing(kind);
	rehearsal_note(kind, nth, edited->message, edited->bytes);
	for (const struct edit *edit = edits.script.edits; edit < edits.script.edits + edits.count;
	     edit++) {
		if (edit->kind != kind ||
		    (edit->nth == EVERY_ONE ? nth >= MOST_ALIKE : edit->nth != nth))
			continue;
		if (edit->action <= EDIT_FILL && edited->bytes)
			change_bytes(edit, edited->message, edited->bytes);
		else if (edit->action == EDIT_RESIZE && is_copy)
			resize(edited, edit->offset % (edited->bytes + MOST_GROWTH));
		/* If every one were repeated, so would their answers be, without end. */
		else if (edit->action == EDIT_COPIES && is_copy)
			edited->copies =
				edit->nth == EVERY_ONE ? 0 : edit->value % (MOST_COPIES + 1);
		else
			continue;
		is_changed = edits.were_made = true;
	}
	return is_changed;
}

bool edit_in_place(uint32_t kind, void *message, size_t bytes)
{
	return apply(kind, &(struct edited){ .message = message, .bytes = bytes }, false);
}

struct edited edit_copy(uint32_t kind, const void *message, size_t bytes)
{
	struct edited edited = { malloc(bytes), bytes, 1 };

	REQUIRE(edited.message);
	if (bytes)
		memcpy(edited.message, message, bytes);
	apply(kind, &edited, true);
	return edited;
}

uint32_t kind_of_name(const char *name)
{
	uint32_t kind;
	uint8_t hash[crypto_shorthash_BYTES];

	crypto_shorthash(hash, (const uint8_t *)name, strlen(name),
			 (const uint8_t[crypto_shorthash_KEYBYTES]){ 0 });
	memcpy(&kind, hash, sizeof(kind));
	return kind;
}
