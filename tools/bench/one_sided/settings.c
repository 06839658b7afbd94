#include <railyard/moe.h>
#include <railyard/rma.h>
#include <string.h>

#include "tools/bench/settings.h"
#include "tools/cli.h"

#define MOST_THREADS 256
#define MOST_PRESSURE_S 3600
#define PUT_BYTES 64

const char trial_usage[] =
	"\n"
	"put, signal, moe, and barrier with --kind, give p50, p99 and messages a second.\n"
	"Of the flags above they take -n [1000; moe 20], -w [100; moe 2], -N, -c, -T, -J\n"
	"and --json. put takes the sizes too [64].\n"
	"\n"
	"  --pressure SECONDS      checked work, flat out, for this long or -n iterations\n"
	"  -t, --nthreads N        threads of each rank; not for moe [1; with pressure 8]\n"
	"  --contexts N            that the threads share [1; with pressure up to 4]\n"
	"  --ring N                entries in each context's ring [1024]\n"
	"  --api host|device       call rma.h, or poll through device.h [host]\n"
	"  --messages N            put: in each thread's stream [4194304, or 1G of them]\n"
	"  --signal weak|strong    put, signal: what a signal covers [weak]\n"
	"  --kind counting|release|collective|all  barrier: which to time\n"
	"  --team world|node|rail  barrier: who meets [world]\n"
	"  --hidden N              moe: elements of a token [7168]\n"
	"  --experts N             moe: over all ranks [256]\n"
	"  --topk N                moe: experts of each token [8]\n"
	"  --tokens N              moe: of each rank [128]\n"
	"  --format bf16|fp8       moe: of dispatched tokens [bf16]\n"
	"  --cached                moe: reuse the first dispatch's routing\n"
	"  --gate counting|flag|both  moe: combine's gate; both take turns [counting]\n"
	"  --routing uniform|hot   moe: hot sends every token to expert 0 too [uniform]\n";

const char *const barrier_kind_names[] = { "counting", "release", "collective", "all", NULL };
const char *const team_names[] = { "world", "node", "rail", NULL };
const char *const gate_names[] = { "counting", "flag", "both", NULL };
const char *const format_names[] = { "bf16", "fp8", NULL };
const char *const routing_names[] = { "uniform", "hot", NULL };
const char *const strength_names[] = { "weak", "strong", NULL };
const char *const api_names[] = { "host", "device", NULL };

int trial_settings_take(struct trial_settings *trial, int flag)
{
	switch (flag) {
	case 't':
		return cli_number("-t", optarg, 1, MOST_THREADS, &trial->threads);
	case FLAG_PRESSURE:
		return cli_number("--pressure", optarg, 1, MOST_PRESSURE_S, &trial->pressure_s);
	case FLAG_CONTEXTS:
		return cli_number("--contexts", optarg, 1, RAIL_MAX_CONTEXTS, &trial->contexts);
	case FLAG_RING:
		return cli_number("--ring", optarg, 1, RAIL_MAX_RING_ENTRIES, &trial->ring_entries);
	case FLAG_API:
		return cli_choice("--api", optarg, api_names, &trial->uses_device_header);
	case FLAG_MESSAGES:
		return cli_number("--messages", optarg, 1, UINT32_MAX, &trial->messages);
	case FLAG_SIGNAL:
		return cli_choice("--signal", optarg, strength_names, &trial->is_strong);
	case FLAG_KIND:
		return cli_choice("--kind", optarg, barrier_kind_names, &trial->barrier_kind);
	case FLAG_TEAM:
		return cli_choice("--team", optarg, team_names, &trial->team);
	case FLAG_HIDDEN:
		return cli_number("--hidden", optarg, 1, MIB, &trial->hidden);
	case FLAG_EXPERTS:
		return cli_number("--experts", optarg, 1, MIB, &trial->experts);
	case FLAG_TOP_K:
		return cli_number("--topk", optarg, 1, RAIL_MOE_MAX_TOP_K, &trial->top_k);
	case FLAG_TOKENS:
		return cli_number("--tokens", optarg, 1, MIB, &trial->tokens);
	case FLAG_FORMAT:
		return cli_choice("--format", optarg, format_names, &trial->is_fp8);
	case FLAG_GATE:
		return cli_choice("--gate", optarg, gate_names, &trial->gate);
	case FLAG_ROUTING:
		return cli_choice("--routing", optarg, routing_names, &trial->is_hot);
	default:
		trial->is_cached = true;
		return 0;
	}
}

/* The kinds that have a use for a flag. */
static uint64_t users_of(int flag)
{
	const uint64_t threaded = BIT(TRIAL_PUT) | BIT(TRIAL_SIGNAL) | BIT(TRIAL_BARRIER);

	if (flag >= FLAG_HIDDEN)
		return BIT(TRIAL_MOE);
	if (flag >= FLAG_KIND)
		return BIT(TRIAL_BARRIER);
	if (flag == FLAG_SIGNAL)
		return BIT(TRIAL_PUT) | BIT(TRIAL_SIGNAL);
	if (flag == FLAG_MESSAGES)
		return BIT(TRIAL_PUT);
	if (flag >= FLAG_CONTEXTS)
		return threaded;
	if (flag == FLAG_PRESSURE)
		return threaded | BIT(TRIAL_MOE);
	if (flag <= CHAR_MAX && strchr("nwNcTJgt", flag))
		return UINT64_MAX;
	return BIT(TRIAL_NONE) | (flag <= CHAR_MAX && strchr("beif", flag) ? BIT(TRIAL_PUT) : 0);
}

static enum trial_kind kind_of(const char *operation, const bool given[FLAGS_END])
{
	if (strcmp(operation, "barrier") == 0)
		return given[FLAG_KIND] ? TRIAL_BARRIER : TRIAL_NONE;
	if (strcmp(operation, "put") == 0)
		return TRIAL_PUT;
	if (strcmp(operation, "signal") == 0)
		return TRIAL_SIGNAL;
	return strcmp(operation, "moe") == 0 ? TRIAL_MOE : TRIAL_NONE;
}

static int refuse_unused(const struct settings *settings, const struct option *flags,
			 const bool given[FLAGS_END])
{
	const char *name = settings->operation->name;
	enum trial_kind kind = settings->trial.kind;

	for (const struct option *flag = flags; flag->name; flag++) {
		uint64_t users = users_of(flag->val);

		if (!given[flag->val] || (users & BIT(kind)))
			continue;
		if (strcmp(name, "barrier") == 0 && (users & BIT(TRIAL_BARRIER)))
			cli_error("--%s needs a --kind of barrier, such as release", flag->name);
		else
			cli_error("--%s does not apply to %s; see 'railctl bench --help'",
				  flag->name, name);
		return -EINVAL;
	}
	return 0;
}

static void take_defaults(struct settings *settings, const bool given[FLAGS_END])
{
	struct trial_settings *trial = &settings->trial;
	bool is_moe = trial->kind == TRIAL_MOE;

	if (!given['b'])
		settings->min_bytes = MIN(PUT_BYTES, settings->max_bytes);
	if (!given['e'])
		settings->max_bytes = settings->min_bytes;
	if (!given['n'] && trial->pressure_s)
		settings->iterations = 1000000;
	else if (!given['n'] && !is_moe)
		settings->iterations = 1000;
	if (!given['w'])
		settings->warmups = is_moe ? 2 : 100;
	if (!given['t'] && trial->pressure_s && !is_moe &&
	    trial->barrier_kind != BARRIER_COLLECTIVE)
		trial->threads = 8;
	if (!given[FLAG_CONTEXTS] && trial->pressure_s)
		trial->contexts = MIN(trial->threads, 4);
}

static const char *find_conflict(const struct settings *settings)
{
	const struct trial_settings *trial = &settings->trial;

	if (trial->threads > 1 && (trial->kind == TRIAL_NONE || trial->kind == TRIAL_MOE))
		return "-t can only be 1: each rank is a process, so launch more";
	if (trial->contexts > trial->threads)
		return "a thread posts on one context, so --contexts cannot exceed -t";
	if (trial->pressure_s && (!settings->checks || !settings->cycles || trial->messages))
		return "--pressure is checked and bounded, so -c 0, -N 0 and --messages do not "
		       "apply";
	if (trial->barrier_kind == BARRIER_COLLECTIVE &&
	    (trial->threads > 1 || trial->team != RAIL_TEAM_WORLD))
		return "the collective barrier is the world's, and one thread calls it";
	if (trial->top_k > trial->experts)
		return "a token's experts differ, so --topk cannot exceed --experts";
	return NULL;
}

int trial_settings_settle(struct settings *settings, const struct option *flags,
			  const bool given[FLAGS_END])
{
	const char *conflict;

	settings->trial.kind = kind_of(settings->operation->name, given);
	if (refuse_unused(settings, flags, given) < 0)
		return -EINVAL;
	if (settings->trial.kind != TRIAL_NONE)
		take_defaults(settings, given);
	conflict = find_conflict(settings);
	if (conflict)
		cli_error("%s", conflict);
	return conflict ? -EINVAL : 0;
}
