/*
 * The state that one daemon hands to the next: a tree of named values, with bytes and descriptors
 * beside it. The same call saves a value or loads it, so one function can describe a struct for
 * both.
 *
 * Names are the format, and docs/upgrades.md has its rules: a name that is missing leaves the value
 * as it is, and one that is unknown is ignored. Whole structs may be kept as bytes only if the wire
 * protocol or the segment layout fixes them. Times are CLOCK_MONOTONIC, and so stay valid.
 *
 * The first error sticks, and every later call then does nothing. One thread at a time.
 */
#pragma once

#include "base/fault.h"

struct json_t;

struct archive_file {
	bool is_loading;
	struct fault fault;
	struct json_t *root;
	char *bytes;
	size_t byte_count, byte_capacity;
	int *fds; /* borrowed when saving; when loading, those that nobody has taken */
	size_t fd_count;
};

/* A place in the tree. One that does not exist, when loading, has no values. */
struct archive {
	struct archive_file *file;
	struct json_t *object;
};

/* To save into. archive_file_free() follows any of these, and accepts a zeroed file. */
struct archive archive_file_new(struct archive_file *file);
/* A new memfd with all but the descriptors, or an error. */
int archive_file_write(struct archive_file *file);
/* To load from. Takes `fds`, which malloc() gave, even on failure. */
struct archive archive_file_read(struct archive_file *file, int memfd, int *fds, size_t fd_count);
void archive_file_free(struct archive_file *file);

static inline bool archive_is_loading(struct archive archive)
{
	return archive.file->is_loading;
}

static inline bool archive_failed(struct archive archive)
{
	return archive.file->fault.code;
}

static inline bool archive_exists(struct archive archive)
{
	return archive.object && !archive_failed(archive);
}

void archive_fail(struct archive archive, int code, const char *format, ...) PRINTF_LIKE(3, 4);
/* Fails with "cannot WHAT" if `result` is a negative errno. Returns whether all is still well. */
bool archive_check(struct archive archive, int result, const char *what);

struct archive archive_enter(struct archive archive, const char *name);
/* A list: append to save, and go through it to load. */
struct archive archive_append(struct archive archive, const char *list);
size_t archive_count(struct archive archive, const char *list);
struct archive archive_item(struct archive archive, const char *list, size_t index);

/* NOLINTBEGIN(bugprone-macro-parentheses): `item` is declared here. */
#define archive_for_each(item, parent, list)                                                      \
	for (size_t item##_index = 0; item##_index < archive_count(parent, list); item##_index++) \
		for (struct archive item = archive_item(parent, list, item##_index); item.file;   \
		     item.file = NULL)
/* NOLINTEND(bugprone-macro-parentheses) */

enum integer_kind {
	INTEGER_UNSIGNED,
	INTEGER_SIGNED,
	INTEGER_BOOL,
};

#define INTEGER_KIND(value)                                              \
	((__typeof__(value))2 == 1			? INTEGER_BOOL   \
	 : (__typeof__(value))-1 < (__typeof__(value))1 ? INTEGER_SIGNED \
							: INTEGER_UNSIGNED)

/* An integer, enum or bool of any width. A value that does not fit when loading is an error. */
#define archive_number(archive, name, pointer) \
	archive_integer(archive, name, pointer, sizeof(*(pointer)), INTEGER_KIND(*(pointer)))
/* An array of them. */
#define archive_numbers(archive, name, array, count) \
	archive_integers(archive, name, array, sizeof(*(array)), count, INTEGER_KIND(*(array)))
void archive_integer(struct archive archive, const char *name, void *value, size_t size,
		     enum integer_kind kind);
void archive_integers(struct archive archive, const char *name, void *values, size_t size,
		      size_t count, enum integer_kind kind);

/* A terminated string of any bytes, in a buffer of `size`. */
void archive_text(struct archive archive, const char *name, char *text, size_t size);
void archive_fault(struct archive archive, const char *name, struct fault *fault);
/* Exactly so many. archive_length() tells how many were saved. */
void archive_bytes(struct archive archive, const char *name, void *data, size_t bytes);
size_t archive_length(struct archive archive, const char *name);
/* Or -1. It must stay open until the handover. The loader owns it, and it closes on exec. */
void archive_fd(struct archive archive, const char *name, int *fd);
