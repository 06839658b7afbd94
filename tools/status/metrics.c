/* railctl metrics */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tools/cli.h"
#include "tools/flags.h"
#include "tools/status/query.h"

#define LAST_LINE "# EOF"

static const char usage[] =
	"Usage: railctl metrics [--output FILE] [--dir DIR] [--timeout SECONDS]\n"
	"Print a daemon's metrics in Prometheus's text format.\n"
	"\n"
	"  -o, --output FILE   replace FILE in one step, for a textfile collector\n" SHARED_USAGE;

static int copy_lines(struct status_stream *stream, FILE *out, struct fault *fault)
{
	const char *text;
	json_t *answer;
	int r;

	while ((r = status_stream_line(stream, &text, fault)) > 0) {
		/* Only a refusal comes as JSON. */
		if (*text == '{') {
			r = status_stream_parse(stream, text, &answer, fault);
			if (r == 0)
				json_decref(answer);
			break;
		}
		fprintf(out, "%s\n", text);
		if (!strcmp(text, LAST_LINE))
			return 0;
	}
	return r < 0 ? r
		     : fault_set(fault, -EPIPE, "the daemon in %s hung up; see its log",
				 stream->dir);
}

/* All of it is fetched first: a slow pipe must not make this a slow reader. */
static int fetch(const char *dir, unsigned timeout_s, char **text, struct fault *fault)
{
	struct status_stream stream;
	size_t bytes;
	FILE *out = open_memstream(text, &bytes);
	int r;

	if (!out)
		return fault_set(fault, -ENOMEM, "out of memory");
	r = status_stream_open(&stream, dir, "metrics", timeout_s, fault);
	if (r == 0)
		r = copy_lines(&stream, out, fault);
	status_stream_close(&stream);
	return fclose(out) != 0 && r == 0 ? fault_set(fault, -ENOMEM, "out of memory") : r;
}

static int write_and_close(FILE *file, const char *text)
{
	int r = file && fputs(text, file) >= 0 ? 0 : -errno;

	return file && fclose(file) != 0 ? -errno : r;
}

/* The temporary name does not end in .prom, so a collector never sees half a file. */
static int replace_file(const char *path, const char *text)
{
	char temporary[PATH_MAX];
	struct stat old;
	mode_t mask = umask(0), mode = 0666 & ~mask;
	int fd, r;

	umask(mask);
	if (stat(path, &old) == 0) {
		if (!S_ISREG(old.st_mode))
			return write_and_close(fopen(path, "we"), text);
		mode = old.st_mode & 0777;
	}
	if (snprintf(temporary, sizeof(temporary), "%s.XXXXXX", path) >= PATH_MAX)
		return -ENAMETOOLONG;
	fd = mkstemp(temporary);
	if (fd < 0)
		return -errno;
	fchmod(fd, mode);
	r = write_and_close(fdopen(fd, "w"), text);
	if (r == 0 && rename(temporary, path) < 0)
		r = -errno;
	if (r < 0)
		unlink(temporary);
	return r;
}

/* Through a symbolic link, which stays one. */
static int save(const char *path, const char *text)
{
	char target[PATH_MAX];
	int r = replace_file(realpath(path, target) ? target : path, text);

	if (r < 0)
		cli_error("cannot write %s: %s", path, strerror(-r));
	return r;
}

int metrics_main(int argc, char **argv)
{
	static const struct option flags[] = {
		{ "output", required_argument, NULL, 'o' },
		SHARED_FLAGS,
		{ 0 },
	};
	struct flag_reader reader = { .usage = usage, .letters = ":ho:", .flags = flags };
	char dir[PATH_MAX], *text = NULL;
	const char *path = NULL;
	struct fault fault;
	int r;

	while (flags_next(&reader, argc, argv))
		path = strcmp(optarg, "-") != 0 ? optarg : NULL;
	if (reader.is_finished)
		return reader.exit_status;
	if (status_find_daemon(reader.dir, dir) < 0)
		return EXIT_FAILURE;
	r = fetch(dir, reader.timeout_s, &text, &fault);
	if (r < 0)
		status_explain(reader.dir, &fault);
	else if (path)
		r = save(path, text);
	else
		fputs(text, stdout);
	free(text);
	return r < 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
