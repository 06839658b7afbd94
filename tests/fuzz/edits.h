/*
 * Most of what a daemon parses means something only in the middle of a conversation. So an input is
 * a script: it names a scene, which is played for real, and lists edits to the messages that pass.
 * The mutator knows those messages from a rehearsal of each scene.
 */
#pragma once

#include "base/util.h"

#define EVERY_ONE UINT16_MAX
#define MOST_EDITS 8

enum edit_action {
	EDIT_SET,    /* `width` bytes at `offset` to `value` */
	EDIT_ADD,    /* `value` to them */
	EDIT_FILL,   /* from `offset` on, with the low byte of `value`, as often as the rest says */
	EDIT_RESIZE, /* to `offset` bytes, as a rest of zeros if that is more */
	EDIT_COPIES, /* deliver it `value` times, which may be never */
	EDIT_ACTIONS,
};

struct edit {
	uint32_t kind; /* of message, as the target numbers them */
	uint16_t nth;  /* of that kind, or EVERY_ONE */
	uint8_t action, width;
	uint64_t offset, value;
};

struct script {
	uint32_t scene;
	uint32_t moment; /* for a target that needs one */
	struct edit edits[MOST_EDITS];
};

/* Any bytes are a script. Its edits apply from now until edits_end(). */
const struct script *edits_begin(const uint8_t *input, size_t bytes);
void edits_end(void);
/* Whether one has been applied since edits_begin(). */
bool edits_were_made(void);

uint32_t kind_of_name(const char *name);
/* Returns whether it was changed. */
bool edit_in_place(uint32_t kind, void *message, size_t bytes);

struct edited {
	void *message; /* to be freed; it has no byte to spare, so a sanitizer sees an overrun */
	size_t bytes;
	unsigned copies;
};

struct edited edit_copy(uint32_t kind, const void *message, size_t bytes);

/* Runs a script with no edits, notes its messages for the mutator, and makes it a seed. */
void script_rehearse(uint32_t scene, uint32_t moment,
		     void (*run)(const uint8_t *input, size_t bytes));
size_t script_mutate(uint8_t *input, size_t bytes, size_t room, unsigned seed);
/* For edits.c: a message has passed. */
void rehearsal_note(uint32_t kind, uint16_t nth, const void *message, size_t bytes);
