/* railctl trace: its flags, and the order of its steps. */
#include <signal.h>
#include <stdlib.h>

#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"
#include "tools/status/words.h"
#include "tools/trace/capture.h"
#include "tools/trace/outputs.h"

#define DAY_S 86400
#define SLOW_TO_WRITE_BYTES (4 * MIB)

static const char usage[] =
	"Usage: railctl trace [FLAG]... JOB\n"
	"Record a running job on all of its nodes, until Ctrl-C, a limit or the job's\n"
	"end. Write PREFIX.json, a timeline for Perfetto, and PREFIX.RANK.et, Chakra\n"
	"traces for simulators and 'railctl replay'.\n"
	"\n"
	"  -o, --output PATH       the PREFIX [trace]\n"
	"  -d, --duration SECONDS  stop after so long\n"
	"  --max-size SIZE         stop at so many bytes of records, 48 to each [64M]\n"
	"  --format both|timeline|chakra|none\n"
	"                          what to write [both]\n"
	"  --group-deps            write the order of a group's collectives as data_deps\n"
	"  --gzip                  write PREFIX.RANK.et.gz\n"
	"  -f, --force             replace an earlier trace with that prefix\n"
	"  --uid UID               choose among jobs of one name by their user\n"
	"  --tenant NAME           or by their tenant\n"
	"  --json                  print the summary as one line of JSON\n"
	"  --dir DIR               the daemon's directory [$RAIL_DIR, then /run/railyard,\n"
	"                          then that of this user's own daemon]\n"
	"  --timeout SECONDS       how long to wait for the daemon's answer [3]\n";

enum format {
	FORMAT_BOTH,
	FORMAT_TIMELINE,
	FORMAT_CHAKRA,
	FORMAT_NONE,
};

enum {
	FLAG_MAX_SIZE = FLAG_OWN,
	FLAG_FORMAT,
	FLAG_GROUP_DEPS,
	FLAG_GZIP,
	FLAG_UID,
	FLAG_TENANT,
};

struct settings {
	struct capture_order order;
	struct outputs outputs;
	const char *dir;
	uint64_t most_bytes;
	unsigned format;
	bool as_json;
};

static int take_flag(struct settings *settings, int flag)
{
	static const char *const formats[] = { "both", "timeline", "chakra", "none", NULL };
	uint64_t number = 0;
	int r = 0;

	switch (flag) {
	case 'o':
		settings->outputs.prefix = optarg;
		break;
	case 'd':
		return cli_seconds("--duration", optarg, 0.001, DAY_S,
				   &settings->order.duration_ns);
	case 'f':
		settings->outputs.may_replace = true;
		break;
	case FLAG_MAX_SIZE:
		return cli_size("--max-size", optarg, KIB, 64 * GIB, &settings->most_bytes);
	case FLAG_FORMAT:
		return cli_choice("--format", optarg, formats, &settings->format);
	case FLAG_GROUP_DEPS:
		settings->outputs.group_deps = true;
		break;
	case FLAG_GZIP:
		settings->outputs.gzip = true;
		break;
	case FLAG_UID:
		r = cli_number("--uid", optarg, 0, UINT32_MAX - 1, &number);
		settings->order.uid = (int64_t)number;
		break;
	case FLAG_TENANT:
		settings->order.tenant = optarg;
		break;
	}
	return r;
}

static int trace(const struct settings *settings, struct recording *recording, struct fault *fault)
{
	if (outputs_check(&settings->outputs, fault) < 0 ||
	    capture(&settings->order, recording, fault) < 0)
		return fault->code;
	if (recording->bytes > SLOW_TO_WRITE_BYTES && settings->format != FORMAT_NONE)
		cli_error("the recording has ended; writing the files");
	if (recording_arrange(recording) < 0)
		return fault_set(fault, -ENOMEM, "out of memory; give a smaller --max-size");
	if (outputs_write(&settings->outputs, recording, fault) < 0)
		return fault->code;
	summary_print(recording, &settings->outputs, settings->as_json);
	return 0;
}

static int run(const struct settings *given)
{
	struct recording recording = { .most_bytes = given->most_bytes };
	struct settings settings = *given;
	char dir[PATH_MAX];
	struct fault fault;
	int r = status_find_daemon(settings.dir, dir);

	if (r < 0)
		return EXIT_FAILURE;
	/* Past a limit on files' size, a write then fails as on a full disk. */
	signal(SIGXFSZ, SIG_IGN);
	settings.order.dir = dir;
	settings.outputs.has_timeline =
		settings.format == FORMAT_BOTH || settings.format == FORMAT_TIMELINE;
	settings.outputs.has_chakra =
		settings.format == FORMAT_BOTH || settings.format == FORMAT_CHAKRA;
	r = trace(&settings, &recording, &fault);
	recording_clear(&recording);
	if (r == 0)
		return EXIT_SUCCESS;
	words_make_safe(fault.text);
	status_explain(settings.dir, &fault);
	return EXIT_FAILURE;
}

int trace_main(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "output", required_argument, NULL, 'o' },
		{ "duration", required_argument, NULL, 'd' },
		{ "max-size", required_argument, NULL, FLAG_MAX_SIZE },
		{ "format", required_argument, NULL, FLAG_FORMAT },
		{ "group-deps", no_argument, NULL, FLAG_GROUP_DEPS },
		{ "gzip", no_argument, NULL, FLAG_GZIP },
		{ "force", no_argument, NULL, 'f' },
		{ "uid", required_argument, NULL, FLAG_UID },
		{ "tenant", required_argument, NULL, FLAG_TENANT },
		JSON_FLAG,
		SHARED_FLAGS,
		{ 0 },
	};
	struct flag_reader reader = {
		.usage = usage, .letters = ":o:d:fh", .flags = flags, .takes_words = true
	};
	struct settings settings = {
		.order = { .uid = -1, .duration_ns = NEVER },
		.outputs.prefix = "trace",
		.most_bytes = 64 * MIB,
	};
	int flag;

	while ((flag = flags_next(&reader, argc, argv)))
		if (take_flag(&settings, flag) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	if (argc - optind > 1) {
		cli_error(
			"trace takes one job, but '%s' follows '%s'; quote a name that has spaces",
			argv[optind + 1], argv[optind]);
		return EXIT_USAGE;
	}
	if (optind == argc || !*argv[optind]) {
		cli_error("name the job to trace; 'railctl status' lists them");
		return EXIT_USAGE;
	}
	settings.order.job = argv[optind];
	settings.order.timeout_s = reader.timeout_s;
	settings.dir = reader.dir;
	settings.as_json = reader.as_json;
	return run(&settings);
}
