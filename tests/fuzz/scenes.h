/* Short runs of jobs on nodes, which between them have every kind of message pass. */
#pragma once

#include "tests/fuzz/ranks.h"

#define FOUR_TIMES(text) text text text text
/* With an id of 128 bytes. */
#define CHECKUP_OF_N1 "checkup 127.0.0.1 7001 1 " FOUR_TIMES(FOUR_TIMES("0123456789abcdef")) "\n"

enum scene {
	SCENE_REQUESTS, /* one of each, on client.sock */
	SCENE_ONE_NODE,
	SCENE_COLLECTIVES,
	SCENE_MESSAGES,
	SCENE_ONE_SIDED,
	SCENE_GRAPHS,
	SCENE_TROUBLE, /* a stall, questions about it, and a death */
	SCENE_RELAYS,
	SCENES,
};

static inline uint32_t scene_on(enum scene scene, enum hardware kind)
{
	return scene + SCENES * kind;
}

/* Any number names a scene and its hardware. */
void scene_set(uint32_t scene);
/* Ends with the ranks gone. */
void scene_play(uint32_t scene);
/* Requires that a new job can run, with no more edits, and then that nothing is left charged. */
void scene_require_health(void);

/* For scenes.c. */
void play_requests(void);
void play_one_sided(void);
void play_graphs(void);
void expect_success(void);
