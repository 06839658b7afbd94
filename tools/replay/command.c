/* railctl replay: one rank's life. Rank 0 loads and checks every trace, and reports. */
#include <stdio.h>
#include <stdlib.h>

#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/replay/deal.h"
#include "tools/replay/files.h"
#include "tools/replay/player.h"
#include "tools/replay/report.h"

#define MOST_SCALE 1000

static const char usage[] =
	"Usage: railctl run -n RANKS [--nodes N] -- railctl replay PREFIX [FLAG]...\n"
	"Run the Chakra traces PREFIX.0.et, PREFIX.1.et and so on, plain or gzipped, and\n"
	"report their communication time. RANKS is the number of files, which rank 0\n"
	"reads. mpirun, srun and torchrun can launch it too.\n"
	"\n"
	"  --compute-scale FACTOR  multiplies the time of compute nodes; 0 drops it [1]\n"
	"  --max-buffer SIZE       the most that each of a rank's two buffers takes [4G]\n"
	"  --check                 only check the traces; needs no launcher or daemon\n"
	"  --json                  print JSON instead of the tables\n";

struct replay {
	double compute_scale;
	bool only_checks, json;

	struct traces traces;
	rail_client *client;
	rail_comm *world;
	int rank;
	struct program program;
	struct tally *tallies;
	struct fault fault;
};

/* For waits that last as long as rank 0 loads, or as the slowest rank runs. A death ends them. */
static const rail_options patient = { .size = sizeof(patient), .timeout_ns = RAIL_NO_TIMEOUT };

enum {
	FLAG_COMPUTE_SCALE = FLAG_OWN,
	FLAG_MAX_BUFFER,
	FLAG_CHECK,
};

static int take_scale(double *scale)
{
	char *end;

	*scale = strtod(optarg, &end);
	if (end != optarg && !*end && *scale >= 0 && *scale <= MOST_SCALE)
		return 0;
	cli_error("--compute-scale takes a number from 0 to %d, such as 0.5, not '%s'", MOST_SCALE,
		  optarg);
	return -EINVAL;
}

static int take_flag(struct replay *replay, int flag)
{
	if (flag == FLAG_COMPUTE_SCALE)
		return take_scale(&replay->compute_scale);
	if (flag == FLAG_MAX_BUFFER)
		return cli_size("--max-buffer", optarg, 1, 1024 * GIB,
				&replay->traces.most_buffer_bytes);
	replay->only_checks = true;
	return 0;
}

/* Returns an exit status, having printed any error. `launched` is zero without a launcher. */
static int load(struct replay *replay, int launched)
{
	const char *prefix = replay->traces.prefix;
	int files = files_count(prefix, &replay->fault);

	if (files > 0 && files != launched && !replay->only_checks) {
		fault_set(&replay->fault, -EINVAL, "%s has traces of %d rank%s, ", prefix, files,
			  files == 1 ? "" : "s");
		if (launched)
			fault_append(&replay->fault, "but the job has %d", launched);
		else
			fault_append(&replay->fault, "and replay needs a launcher");
		cli_error("%s. Try: railctl run -n %d -- railctl replay %s", replay->fault.text,
			  files, prefix);
		return EXIT_USAGE;
	}
	replay->traces.ranks = (uint32_t)MAX(files, 0);
	if (files > 0 && traces_load(&replay->traces, &replay->fault) >= 0)
		return EXIT_SUCCESS;
	cli_error("%s", replay->fault.text);
	return EXIT_FAILURE;
}

static int report(struct replay *replay)
{
	int r = 0;

	if (replay->json)
		r = report_json(&replay->traces, replay->tallies, &replay->fault);
	else
		report_text(&replay->traces, replay->tallies);
	fflush(stdout);
	return r;
}

static int join(struct replay *replay)
{
	const rail_comm_options options = { .size = sizeof(options), .name = "replay-setup" };
	int r = rail_attach(NULL, &replay->client);

	if (r >= 0)
		r = rail_comm_join_env(replay->client, &options, &replay->world);
	if (r >= 0)
		replay->rank = rail_comm_rank(replay->world);
	return r;
}

static int play_and_report(struct replay *replay)
{
	struct fault *fault = &replay->fault;
	struct tally own;
	int r;

	if (replay->rank == 0) {
		replay->tallies = calloc(replay->traces.ranks, sizeof(*replay->tallies));
		if (!replay->tallies)
			return out_of_memory(fault);
	}
	r = deal_programs(replay->world, &replay->traces, &replay->program, fault);
	if (r >= 0)
		r = play_program(replay->client, replay->world, &replay->program,
				 replay->compute_scale, &own, fault);
	if (r >= 0)
		r = from_library(rail_gather(replay->world, &own, replay->tallies, sizeof(own),
					     RAIL_U8, 0, &patient, NULL),
				 fault);
	if (r >= 0 && replay->rank == 0)
		r = report(replay);
	return r < 0 ? r : from_library(rail_barrier(replay->world, &patient, NULL), fault);
}

static int perform(struct replay *replay)
{
	int32_t status = EXIT_SUCCESS;
	int r;

	if (join(replay) < 0) {
		cli_error("%s", rail_last_error());
		return EXIT_FAILURE;
	}
	if (replay->rank == 0)
		status = load(replay, rail_comm_size(replay->world));
	r = from_library(
		rail_broadcast(replay->world, &status, &status, 1, RAIL_I32, 0, &patient, NULL),
		&replay->fault);
	if (r >= 0 && status == EXIT_SUCCESS)
		r = play_and_report(replay);
	if (r >= 0)
		return status;
	cli_error("rank %d: %s", replay->rank, replay->fault.text);
	return EXIT_FAILURE;
}

static int check(struct replay *replay)
{
	int status = load(replay, 0);

	if (status != EXIT_SUCCESS || report(replay) >= 0)
		return status;
	cli_error("%s", replay->fault.text);
	return EXIT_FAILURE;
}

int replay_main(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "compute-scale", required_argument, NULL, FLAG_COMPUTE_SCALE },
		{ "max-buffer", required_argument, NULL, FLAG_MAX_BUFFER },
		{ "check", no_argument, NULL, FLAG_CHECK },
		JSON_FLAG,
		HELP_FLAG,
		{ 0 },
	};
	struct flag_reader reader = {
		.usage = usage, .letters = ":h", .flags = flags, .takes_words = true
	};
	struct replay replay = { .compute_scale = 1, .traces.most_buffer_bytes = 4 * GIB };
	int flag, status;

	while ((flag = flags_next(&reader, argc, argv)))
		if (take_flag(&replay, flag) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	if (optind != argc - 1) {
		cli_error("replay takes one prefix, such as 'run' for run.0.et and run.1.et");
		return EXIT_USAGE;
	}
	replay.traces.prefix = argv[optind];
	replay.json = reader.as_json;
	status = replay.only_checks || !cli_is_launched() ? check(&replay) : perform(&replay);
	if (replay.world)
		rail_comm_destroy(replay.world);
	if (replay.client)
		rail_detach(replay.client);
	traces_release(&replay.traces);
	program_release(&replay.program);
	free(replay.tallies);
	return status;
}
