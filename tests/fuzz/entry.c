#include "tests/fuzz/entry.h"

#include <limits.h>
#include <signal.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/times.h>
#include <unistd.h>

#include "tests/fuzz/edits.h"
#include "tests/fuzz/target.h"

#define HANG_CPU_S 20

static const struct target *const targets[] = {
	&control_target, &descriptors_target, &greeting_target, &peers_target,
	&state_target,	 &status_target,      &files_target,	&trace_target,
};
static const struct target *chosen;
static int complaints; /* libFuzzer closes standard error, to silence the daemon's log */

void give_up(const char *file, int line, const char *condition)
{
	dprintf(complaints, "%s:%d: false: %s\n", file, line, condition);
	abort();
}

void require_explained(const struct fault *fault)
{
	REQUIRE(fault->code < 0 && *fault->text);
	for (const char *at = fault->text; *at; at++)
		REQUIRE((unsigned char)*at >= ' ' && *at != '\x7f');
}

static void on_hang(UNUSED int signal)
{
	abort();
}

/* By CPU time, since a busy machine can make any input slow. */
void watch_for_hang(void)
{
	signal(SIGPROF, on_hang);
	setitimer(ITIMER_PROF, &(struct itimerval){ .it_value.tv_sec = HANG_CPU_S }, NULL);
}

void file_write(const char *path, const void *data, size_t bytes)
{
	FILE *file = fopen(path, "we");

	REQUIRE(file && fwrite(data, 1, bytes, file) == bytes && fclose(file) == 0);
}

uint8_t *file_read(const char *path, size_t *bytes)
{
	FILE *file = fopen(path, "re");
	uint8_t *data;

	REQUIRE(file && fseek(file, 0, SEEK_END) == 0);
	*bytes = (size_t)ftell(file);
	rewind(file);
	data = malloc(*bytes + 1);
	REQUIRE(data && fread(data, 1, *bytes, file) == *bytes);
	fclose(file);
	return data;
}

void seed_add(const void *input, size_t bytes)
{
	static unsigned count;
	char path[PATH_MAX];

	if (!getenv("FUZZ_SEEDS")) {
		LLVMFuzzerTestOneInput(input, bytes);
		return;
	}
	snprintf(path, sizeof(path), "%s/seed-%u", getenv("FUZZ_SEEDS"), count++);
	file_write(path, input, bytes);
}

void seed_add_source(const char *path)
{
	char whole[PATH_MAX];
	uint8_t *data;
	size_t bytes;

	snprintf(whole, sizeof(whole), "%s/%s", SOURCE_ROOT, path);
	data = file_read(whole, &bytes);
	seed_add(data, bytes);
	free(data);
}

int LLVMFuzzerInitialize(int *argc, UNUSED char ***argv)
{
	const char *name = getenv("FUZZ_TARGET");

	complaints = dup(STDERR_FILENO);
	for (size_t i = 0; name && i < ARRAY_SIZE(targets); i++)
		if (!strcmp(name, targets[i]->name))
			chosen = targets[i];
	if (!chosen) {
		fputs("set FUZZ_TARGET to one of:", stderr);
		for (size_t i = 0; i < ARRAY_SIZE(targets); i++)
			fprintf(stderr, " %s", targets[i]->name);
		fputc('\n', stderr);
		exit(2);
	}
	REQUIRE(sodium_init() >= 0);
	confine();
	if (getenv("FUZZ_SEEDS") || *argc == 1)
		chosen->sow();
	return 0;
}

/* libFuzzer's own limit goes by the wall clock. This signal makes it report and exit. */
static void stop_when_time_is_spent(void)
{
	const char *seconds = getenv("FUZZ_CPU_SECONDS");
	struct tms spent;

	if (!seconds)
		return;
	times(&spent);
	if (spent.tms_utime + spent.tms_stime + spent.tms_cutime + spent.tms_cstime >=
	    strtol(seconds, NULL, 10) * sysconf(_SC_CLK_TCK))
		raise(SIGUSR1);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t bytes)
{
	watch_for_hang();
	has_only_own_files = true;
	chosen->run(input, bytes);
	has_only_own_files = false;
	setitimer(ITIMER_PROF, &(struct itimerval){ 0 }, NULL);
	stop_when_time_is_spent();
	return 0;
}

size_t LLVMFuzzerCustomMutator(uint8_t *input, size_t bytes, size_t room, unsigned seed)
{
	return chosen->takes_edits ? script_mutate(input, bytes, room, seed)
				   : LLVMFuzzerMutate(input, bytes, room);
}
