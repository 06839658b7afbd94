#include "daemon/status/metrics.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/util.h"
#include "daemon/status/families.h"

#define MAX_LABELS 8

/* Histograms are cut at every second doubling, which are among the ends of a report's buckets. */
#define FIRST_BOUND_NS ((json_int_t)1 << 10)
#define LAST_BOUND_NS ((json_int_t)1 << 36)

struct label {
	const char *name;
	json_t *value;
};

struct series {
	FILE *out;
	const struct family *family;
	bool has_heading;
	size_t label_count;
	struct label labels[MAX_LABELS];
};

static void put_escaped(FILE *out, const char *text)
{
	for (; *text; text++) {
		if (strchr("\\\"\n", *text))
			fputc('\\', out);
		fputc(*text == '\n' ? 'n' : *text, out);
	}
}

/* Everything of a sample but its value. */
static void put_name(struct series *series, const char *suffix, const char *bound)
{
	const struct family *family = series->family;
	FILE *out = series->out;

	if (!series->has_heading)
		fprintf(out, "# HELP railyard_%s %s\n# TYPE railyard_%s %s\n", family->name,
			family->help, family->name, family->type);
	series->has_heading = true;
	fprintf(out, "railyard_%s%s", family->name, suffix);
	for (size_t i = 0; i < series->label_count; i++) {
		json_t *value = series->labels[i].value;

		fprintf(out, "%c%s=\"", i ? ',' : '{', series->labels[i].name);
		if (json_is_integer(value))
			fprintf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
		else if (json_is_string(value))
			put_escaped(out, json_string_value(value));
		fputc('"', out);
	}
	if (bound)
		fprintf(out, "%cle=\"%s\"", series->label_count ? ',' : '{', bound);
	fputs(series->label_count || bound ? "} " : " ", out);
}

static void put_histogram(struct series *series, json_t *latencies)
{
	json_t *buckets = json_object_get(latencies, "buckets"), *bucket;
	double count = json_number_value(json_object_get(latencies, "count")), below = 0;
	size_t next = 0;
	char bound[32];

	for (json_int_t bound_ns = FIRST_BOUND_NS; bound_ns <= LAST_BOUND_NS; bound_ns *= 4) {
		while ((bucket = json_array_get(buckets, next)) &&
		       json_integer_value(json_array_get(bucket, 0)) <= bound_ns) {
			below += json_number_value(json_array_get(bucket, 1));
			next++;
		}
		snprintf(bound, sizeof(bound), "%.12g", (double)bound_ns / NS_PER_S);
		put_name(series, "_bucket", bound);
		fprintf(series->out, "%.0f\n", MIN(below, count));
	}
	put_name(series, "_bucket", "+Inf");
	fprintf(series->out, "%.0f\n", count);
	put_name(series, "_sum", NULL);
	fprintf(series->out, "%.9f\n",
		json_number_value(json_object_get(latencies, "sum_ns")) / NS_PER_S);
	put_name(series, "_count", NULL);
	fprintf(series->out, "%.0f\n", count);
}

/* What is unknown has no sample. */
static void put_value(struct series *series, json_t *value)
{
	const struct family *family = series->family;

	if (!value || json_is_null(value))
		return;
	if (!strcmp(family->type, "histogram")) {
		put_histogram(series, value);
		return;
	}
	put_name(series, "", NULL);
	if (family->one_if)
		fprintf(series->out, "%d\n",
			json_is_string(value) && !strcmp(json_string_value(value), family->one_if));
	else if (family->divisor)
		fprintf(series->out, "%.12g\n", json_number_value(value) / (double)family->divisor);
	else if (json_is_integer(value))
		fprintf(series->out, "%" JSON_INTEGER_FORMAT "\n", json_integer_value(value));
	else
		fprintf(series->out, "%d\n", !json_is_false(value));
}

static void push_label(struct series *series, const char *name, json_t *value)
{
	if (series->label_count < MAX_LABELS)
		series->labels[series->label_count++] = (struct label){ name, value };
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than a family's path. */
static void walk(struct series *series, json_t *at, const struct hop *hop);

static void enter(struct series *series, json_t *entry, const struct hop *hop, const char *key)
{
	size_t label_count = series->label_count;
	json_t *key_value = key ? json_string(key) : NULL;

	if (key)
		push_label(series, hop->key_label, key_value);
	for (const struct label_source *label = hop->labels; label && label->name; label++)
		push_label(series, label->name, json_object_get(entry, label->field));
	walk(series, entry, hop + 1);
	series->label_count = label_count;
	json_decref(key_value);
}

static void walk(struct series *series, json_t *at, const struct hop *hop)
{
	json_t *next, *entry;
	const char *key;
	size_t i;

	if (!hop->field) {
		put_value(series, at);
		return;
	}
	next = json_object_get(at, hop->field);
	if (json_is_array(next)) {
		json_array_foreach(next, i, entry)
			enter(series, entry, hop, NULL);
	} else if (hop->key_label) {
		json_object_foreach(next, key, entry)
			enter(series, entry, hop, key);
	} else {
		enter(series, next, hop, NULL);
	}
}
/* NOLINTEND(misc-no-recursion) */

char *metrics_format(json_t *status, size_t *bytes)
{
	char *text = NULL;
	FILE *out = open_memstream(&text, bytes);
	bool failed;

	if (!out)
		return NULL;
	errno = 0; /* a memory stream that cannot grow does not show it in ferror() */
	for (const struct family *family = families; family->name; family++)
		walk(&(struct series){ .out = out, .family = family }, status, family->path);
	fputs(METRICS_END "\n", out);
	failed = errno == ENOMEM;
	if (fclose(out) == 0 && !failed)
		return text;
	free(text);
	return NULL;
}
