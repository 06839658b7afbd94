/* What the nodes have beside TCP and host memory: the tests' models of NICs, or their stand-in
 * GPUs. */
#pragma once

#include "gpu/device.h"

#define HARDWARE_GPU_COUNT 2

enum hardware {
	HARDWARE_NONE,
	HARDWARE_VERBS,
	HARDWARE_OFI,
	HARDWARE_GPUS,
	HARDWARES,
};

extern enum hardware hardware;
/* Open for good, once HARDWARE_GPUS has been fitted. */
extern struct gpu *hardware_gpus[HARDWARE_GPU_COUNT];

/* Before the nodes start. */
void hardware_fit(enum hardware kind);
/* The last lines of a config's [node], and the first of its [link]. */
const char *hardware_settings(void);
/* The GPUs have threads that take no turns, so the clock must wait for their work. */
void hardware_settle(void);
