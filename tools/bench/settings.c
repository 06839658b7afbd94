#include "tools/bench/settings.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

#include "base/element.h"
#include "base/fault.h"
#include "tools/bench/device.h"
#include "tools/cli.h"

#define MOST_BYTES (1024 * GIB)
#define MOST_REPEATS 1000000000
#define MOST_PER_GROUP 256
#define DEFAULT_BYTES (32 * MIB)
#define UNSET UINT64_MAX

const char *const buffer_source_names[] = { "rail", "malloc", "device", "cudamalloc", NULL };

static const char usage[] =
	"Usage: railctl run -n RANKS [--nodes N] -- railctl bench OP [FLAG]...\n"
	"Time and check one operation. mpirun, srun and torchrun can launch it too.\n"
	"\n"
	"OP: allreduce reduce broadcast allgather allgatherv reduce_scatter alltoall\n"
	"    alltoallv gather scatter barrier sendrecv pingpong put signal moe\n"
	"\n"
	"  -b, --minbytes SIZE     first size, such as 8, 4K or 64M [32M]\n"
	"  -e, --maxbytes SIZE     last size [32M]\n"
	"  -i, --stepbytes SIZE    added to one size to get the next [1M]\n"
	"  -f, --stepfactor N      multiplies one size to get the next, instead\n"
	"  -n, --iters N           timed iterations [20]\n"
	"  -w, --warmup_iters N    untimed iterations before them [1]\n"
	"  -m, --agg_iters N       calls that one iteration posts as a group [1]\n"
	"  -N, --run_cycles N      sweeps; 0 never ends [1]\n"
	"  -o, --op OP             sum prod max min avg mulsum and or xor, or all [sum]\n"
	"  -d, --datatype TYPE     int8 uint8 int32 uint32 int64 uint64 half float\n"
	"                          double bfloat16 f8e4m3 f8e5m2, or all [float]\n"
	"  -r, --root RANK         a rank, or all [0]\n"
	"  -c, --check N           checked calls for each result [1]\n"
	"  -a, --average N         whose time: 0 rank 0, 1 mean, 2 min, 3 max [1]\n"
	"  -z, --blocking 0|1      0 keeps up to 16 calls in flight [1]\n"
	"  -u, --unalign N         start the buffers N elements past a page boundary [0]\n"
	"  -T, --timeout SECONDS   fail a join or an operation that stalls this long\n"
	"  -J, --output_file FILE  write the results as JSON too\n"
	"  --json                  print JSON instead of the table\n"
	"  --memory rail|malloc|device|cudamalloc\n"
	"                          where the buffers come from; the last two are on a\n"
	"                          GPU, zero-copy and staged [rail]\n"
	"  --gpu N                 which GPU [the local rank, modulo their number]\n"
	"  -G, --cudagraph N       capture the iterations, and time N launches [0]\n"
	"  --exact                 reduce in exact mode\n";

static const char letters[] = ":b:e:i:f:n:w:m:N:o:d:r:c:a:z:u:T:J:g:t:G:h";
static const struct option flags[] = {
	{ "minbytes", required_argument, NULL, 'b' },
	{ "maxbytes", required_argument, NULL, 'e' },
	{ "stepbytes", required_argument, NULL, 'i' },
	{ "stepfactor", required_argument, NULL, 'f' },
	{ "iters", required_argument, NULL, 'n' },
	{ "warmup_iters", required_argument, NULL, 'w' },
	{ "agg_iters", required_argument, NULL, 'm' },
	{ "run_cycles", required_argument, NULL, 'N' },
	{ "op", required_argument, NULL, 'o' },
	{ "datatype", required_argument, NULL, 'd' },
	{ "root", required_argument, NULL, 'r' },
	{ "check", required_argument, NULL, 'c' },
	{ "average", required_argument, NULL, 'a' },
	{ "blocking", required_argument, NULL, 'z' },
	{ "unalign", required_argument, NULL, 'u' },
	{ "timeout", required_argument, NULL, 'T' },
	{ "output_file", required_argument, NULL, 'J' },
	{ "ngpus", required_argument, NULL, 'g' },
	{ "nthreads", required_argument, NULL, 't' },
	JSON_FLAG,
	{ "memory", required_argument, NULL, FLAG_MEMORY },
	{ "gpu", required_argument, NULL, FLAG_GPU },
	{ "cudagraph", required_argument, NULL, 'G' },
	{ "exact", no_argument, NULL, FLAG_EXACT },
	{ "pressure", required_argument, NULL, FLAG_PRESSURE },
	{ "contexts", required_argument, NULL, FLAG_CONTEXTS },
	{ "ring", required_argument, NULL, FLAG_RING },
	{ "api", required_argument, NULL, FLAG_API },
	{ "messages", required_argument, NULL, FLAG_MESSAGES },
	{ "signal", required_argument, NULL, FLAG_SIGNAL },
	{ "kind", required_argument, NULL, FLAG_KIND },
	{ "team", required_argument, NULL, FLAG_TEAM },
	{ "hidden", required_argument, NULL, FLAG_HIDDEN },
	{ "experts", required_argument, NULL, FLAG_EXPERTS },
	{ "topk", required_argument, NULL, FLAG_TOP_K },
	{ "tokens", required_argument, NULL, FLAG_TOKENS },
	{ "format", required_argument, NULL, FLAG_FORMAT },
	{ "cached", no_argument, NULL, FLAG_CACHED },
	{ "gate", required_argument, NULL, FLAG_GATE },
	{ "routing", required_argument, NULL, FLAG_ROUTING },
	HELP_FLAG,
	{ 0 },
};

/* `names` has room for "all" and the terminator after its `count` entries. */
static int choose_one_or_all(const char *flag, const char **names, unsigned count, uint64_t *mask)
{
	unsigned choice;

	names[count] = "all";
	names[count + 1] = NULL;
	if (cli_choice(flag, optarg, names, &choice) < 0)
		return -EINVAL;
	*mask = choice == count ? low_bits(count) : BIT(choice);
	return 0;
}

static int choose_types(uint64_t *types)
{
	const char *names[ELEMENT_TYPES + 2];

	for (unsigned type = 0; type < ELEMENT_TYPES; type++)
		names[type] = element_name(type);
	return choose_one_or_all("-d", names, ELEMENT_TYPES, types);
}

static int choose_ops(uint64_t *ops)
{
	const char *names[REDUCTIONS + 2];

	for (unsigned op = 0; op < REDUCTIONS; op++)
		names[op] = reduction_name(op);
	return choose_one_or_all("-o", names, REDUCTIONS, ops);
}

static int choose_root(uint64_t *root)
{
	if (strcmp(optarg, "all") != 0 && strcmp(optarg, "-1") != 0)
		return cli_number("-r", optarg, 0, RAIL_MAX_RANKS - 1, root);
	*root = EVERY_ROOT;
	return 0;
}

static int choose_memory(enum buffer_source *memory)
{
	unsigned kind = 0;
	int r = cli_choice("--memory", optarg, buffer_source_names, &kind);

	*memory = (enum buffer_source)kind;
	return r;
}

static int take_flag(struct settings *settings, int flag)
{
	switch (flag) {
	case 'b':
		return cli_size("-b", optarg, 0, MOST_BYTES, &settings->min_bytes);
	case 'e':
		return cli_size("-e", optarg, 0, MOST_BYTES, &settings->max_bytes);
	case 'i':
		return cli_size("-i", optarg, 1, MOST_BYTES, &settings->step_bytes);
	case 'f':
		return cli_number("-f", optarg, 1, MIB, &settings->step_factor);
	case 'n':
		return cli_number("-n", optarg, 1, MOST_REPEATS, &settings->iterations);
	case 'w':
		return cli_number("-w", optarg, 0, MOST_REPEATS, &settings->warmups);
	case 'm':
		return cli_number("-m", optarg, 1, MOST_PER_GROUP, &settings->group_size);
	case 'N':
		return cli_number("-N", optarg, 0, MOST_REPEATS, &settings->cycles);
	case 'o':
		return choose_ops(&settings->ops);
	case 'd':
		return choose_types(&settings->types);
	case 'r':
		return choose_root(&settings->root);
	case 'c':
		return cli_number("-c", optarg, 0, MOST_REPEATS, &settings->checks);
	case 'a':
		return cli_number("-a", optarg, 0, STATISTIC_MAX, &settings->statistic);
	case 'z':
		return cli_number("-z", optarg, 0, 1, &settings->blocking);
	case 'u':
		return cli_number("-u", optarg, 0, MIB, &settings->misalignment);
	case 'T':
		return cli_number("-T", optarg, 0, MOST_REPEATS, &settings->timeout_s);
	case 'J':
		settings->json_path = optarg;
		return 0;
	case 'g':
		if (strcmp(optarg, "1") == 0)
			return 0;
		cli_error("-g can only be 1: each rank is a process, so launch more");
		return -EINVAL;
	case FLAG_MEMORY:
		return choose_memory(&settings->memory);
	case FLAG_GPU:
		return cli_number("--gpu", optarg, 0, GPU_MOST_DEVICES - 1, &settings->gpu);
	case 'G':
		return cli_number("-G", optarg, 0, MOST_REPEATS, &settings->graph_launches);
	case FLAG_EXACT:
		settings->exact = true;
		return 0;
	default:
		return trial_settings_take(&settings->trial, flag);
	}
}

static int take_operation(struct settings *settings, char **words)
{
	struct fault names = { 0 };

	settings->operation = words[0] ? operation_find(words[0]) : NULL;
	if (settings->operation && !words[1])
		return 0;
	for (const struct operation *operation = operations; operation->name; operation++)
		fault_append(&names, " %s", operation->name);
	if (!words[0])
		cli_error("bench needs an operation, one of:%s", names.text);
	else if (!settings->operation)
		cli_error("'%s' is not an operation; choose one of:%s", words[0], names.text);
	else
		cli_error("bench takes one operation, and '%s' is extra", words[1]);
	return -EINVAL;
}

/* Narrows the sweep to what the operation has. */
static void drop_unused(struct settings *settings)
{
	unsigned traits = settings->operation->traits;

	if (!(traits & TRAIT_REDUCES))
		settings->ops = BIT(RAIL_SUM);
	if (!(traits & TRAIT_ROOTED))
		settings->root = 0;
	if ((traits & TRAIT_NO_DATA) && settings->trial.kind == TRIAL_NONE) {
		settings->min_bytes = settings->max_bytes = settings->checks = 0;
		settings->types = BIT(RAIL_U8);
	}
}

static int settle(struct settings *settings)
{
	const char *conflict = NULL;

	if (settings->min_bytes == UNSET)
		settings->min_bytes = MIN(DEFAULT_BYTES, settings->max_bytes);
	if (settings->max_bytes == UNSET)
		settings->max_bytes = MAX(DEFAULT_BYTES, settings->min_bytes);
	drop_unused(settings);
	if (settings->min_bytes > settings->max_bytes)
		conflict = "the first size (-b) is larger than the last (-e)";
	else if (!(settings->ops & low_bits(RAIL_AND)) && !(settings->types & low_bits(RAIL_F16)))
		conflict = "and, or and xor need an integer type, such as -d int32";
	else if (!settings->cycles && (settings->json || settings->json_path))
		conflict = "JSON is written at the end, which -N 0 never reaches";
	else if (!settings_use_gpu(settings) &&
		 (settings->graph_launches || settings->gpu != GPU_BY_LOCAL_RANK))
		conflict =
			"-G and --gpu need GPU memory: add --memory device or --memory cudamalloc";
	else if ((settings->operation->traits & TRAIT_ROUND_TRIP) &&
		 (!settings->blocking || settings->group_size > 1))
		conflict = "pingpong waits for each message, so -z 0 and -m do not apply";
	if (!conflict)
		return 0;
	cli_error("%s", conflict);
	return -EINVAL;
}

int settings_parse(struct settings *settings, int argc, char **argv)
{
	struct flag_reader reader = {
		.usage = usage,
		.more_usage = trial_usage,
		.letters = letters,
		.flags = flags,
		.takes_words = true,
	};
	bool given[FLAGS_END] = { 0 };
	int flag;

	*settings = (struct settings){
		.min_bytes = UNSET,
		.max_bytes = UNSET,
		.step_bytes = MIB,
		.step_factor = 1,
		.iterations = 20,
		.warmups = 1,
		.group_size = 1,
		.checks = 1,
		.cycles = 1,
		.types = BIT(RAIL_F32),
		.ops = BIT(RAIL_SUM),
		.statistic = STATISTIC_MEAN,
		.blocking = 1,
		.gpu = GPU_BY_LOCAL_RANK,
		.trial = { .threads = 1,
			   .contexts = 1,
			   .ring_entries = 1024,
			   .hidden = 7168,
			   .experts = 256,
			   .top_k = 8,
			   .tokens = 128 },
	};
	while ((flag = flags_next(&reader, argc, argv))) {
		if (take_flag(settings, flag) < 0)
			return -EINVAL;
		given[flag] = true;
	}
	if (reader.is_finished)
		return reader.exit_status == EXIT_USAGE ? -EINVAL : SETTINGS_HELP_SHOWN;
	settings->json = reader.as_json;
	if (take_operation(settings, argv + optind) < 0 ||
	    trial_settings_settle(settings, flags, given) < 0)
		return -EINVAL;
	return settle(settings);
}

int settings_fit(const struct settings *settings, int ranks)
{
	if (settings->root != EVERY_ROOT && settings->root >= (uint64_t)ranks) {
		cli_error("-r names rank %" PRIu64 ", but the last is rank %d", settings->root,
			  ranks - 1);
		return -EINVAL;
	}
	if ((settings->operation->traits & TRAIT_ROUND_TRIP) && ranks % 2) {
		cli_error("%s pairs ranks off, so it needs an even number, not %d",
			  settings->operation->name, ranks);
		return -EINVAL;
	}
	return 0;
}

uint64_t settings_next_size(const struct settings *settings, uint64_t bytes)
{
	if (settings->step_factor > 1)
		return MAX(bytes * settings->step_factor, 1);
	return bytes + settings->step_bytes;
}
