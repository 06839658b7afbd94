/* railctl bench's flags, which follow nccl-tests. */
#pragma once

#include "tools/bench/one_sided/settings.h"
#include "tools/bench/operation.h"
#include "tools/flags.h"

#define EVERY_ROOT UINT64_MAX

/* Whose time is reported, numbered as nccl-tests' -a. */
enum statistic {
	STATISTIC_RANK_0,
	STATISTIC_MEAN,
	STATISTIC_MIN,
	STATISTIC_MAX,
};

/* Where the buffers come from. */
enum buffer_source {
	FROM_RAIL,
	FROM_MALLOC,
	FROM_RAIL_ON_DEVICE,
	FROM_CUDA_MALLOC,
};

extern const char *const buffer_source_names[];

struct settings {
	const struct operation *operation;
	uint64_t min_bytes, max_bytes;
	uint64_t step_bytes, step_factor; /* a factor above one wins */
	uint64_t iterations, warmups, group_size, checks;
	uint64_t cycles;     /* zero for no end */
	uint64_t types, ops; /* bit masks */
	uint64_t root;
	uint64_t statistic, blocking;
	uint64_t misalignment; /* elements */
	uint64_t timeout_s;    /* zero for the library's default */
	uint64_t gpu, graph_launches;
	enum buffer_source memory;
	bool exact, json;
	const char *json_path;
	struct trial_settings trial;
};

enum {
	FLAG_MEMORY = FLAG_OWN,
	FLAG_EXACT,
	FLAG_GPU,
};

static inline bool settings_use_gpu(const struct settings *settings)
{
	return settings->memory >= FROM_RAIL_ON_DEVICE;
}

enum {
	SETTINGS_HELP_SHOWN = 1
};

/* Zero, SETTINGS_HELP_SHOWN, or an error that has been printed. */
int settings_parse(struct settings *settings, int argc, char **argv);
/* The checks that need the number of ranks. */
int settings_fit(const struct settings *settings, int ranks);
uint64_t settings_next_size(const struct settings *settings, uint64_t bytes);
