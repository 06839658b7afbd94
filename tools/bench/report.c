#include "tools/bench/report.h"

#include <inttypes.h>
#include <string.h>

#include "base/element.h"
#include "tools/bench/one_sided/report.h"
#include "tools/cli.h"

#define REPORT_VERSION 1
#define JSON_STYLE (JSON_INDENT(2) | JSON_REAL_PRECISION(6))

static const char *memory_name(const struct settings *settings)
{
	return buffer_source_names[settings->memory];
}

static void print_header(const struct report *report, int ranks)
{
	const struct settings *settings = report->settings;
	static const char columns[] = "#%11s %12s %9s %7s %5s %9s %7s %7s %6s %9s %7s %7s %6s\n";
	bool by_factor = settings->step_factor > 1;

	printf("# Railyard %s %s: ranks %d, memory %s%s%s\n", rail_version(),
	       settings->operation->name, ranks, memory_name(settings),
	       settings->exact ? ", exact" : "", settings->blocking ? "" : ", overlapped calls");
	printf("# minBytes %" PRIu64 " maxBytes %" PRIu64 " step: %" PRIu64
	       "(%s) warmup iters: %" PRIu64 " iters: %" PRIu64 " agg iters: %" PRIu64
	       " validation: %" PRIu64 "\n#\n",
	       settings->min_bytes, settings->max_bytes,
	       by_factor ? settings->step_factor : settings->step_bytes,
	       by_factor ? "factor" : "bytes", settings->warmups, settings->iterations,
	       settings->group_size, settings->checks);
	if (report->gpu_name)
		printf("# rank 0 on %s, graph launches: %" PRIu64 "\n#\n", report->gpu_name,
		       settings->graph_launches);
	if (settings->operation->traits & TRAIT_NO_DATA)
		puts("# --kind all times the one-sided barriers too, with percentiles.\n#");
	printf("#%72s%31s\n", "out-of-place", "in-place");
	printf(columns, "size", "count", "type", "redop", "root", "time", "algbw", "busbw",
	       "#wrong", "time", "algbw", "busbw", "#wrong");
	printf("#%11s %12s %33s %7s %7s %16s %7s %7s\n", "(B)", "(elements)", "(us)", "(GB/s)",
	       "(GB/s)", "(us)", "(GB/s)", "(GB/s)");
	fflush(stdout);
}

int report_begin(struct report *report, const struct settings *settings, int ranks,
		 const char *gpu_name)
{
	*report = (struct report){ .settings = settings, .ranks = ranks, .gpu_name = gpu_name };
	if (settings->json_path) {
		report->file = fopen(settings->json_path, "we");
		if (!report->file) {
			cli_error("cannot write %s: %s", settings->json_path, strerror(errno));
			return -EIO;
		}
	}
	if (settings->json || report->file)
		report->rows = json_array();
	if (!settings->json && settings->trial.kind != TRIAL_NONE)
		report_tally_header(settings, ranks);
	else if (!settings->json)
		print_header(report, ranks);
	return 0;
}

static double algbw_of(uint64_t bytes, const struct measurement *measured)
{
	return bytes && measured->time_us > 0 ? (double)bytes / measured->time_us / 1e3 : 0;
}

static double busbw_of(const struct report *report, uint64_t bytes,
		       const struct measurement *measured)
{
	return algbw_of(bytes, measured) *
	       operation_bus_factor(report->settings->operation, report->ranks);
}

static void tally(struct report *report, uint64_t bytes, const struct measurement *measured)
{
	if (!measured)
		return;
	report->wrong += measured->wrong;
	report->busbw_sum += busbw_of(report, bytes, measured);
	report->busbw_count++;
}

void report_print_wrong(const struct report *report, uint64_t wrong)
{
	if (report->settings->checks)
		printf(" %6" PRIu64, wrong);
	else
		printf(" %6s", "N/A");
}

static void print_half(const struct report *report, uint64_t bytes,
		       const struct measurement *measured)
{
	if (!measured) {
		printf(" %9s %7s %7s %6s", "N/A", "N/A", "N/A", "N/A");
		return;
	}
	printf(" %9.*f %7.2f %7.2f", measured->time_us < 1e4 ? 2 : 0, measured->time_us,
	       algbw_of(bytes, measured), busbw_of(report, bytes, measured));
	report_print_wrong(report, measured->wrong);
}

json_t *report_wrong_as_json(const struct report *report, uint64_t wrong)
{
	return report->settings->checks ? json_integer((json_int_t)wrong) : json_null();
}

static json_t *half_as_json(const struct report *report, uint64_t bytes,
			    const struct measurement *measured)
{
	if (!measured)
		return json_null();
	return json_pack("{sf sf sf so}", "time_us", measured->time_us, "algbw",
			 algbw_of(bytes, measured), "busbw", busbw_of(report, bytes, measured),
			 "wrong", report_wrong_as_json(report, measured->wrong));
}

void report_row(struct report *report, const struct call *call,
		const struct measurement *out_of_place, const struct measurement *in_place)
{
	unsigned traits = report->settings->operation->traits;
	uint64_t bytes = call->total * rail_type_size(call->type);
	const char *type = traits & TRAIT_NO_DATA ? "none" : element_name((unsigned)call->type);
	const char *op = traits & TRAIT_REDUCES ? reduction_name((unsigned)call->op) : "none";
	int root = traits & TRAIT_ROOTED ? call->root : -1;

	tally(report, bytes, out_of_place);
	tally(report, bytes, in_place);
	if (report->rows)
		json_array_append_new(report->rows,
				      json_pack("{sI sI ss ss si so so}", "size", (json_int_t)bytes,
						"count", (json_int_t)call->count, "type", type,
						"redop", op, "root", root, "out_of_place",
						half_as_json(report, bytes, out_of_place),
						"in_place", half_as_json(report, bytes, in_place)));
	if (report->settings->json)
		return;
	printf("%12" PRIu64 " %12" PRIu64 " %9s %7s %5d", bytes, call->count, type, op, root);
	print_half(report, bytes, out_of_place);
	print_half(report, bytes, in_place);
	putchar('\n');
	fflush(stdout);
}

static double mean_busbw(const struct report *report)
{
	return report->busbw_sum / (double)MAX(report->busbw_count, 1);
}

static int write_json(const struct report *report, FILE *to, const char *name)
{
	const struct settings *settings = report->settings;
	json_t *document = json_pack(
		"{si ss ss si ss sb sb sI sO so sf}", "version", REPORT_VERSION, "release",
		rail_version(), "operation", settings->operation->name, "ranks", report->ranks,
		"memory", memory_name(settings), "exact", settings->exact, "blocking",
		settings->blocking != 0, "iterations", (json_int_t)settings->iterations, "results",
		report->rows, "wrong", report_wrong_as_json(report, report->wrong), "avg_busbw",
		mean_busbw(report));
	bool written;

	if (settings->trial.kind != TRIAL_NONE)
		json_object_set_new(document, "parameters", report_parameters(settings));
	if (report->gpu_name) {
		json_object_set_new(document, "gpu", json_string(report->gpu_name));
		json_object_set_new(document, "graph_launches",
				    json_integer((json_int_t)settings->graph_launches));
	}
	written = document && json_dumpf(document, to, JSON_STYLE) == 0 && fputc('\n', to) != EOF &&
		  fflush(to) == 0;
	if (!written)
		cli_error("cannot write %s: %s", name, strerror(errno));
	json_decref(document);
	return written ? 0 : -EIO;
}

int report_end(struct report *report)
{
	const struct settings *settings = report->settings;

	if (report->file && write_json(report, report->file, settings->json_path) < 0)
		return -EIO;
	if (settings->json)
		return write_json(report, stdout, "the results");
	if (settings->checks)
		printf("# Out of bounds values : %" PRIu64 " %s\n", report->wrong,
		       report->wrong ? "FAILED" : "OK");
	else
		puts("# Out of bounds values : N/A (nothing was checked)");
	printf("# Avg bus bandwidth    : %g\n#\n", mean_busbw(report));
	fflush(stdout);
	return 0;
}

void report_release(struct report *report)
{
	if (report->file)
		fclose(report->file);
	json_decref(report->rows);
}
