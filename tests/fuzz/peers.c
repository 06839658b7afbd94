/*
 * All that a daemon hears from one that has proved the key: its introduction, letters, and the
 * records and frames of a link. Such a peer can fail jobs, but must not corrupt or hang the daemon.
 */
#include <stdlib.h>

#include "daemon/peers/handshake.h"
#include "daemon/peers/mail.h"
#include "proxy/engine/wire.h"
#include "proxy/link/wire.h"
#include "proxy/transport/tcp_stream.h"
#include "tests/fuzz/links.h"
#include "tests/fuzz/scenes.h"

enum layer {
	LAYER_INTRODUCTION = 1,
	LAYER_LETTER_HEADER,
	LAYER_LETTER,
	LAYER_RECORD,
	LAYER_LINK,
	LAYER_ENGINE,
};

static bool is_playing;

static uint32_t kind_of(enum layer layer, uint32_t kind, uint32_t inner)
{
	return (uint32_t)layer << 16 | (kind & 0xff) << 8 | (inner & 0xff);
}

static uint32_t word_at(const void *message, size_t bytes, size_t offset)
{
	uint32_t word = 0;

	if (offset + sizeof(word) <= bytes)
		memcpy(&word, (const char *)message + offset, sizeof(word));
	return word;
}

WRAP(handshake_prove, void)(struct handshake *handshake, const struct introduction *introduction)
{
	struct introduction edited = *introduction;

	if (is_playing) {
		edit_in_place(kind_of(LAYER_INTRODUCTION, edited.purpose, 0), &edited.card,
			      sizeof(edited.card));
		edit_in_place(kind_of(LAYER_INTRODUCTION, edited.purpose, 1), &edited.session,
			      sizeof(edited) - offsetof(struct introduction, session));
	}
	REAL(handshake_prove)(handshake, &edited);
}

/* Most letters begin with a kind of their own. These two have a key or a serial before it. */
static uint32_t kind_of_letter(const struct letter *letter)
{
	uint32_t kind = letter->header.kind;
	size_t offset = kind == PEER_NOTICE || kind == PEER_CHECKUP ? sizeof(uint64_t) : 0;

	return kind_of(LAYER_LETTER, kind, word_at(letter->body, letter->header.bytes, offset));
}

WRAP(outbox_post, void)(struct outbox *outbox, struct letter *letter)
{
	uint32_t kind = letter->header.kind;
	struct edited edited;

	if (!is_playing) {
		REAL(outbox_post)(outbox, letter);
		return;
	}
	edited = edit_copy(kind_of_letter(letter), letter->body, letter->header.bytes);
	edit_in_place(kind_of(LAYER_LETTER_HEADER, 0, 0), &kind, sizeof(kind));
	while (edited.copies--)
		REAL(outbox_post)(outbox, letter_new(kind, edited.message, edited.bytes));
	free(edited.message);
	free(letter);
}

WRAP(tcp_output_add, bool)
(struct tcp_output *output, struct tcp_record record, const void *head, size_t head_bytes,
 const void *body, size_t body_bytes)
{
	if (is_playing)
		edit_in_place(kind_of(LAYER_RECORD, !!(record.bytes & TCP_RECORD_CHUNK), 0),
			      &record, sizeof(record));
	return REAL(tcp_output_add)(output, record, head, head_bytes, body, body_bytes);
}

static void edit_frame(void (*deliver)(void *owner, const void *data, size_t bytes), void *owner,
		       const void *data, size_t bytes)
{
	size_t inner = sizeof(struct link_header) + offsetof(struct frame, from);
	uint16_t kind = (uint16_t)word_at(data, bytes, offsetof(struct link_header, kind));
	struct edited edited = edit_copy(
		kind == LINK_HOST ? kind_of(LAYER_ENGINE, word_at(data, bytes, inner) >> 16, 0)
				  : kind_of(LAYER_LINK, kind, 0),
		data, bytes);

	/* A transport delivers nothing longer, and nothing once the link has closed it. */
	if (edited.copies && edited.bytes <= TRANSPORT_FRAME_BYTES)
		deliver(owner, edited.message, edited.bytes);
	free(edited.message);
}

static void run(const uint8_t *input, size_t bytes)
{
	const struct script *script = edits_begin(input, bytes);

	is_playing = true;
	links_tap = edit_frame;
	scene_set(script->scene);
	scene_play(script->scene);
	edits_end();
	turns_pass(2 * LINK_TIMEOUT_NS);
	nodes_stop();
}

static void sow(void)
{
	for (uint32_t scene = 0; scene < SCENES; scene++)
		if (scene != SCENE_ONE_NODE)
			script_rehearse(scene, 0, run);
	for (enum scene scene = SCENE_COLLECTIVES; scene <= SCENE_ONE_SIDED; scene++)
		for (enum hardware kind = HARDWARE_VERBS; kind <= HARDWARE_GPUS; kind++)
			script_rehearse(scene_on(scene, kind), 0, run);
}

const struct target peers_target = { "peers", sow, run, .takes_edits = true };
