/* What a fuzz target is, and what it may count on. docs/testing.md describes each. */
#pragma once

#include "base/fault.h"

struct target {
	const char *name;
	void (*sow)(void); /* gives each of its valid inputs to seed_add() */
	void (*run)(const uint8_t *input, size_t bytes);
	bool takes_edits; /* its inputs are a struct script */
};

extern const struct target control_target, descriptors_target, greeting_target, peers_target,
	state_target, status_target, files_target, trace_target;

void seed_add(const void *input, size_t bytes);
/* `path` is relative to the root of the sources. */
void seed_add_source(const char *path);

/* Moves the process to a scratch folder. */
void confine(void);
/* While it is set, fopen() reads nothing outside that folder. */
extern bool has_only_own_files;
void file_write(const char *path, const void *data, size_t bytes);
/* To be freed. */
uint8_t *file_read(const char *path, size_t *bytes);

#define REQUIRE(condition) ((condition) ? (void)0 : give_up(__FILE__, __LINE__, #condition))
_Noreturn void give_up(const char *file, int line, const char *condition);
/* A refusal must say something, and be fit for a terminal. */
void require_explained(const struct fault *fault);
/* Ends the process if it goes on computing for far longer than any input needs. */
void watch_for_hang(void);

/* With the linker's --wrap: declares the original as REAL(name), and begins its replacement. */
#define REAL(name) __real_##name
#define WRAP(name, ...)                                \
	__typeof__(name) __real_##name, __wrap_##name; \
	__VA_ARGS__ __wrap_##name
