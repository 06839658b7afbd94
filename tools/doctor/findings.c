#include "tools/doctor/findings.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "tools/status/words.h"

#define FINDINGS_VERSION 1
#define SENTENCE_BYTES 1024
#define MARGIN 18
#define COLUMNS 80

static const char *const results[] = {
	[RESULT_OK] = "ok",	      [RESULT_NONE] = "none",	[RESULT_SKIPPED] = "skipped",
	[RESULT_WARNING] = "warning", [RESULT_FAULT] = "fault",
};

static PRINTF_LIKE(1, 0) json_t *sentence(const char *format, va_list arguments)
{
	char text[SENTENCE_BYTES];

	vsnprintf(text, sizeof(text), format, arguments);
	words_make_safe(text);
	return json_string(text);
}

json_t *finding_add(struct exam *exam, const char *check, enum result result, const char *format,
		    ...)
{
	va_list arguments;
	json_t *finding;

	va_start(arguments, format);
	finding = json_pack("{ss ss so sn}", "check", check, "result", results[result], "message",
			    sentence(format, arguments), "cure");
	va_end(arguments);
	return json_array_append_new(exam->findings, finding) == 0 ? finding : NULL;
}

void finding_cure(json_t *finding, const char *format, ...)
{
	va_list arguments;

	va_start(arguments, format);
	json_object_set_new(finding, "cure", sentence(format, arguments));
	va_end(arguments);
}

unsigned findings_count(const struct exam *exam, enum result result)
{
	unsigned count = 0;
	json_t *finding;
	size_t i;

	json_array_foreach(exam->findings, i, finding)
		count += !strcmp(text_of(finding, "result"), results[result]);
	return count;
}

/* Wraps at spaces only, so that a path can be copied whole. */
static void print_column(const char *text)
{
	for (int margin = 0; *text; margin = MARGIN) {
		size_t columns = COLUMNS - MARGIN, length = words_fit(text, &columns);
		const char *end = text[length] ? memrchr(text, ' ', length + 1) : text + length;

		if (!end)
			end = strchrnul(text, ' ');
		printf("%*s%.*s\n", margin, "", (int)(end - text), text);
		text = end + strspn(end, " ");
	}
}

void findings_print(const struct exam *exam)
{
	unsigned faults = findings_count(exam, RESULT_FAULT);
	unsigned warnings = findings_count(exam, RESULT_WARNING);
	json_t *finding;
	size_t i;

	json_array_foreach(exam->findings, i, finding) {
		printf("%-8s %-8s ", text_of(finding, "result"), text_of(finding, "check"));
		print_column(text_of(finding, "message"));
		if (!is_known(finding, "cure"))
			continue;
		printf("%*s", MARGIN, "to mend: ");
		print_column(text_of(finding, "cure"));
	}
	printf("\n%u fault%s, %u warning%s\n", faults, faults == 1 ? "" : "s", warnings,
	       warnings == 1 ? "" : "s");
}

void findings_print_json(const struct exam *exam)
{
	json_t *all =
		json_pack("{si ss si si sO}", "version", FINDINGS_VERSION, "view",
			  exam->settings ? "daemon" : "shell", "faults",
			  (int)findings_count(exam, RESULT_FAULT), "warnings",
			  (int)findings_count(exam, RESULT_WARNING), "findings", exam->findings);

	print_json(all);
	json_decref(all);
}
