/* railctl run: its flags. */
#include <railyard/rail.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/run/launch.h"

static const char usage[] =
	"Usage: railctl run -n RANKS [FLAG]... -- PROGRAM [ARGUMENT]...\n"
	"Run RANKS copies of PROGRAM on this machine. If one fails, end them all.\n"
	"\n"
	"  -n, --ranks RANKS        how many ranks\n"
	"  --nodes N                start N private daemons, joined over loopback [1]\n"
	"  --set SECTION.KEY=VALUE  a setting for those daemons; may be repeated\n"
	"  --dir DIR                use the daemon that is running in DIR instead\n"
	"                           [$RAIL_DIR, unless --nodes is given]\n"
	"  --may-lose N             go on, and succeed, if at most N ranks fail [0]\n"
	"  --round-robin            deal ranks out to nodes in turn, not in blocks\n"
	"  --bind auto|none         divide the CPUs among nodes and ranks [auto]\n"
	"  -v, --verbose            show placement, and the daemons' logs as they grow\n"
	"\n"
	"Each rank gets RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE, RAIL_DIR,\n"
	"RAIL_ROOT and RAIL_LAUNCH_ID, and unless they are set MASTER_ADDR and\n"
	"MASTER_PORT, for PyTorch. Rank 0 gets standard input.\n";

enum {
	FLAG_NODES = FLAG_OWN,
	FLAG_SET,
	FLAG_MAY_LOSE,
	FLAG_ROUND_ROBIN,
	FLAG_BIND
};

static const struct option flags[] = {
	{ "ranks", required_argument, NULL, 'n' },
	{ "nodes", required_argument, NULL, FLAG_NODES },
	{ "set", required_argument, NULL, FLAG_SET },
	DIR_FLAG,
	{ "may-lose", required_argument, NULL, FLAG_MAY_LOSE },
	{ "round-robin", no_argument, NULL, FLAG_ROUND_ROBIN },
	{ "bind", required_argument, NULL, FLAG_BIND },
	{ "verbose", no_argument, NULL, 'v' },
	HELP_FLAG,
	{ 0 },
};

static int refuse(const char *reason)
{
	cli_error("%s; see 'railctl run --help'", reason);
	return -EINVAL;
}

static int take_flag(struct launch *launch, int flag)
{
	static const char *const bindings[] = { "auto", "none", NULL };
	uint64_t number = 0;
	unsigned choice = 0;
	int r = 0;

	switch (flag) {
	case 'n':
		r = cli_number("-n", optarg, 1, RAIL_MAX_RANKS, &number);
		launch->ranks = (uint32_t)number;
		break;
	case FLAG_NODES:
		r = cli_number("--nodes", optarg, 1, LAUNCH_MAX_NODES, &number);
		launch->nodes = (uint32_t)number;
		break;
	case FLAG_SET:
		if (launch->setting_count == LAUNCH_MAX_SETTINGS)
			return refuse("--set may be given 64 times at most");
		launch->settings[launch->setting_count++] = optarg;
		break;
	case FLAG_MAY_LOSE:
		r = cli_number("--may-lose", optarg, 0, RAIL_MAX_RANKS - 1, &number);
		launch->may_lose = (uint32_t)number;
		break;
	case FLAG_ROUND_ROBIN:
		launch->round_robin = true;
		break;
	case FLAG_BIND:
		r = cli_choice("--bind", optarg, bindings, &choice);
		launch->bind = choice == 0;
		break;
	case 'v':
		launch->verbose = true;
		break;
	}
	return r;
}

static int settle(struct launch *launch)
{
	const char *inherited_dir = getenv("RAIL_DIR");

	if (!launch->ranks)
		return refuse("say how many ranks to run, with -n RANKS");
	if (!launch->program[0])
		return refuse("name the program to run, after --");
	if (launch->may_lose >= launch->ranks)
		return refuse("--may-lose must be less than -n, so that some rank has to finish");
	if (launch->nodes && launch->shared_dir)
		return refuse("--dir uses a running daemon and --nodes starts new ones; give one");
	if (!launch->nodes && !launch->shared_dir && inherited_dir && *inherited_dir)
		launch->shared_dir = inherited_dir;
	if (launch->shared_dir && launch->setting_count)
		return refuse(
			"--set cannot change the running daemon that --dir or RAIL_DIR names; "
			"--nodes 1 starts a private one");
	launch->nodes = MAX(launch->nodes, 1);
	return 0;
}

int run_main(int argc, char **argv)
{
	struct flag_reader reader = {
		.usage = usage, .letters = "+:n:vh", .flags = flags, .takes_words = true
	};
	struct launch launch = { .bind = true };
	int flag;

	while ((flag = flags_next(&reader, argc, argv)))
		if (take_flag(&launch, flag) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	launch.shared_dir = reader.dir;
	launch.program = argv + optind;
	return settle(&launch) < 0 ? EXIT_USAGE : launch_run(&launch);
}
