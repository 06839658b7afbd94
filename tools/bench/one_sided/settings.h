/* The flags of the one-sided operations, which nccl-tests does not have. */
#pragma once

#include <getopt.h>

#include "base/util.h"

enum trial_kind {
	TRIAL_NONE, /* a collective or a message, timed as nccl-tests does */
	TRIAL_PUT,
	TRIAL_SIGNAL,
	TRIAL_BARRIER,
	TRIAL_MOE,
};

/* Each list of names ends with NULL. The last choice of kinds and of gates is all the others. */
extern const char *const barrier_kind_names[],
	*const team_names[], *const gate_names[], *const format_names[],
							  *const routing_names[],
								  *const strength_names[],
									  *const api_names[];

enum {
	BARRIER_COLLECTIVE = 2, /* after those of rail_barrier_kind */
	BARRIER_KINDS
};

enum {
	GATE_COUNTING,
	GATE_FLAG,
	GATES
};

struct trial_settings {
	enum trial_kind kind;
	uint64_t threads, contexts, ring_entries;
	uint64_t messages;   /* of each thread's stream; zero to suit the size */
	uint64_t pressure_s; /* zero for none */
	unsigned is_strong, uses_device_header;
	unsigned barrier_kind, team;
	uint64_t hidden, experts, top_k, tokens;
	unsigned is_fp8, gate, is_hot;
	bool is_cached;
};

enum trial_flag {
	FLAG_PRESSURE = 300,
	FLAG_CONTEXTS,
	FLAG_RING,
	FLAG_API,
	FLAG_MESSAGES,
	FLAG_SIGNAL,
	FLAG_KIND,
	FLAG_TEAM,
	FLAG_HIDDEN,
	FLAG_EXPERTS,
	FLAG_TOP_K,
	FLAG_TOKENS,
	FLAG_FORMAT,
	FLAG_CACHED,
	FLAG_GATE,
	FLAG_ROUTING,
	FLAGS_END,
};

struct settings;

extern const char trial_usage[];

/* As elsewhere in the settings, errors have been printed. */
int trial_settings_take(struct trial_settings *trial, int flag);
/* Finds the kind, refuses flags that it has no use for and gives the others its defaults. */
int trial_settings_settle(struct settings *settings, const struct option *flags,
			  const bool given[FLAGS_END]);
