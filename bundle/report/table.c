/* The report as text. */
#include "bundle/report/table.h"

#include <string.h>

#include "base/text.h"
#include "base/util.h"

#define ROW "  %-56s %18s %10s  %s\n"

static const char stand_in_warning[] =
	"THIS IS THE STAND-IN DRIVER, a test double. No GPU ran, and the figures mean nothing.\n";

/* Empty if there is none. Valid until the next call but three. */
static const char *text_at(const json_t *object, const char *key)
{
	static char texts[4][512];
	static unsigned turn;
	const char *text = json_string_value(json_object_get(object, key));
	char *copy = texts[turn++ % ARRAY_SIZE(texts)];

	snprintf(copy, sizeof(texts[0]), "%s", text ? text : "");
	text_make_printable(copy);
	return copy;
}

static double number_at(const json_t *object, const char *key)
{
	return json_number_value(json_object_get(object, key));
}

static void print_machine(FILE *out, const json_t *machine)
{
	const json_t *gpu;
	size_t index;

	json_array_foreach(json_object_get(machine, "gpus"), index, gpu)
		fprintf(out, "GPU %zu: %s, sm_%.0f, %.0f GiB\n", index, text_at(gpu, "name"),
			number_at(gpu, "architecture"), number_at(gpu, "memory_bytes") / GIB);
	fprintf(out, "Driver %s, CUDA %s, Linux %s\n", text_at(machine, "driver"),
		text_at(machine, "cuda"), text_at(machine, "linux"));
}

static void print_result(FILE *out, const json_t *result)
{
	const json_t *value = json_object_get(result, "value"),
		     *met = json_object_get(result, "met");
	char shown[64], goal[32] = "";

	if (json_is_string(value)) {
		fprintf(out, "  %-56s %s\n", text_at(result, "name"), text_at(result, "value"));
		return;
	}
	if (json_is_boolean(value)) {
		snprintf(shown, sizeof(shown), "%s", json_is_true(value) ? "yes" : "no");
		snprintf(goal, sizeof(goal), "yes");
	} else {
		snprintf(shown, sizeof(shown), "%.1f %.20s", json_number_value(value),
			 text_at(result, "unit"));
	}
	if (number_at(result, "goal_below") > 0)
		snprintf(goal, sizeof(goal), "< %g", number_at(result, "goal_below"));
	if (number_at(result, "goal_at_least") > 0)
		snprintf(goal, sizeof(goal), ">= %g", number_at(result, "goal_at_least"));
	if (!*goal)
		fprintf(out, "  %-56s %18s\n", text_at(result, "name"), shown);
	else
		fprintf(out, ROW, text_at(result, "name"), shown, goal,
			!met		    ? "not judged"
			: json_is_true(met) ? "met"
					    : "MISSED");
	if (*text_at(result, "note"))
		fprintf(out, "    %s\n", text_at(result, "note"));
}

static void print_step(FILE *out, const json_t *step)
{
	const json_t *cases = json_object_get(step, "cases"), *result;
	size_t index;

	if (*text_at(step, "title"))
		fprintf(out, "\n%s [%s]", text_at(step, "title"), text_at(step, "name"));
	else
		fprintf(out, "%s", text_at(step, "name"));
	fprintf(out, ": %s", text_at(step, "outcome"));
	if (cases)
		fprintf(out, ", %.0f of %.0f cases", number_at(cases, "passed"),
			number_at(cases, "begun"));
	if (*text_at(step, "reason"))
		fprintf(out, " (%s)", text_at(step, "reason"));
	fputc('\n', out);
	json_array_foreach(json_object_get(step, "results"), index, result)
		print_result(out, result);
}

void table_print(FILE *out, const json_t *report)
{
	const json_t *machine = json_object_get(report, "machine"), *step;
	const json_t *totals = json_object_get(report, "totals");
	const bool stand_in = json_is_true(json_object_get(machine, "stand_in"));
	size_t index;

	if (stand_in)
		fputs(stand_in_warning, out);
	fprintf(out, "Railyard %s\n", text_at(report, "railyard"));
	print_machine(out, machine);
	fputc('\n', out);
	json_array_foreach(json_object_get(report, "steps"), index, step)
		print_step(out, step);
	fprintf(out, "\nSteps: %.0f passed, %.0f failed or not run, %.0f skipped, in %.0f s.\n",
		number_at(totals, "passed"), number_at(totals, "failed"),
		number_at(totals, "skipped"), number_at(totals, "seconds"));
	if (stand_in)
		fputs(stand_in_warning, out);
	else if (json_is_true(json_object_get(report, "quick")))
		fputs("A quick run's figures are too rough to judge.\n", out);
	else
		fprintf(out, "Goals: %.0f met, %.0f missed.\n", number_at(totals, "goals_met"),
			number_at(totals, "goals_missed"));
}
