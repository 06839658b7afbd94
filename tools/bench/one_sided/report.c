#include "tools/bench/one_sided/report.h"

#include <inttypes.h>

#include "base/clock.h"

json_t *report_parameters(const struct settings *settings)
{
	const struct trial_settings *trial = &settings->trial;
	bool is_barrier = trial->kind == TRIAL_BARRIER;

	if (trial->kind == TRIAL_MOE)
		return json_pack("{si si si si ss sb ss ss si}", "hidden", (int)trial->hidden,
				 "experts", (int)trial->experts, "topk", (int)trial->top_k,
				 "tokens", (int)trial->tokens, "format",
				 format_names[trial->is_fp8], "cached", trial->is_cached, "gate",
				 gate_names[trial->gate], "routing", routing_names[trial->is_hot],
				 "pressure_s", (int)trial->pressure_s);
	return json_pack("{si si si ss ss si}", "threads", (int)trial->threads, "contexts",
			 (int)trial->contexts, "ring", (int)trial->ring_entries, "api",
			 api_names[trial->uses_device_header], is_barrier ? "team" : "signal",
			 is_barrier ? team_names[trial->team] : strength_names[trial->is_strong],
			 "pressure_s", (int)trial->pressure_s);
}

static const char *sample_name(const struct trial_settings *trial)
{
	if (trial->kind == TRIAL_PUT)
		return trial->pressure_s ? "a checked burst" : "half a round trip";
	return trial->kind == TRIAL_SIGNAL ? "a round trip" : "one rank's call";
}

void report_tally_header(const struct settings *settings, int ranks)
{
	json_t *parameters = report_parameters(settings), *value;
	const char *key;

	printf("# Railyard %s %s: ranks %d", rail_version(), settings->operation->name, ranks);
	json_object_foreach(parameters, key, value) {
		if (json_is_string(value))
			printf(", %s %s", key, json_string_value(value));
		else if (json_integer_value(value))
			printf(", %s %lld", key, json_integer_value(value));
		else if (json_is_true(value))
			printf(", %s", key);
	}
	json_decref(parameters);
	printf("\n# warmup iters: %" PRIu64 " iters: %" PRIu64 " validation: %" PRIu64
	       "; a time is that of %s\n#\n",
	       settings->warmups, settings->iterations, settings->checks,
	       sample_name(&settings->trial));
	printf("#%16s %10s %11s %10s %10s %10s %11s %7s %6s\n", "name", "size", "messages", "p50",
	       "p99", "mean", "rate", "algbw", "#wrong");
	printf("#%27s %22s %10s %10s %11s %7s\n", "(B)", "(us)", "(us)", "(us)", "(msg/s)",
	       "(GB/s)");
	fflush(stdout);
}

void report_tally(struct report *report, const char *name, uint64_t size, const struct tally *tally)
{
	double seconds = (double)MAX(tally->elapsed_ns, 1) / NS_PER_S;
	double rate = (double)tally->messages / seconds,
	       algbw = (double)tally->bytes / seconds / 1e9;
	double p50_us = tally_percentile_us(tally, 50), p99_us = tally_percentile_us(tally, 99);
	double mean_us = (double)tally->sampled_ns / (double)MAX(tally->samples, 1) / NS_PER_US;

	report->wrong += tally->wrong;
	report->busbw_sum += algbw;
	report->busbw_count++;
	if (report->rows)
		json_array_append_new(report->rows,
				      json_pack("{ss sI sI sf sf sf sI sf sf sf so}", "name", name,
						"size", (json_int_t)size, "samples",
						(json_int_t)tally->samples, "p50_us", p50_us,
						"p99_us", p99_us, "mean_us", mean_us, "messages",
						(json_int_t)tally->messages, "seconds", seconds,
						"messages_per_s", rate, "algbw", algbw, "wrong",
						report_wrong_as_json(report, tally->wrong)));
	if (report->settings->json)
		return;
	printf("%17s %10" PRIu64 " %11" PRIu64 " %10.2f %10.2f %10.2f %11.0f %7.2f", name, size,
	       tally->messages, p50_us, p99_us, mean_us, rate, algbw);
	report_print_wrong(report, tally->wrong);
	putchar('\n');
	fflush(stdout);
}
