/* Reads an INI file through inih, strictly, and knows the line of every mistake. */
#pragma once

#include "base/fault.h"

#define LINE_BYTES 4096

/* A callback's fault says what is wrong, and the reader adds where. */
struct ini_reader {
	const char *path;
	const char *noun;	    /* "config file" */
	const char *sample_heading; /* "[link]" */
	/* `heading` is what stands between the brackets, trimmed. */
	int (*on_heading)(struct ini_reader *reader, char *heading, struct fault *fault);
	int (*on_entry)(struct ini_reader *reader, const char *key, const char *value,
			struct fault *fault);
	int line; /* the one being read; a callback that fails may blame another */
};

int ini_read(struct ini_reader *reader, struct fault *fault);
/* Puts "PATH:LINE: " before the cause, and returns its code. */
int ini_blame(const struct ini_reader *reader, const struct fault *cause, struct fault *fault);
