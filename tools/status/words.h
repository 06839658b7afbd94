/* The daemon's JSON as words for a person, measured in a terminal's columns. */
#pragma once

#include <jansson.h>

#include "base/fault.h"

/* Returned by value, so that several can be the arguments of one call. */
struct words {
	char text[FAULT_TEXT_BYTES];
};

struct words words_of(const char *format, ...) PRINTF_LIKE(1, 2);

/* A field that is missing reads as "-" or zero: a daemon may be older than this tool. */
const char *text_of(json_t *object, const char *key);
long long number_of(json_t *object, const char *key);
bool is_set(json_t *object, const char *key);
bool is_known(json_t *object, const char *key);

/* "1.5 MiB" */
struct words size_of(json_t *object, const char *key);
/* These take five columns at most: "1.5M" in powers of 1000, and "1.5ms". */
struct words brief_number(double value);
struct words brief_time(double ns);
/* "-" if it is not known. */
struct words time_of(json_t *object, const char *key);

/* Replaces with '?' all that could drive a terminal, reorder its text, or has no known width. */
void words_make_safe(char *text);
/* How many bytes of safe text fit in `columns`, which is reduced by what they take. */
size_t words_fit(const char *text, size_t *columns);

/* Prints safe text on standard output, wrapped at 80 columns. */
void line(int indent, const char *format, ...) PRINTF_LIKE(2, 3);
/* What --json prints: the whole document on one line. */
void print_json(const json_t *document);
/* Starts a section, and returns whether it has entries. */
bool heading(const char *title, json_t *entries);
void print_section(const char *title, json_t *entries, void (*print)(json_t *entry));
