/* railctl plan */
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "tools/cli.h"
#include "tools/topo/draw.h"
#include "tools/topo/report.h"

static const char usage[] =
	"Usage: railctl plan OP [--file FILE] [--nodes LIST | --gpus LIST] [FLAG]...\n"
	"Show the trees that an operation would be split among, their shares, and the\n"
	"rate that the links allow them and the direct plan. Nothing is sent.\n"
	"\n"
	"OP: allreduce reduce broadcast send\n"
	"\n"
	"  --nodes LIST        the members in rank order, with commas [every node]\n"
	"  --gpus LIST         the members are these GPUs, by number, of the one node in\n"
	"                      --nodes [the daemon's, or with --file any node]\n"
	"  --ranks LIST        ranks on each node: one number, or one for each [1]\n"
	"  --root MEMBER       of a reduce or broadcast, or the sender [the first]\n"
	"  --target MEMBER     the receiver of a send [the first other]\n"
	"  --exact             reduce in exact mode, as integer averages also do\n"
	"  --size BYTES        with binary K, M or G [large enough for trees]\n"
	"  --without LIST      these do not relay, as with link.relay=no\n"
	"  --no-relays         none does\n" SOURCE_USAGE;

enum {
	FLAG_NODES = FLAG_AFTER_SOURCE,
	FLAG_GPUS,
	FLAG_RANKS,
	FLAG_ROOT,
	FLAG_TARGET,
	FLAG_EXACT,
	FLAG_SIZE,
	FLAG_WITHOUT,
	FLAG_NO_RELAYS,
};

static const struct option flags[] = {
	{ "nodes", required_argument, NULL, FLAG_NODES },
	{ "gpus", required_argument, NULL, FLAG_GPUS },
	{ "ranks", required_argument, NULL, FLAG_RANKS },
	{ "root", required_argument, NULL, FLAG_ROOT },
	{ "target", required_argument, NULL, FLAG_TARGET },
	{ "exact", no_argument, NULL, FLAG_EXACT },
	{ "size", required_argument, NULL, FLAG_SIZE },
	{ "without", required_argument, NULL, FLAG_WITHOUT },
	{ "no-relays", no_argument, NULL, FLAG_NO_RELAYS },
	SOURCE_FLAGS,
	{ 0 },
};

/* As for bench, case, '-' and '_' do not count. */
static int read_operation(const char *text, struct question *question)
{
	static const char *const names[] = { [FLOW_ALLREDUCE] = "allreduce",
					     [FLOW_REDUCE] = "reduce",
					     [FLOW_BROADCAST] = "broadcast",
					     [FLOW_SEND] = "send" };
	char plain[32] = "";

	for (size_t length = 0, i = 0; text[i] && length + 1 < sizeof(plain); i++)
		if (text[i] != '-' && text[i] != '_')
			plain[length++] = text[i];
	for (size_t kind = 0; kind < ARRAY_SIZE(names); kind++) {
		if (strcasecmp(plain, names[kind]) == 0) {
			question->kind = (enum flow_kind)kind;
			return 0;
		}
	}
	cli_error("plan takes allreduce, reduce, broadcast or send, not '%s'; other operations "
		  "always take the direct plan",
		  text);
	return -EINVAL;
}

static int take_flag(int flag, struct question *question, const char **operation)
{
	switch (flag) {
	case FLAG_NODES:
		question->nodes = optarg;
		break;
	case FLAG_GPUS:
		question->gpus = optarg;
		break;
	case FLAG_RANKS:
		question->ranks = optarg;
		break;
	case FLAG_ROOT:
		question->root = optarg;
		break;
	case FLAG_TARGET:
		question->target = optarg;
		break;
	case FLAG_EXACT:
		question->is_exact = true;
		break;
	case FLAG_SIZE:
		return cli_size("--size", optarg, 1, MAX_BUFFER_BYTES, &question->bytes);
	case FLAG_WITHOUT:
		question->without = optarg;
		break;
	case FLAG_NO_RELAYS:
		question->has_no_relays = true;
		break;
	default: /* a word that is no flag */
		if (*operation) {
			cli_error("plan takes one operation, and '%s' would be a second", optarg);
			return -EINVAL;
		}
		*operation = optarg;
	}
	return 0;
}

static const char *misfit_of(const struct question *question)
{
	if (question->root && question->kind == FLOW_ALLREDUCE)
		return "--root does not apply to allreduce";
	if (question->target && question->kind != FLOW_SEND)
		return "--target applies only to send";
	if (question->is_exact && !operation_reduces(flow_operation(question->kind)))
		return "--exact applies only to allreduce and reduce";
	if (question->ranks && question->gpus)
		return "--ranks does not apply to --gpus, which have one rank each";
	return NULL;
}

static int check_question(const char *operation, struct question *question)
{
	if (!operation) {
		cli_error("plan needs an operation: allreduce, reduce, broadcast or send");
		return -EINVAL;
	}
	if (read_operation(operation, question) < 0)
		return -EINVAL;
	if (!misfit_of(question))
		return 0;
	cli_error("%s", misfit_of(question));
	return -EINVAL;
}

static int show(const struct forecast *forecast, enum output_form form)
{
	json_t *document;
	int r = 0;

	if (form == OUTPUT_JSON) {
		document = forecast_json(forecast);
		r = print_json_line(document);
		json_decref(document);
	} else if (form == OUTPUT_DOT) {
		draw_forecast(forecast);
	} else {
		forecast_print(forecast);
	}
	return r;
}

static int answer(const struct source *source, const struct question *question)
{
	struct forecast forecast = { 0 };
	int r = forecast_make(&forecast, source, question);

	if (r == 0)
		r = show(&forecast, source->form);
	forecast_clear(&forecast);
	return r == -EINVAL ? EXIT_USAGE : r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}

int plan_main(int argc, char **argv)
{
	struct flag_reader reader = { .usage = usage, .letters = "-:h", .flags = flags };
	struct question question = { 0 };
	struct source source = { 0 };
	const char *operation = NULL;
	int flag, status;

	while ((flag = source_next_flag(&source, &reader, argc, argv)))
		if (take_flag(flag, &question, &operation) < 0)
			return EXIT_USAGE;
	if (reader.is_finished)
		return reader.exit_status;
	if (check_question(operation, &question) < 0)
		return EXIT_USAGE;
	status = source_load(&source, &reader) < 0 ? EXIT_FAILURE : answer(&source, &question);
	source_clear(&source);
	return status;
}
