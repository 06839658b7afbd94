#include "tools/trace/outputs.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/chakra/writer.h"

#define LONGEST_PID ".2147483647"
#define LONGEST_SUFFIX ".4294967295.et.gz" LONGEST_PID
#define TIMELINE SIZE_MAX

static int cannot_write(const char *path, int error, struct fault *fault)
{
	return fault_set(fault, -error, "cannot write %s: %s", path, strerror(error));
}

/* Traces of ranks that this job lacks count too, since a replay would take them for its own. */
static bool is_in_the_way(const struct outputs *outputs, const char *suffix)
{
	size_t digits = *suffix == '.' ? strspn(suffix + 1, "0123456789") : 0;

	if (!digits)
		return outputs->has_timeline && !strcmp(suffix, ".json");
	suffix += 1 + digits;
	return outputs->has_chakra && (!strcmp(suffix, ".et") || !strcmp(suffix, ".et.gz"));
}

static int clear_the_way(const struct outputs *outputs, bool removes, struct fault *fault)
{
	const char *slash = strrchr(outputs->prefix, '/'),
		   *base = slash ? slash + 1 : outputs->prefix;
	const struct dirent *entry;
	char folder[PATH_MAX];
	DIR *listing;
	int r = 0;

	snprintf(folder, sizeof(folder), "%.*s", slash ? (int)(base - outputs->prefix) : 1,
		 slash ? outputs->prefix : ".");
	listing = access(folder, W_OK | X_OK) == 0 ? opendir(folder) : NULL;
	if (!listing)
		return fault_set(fault, -errno,
				 "cannot write in %s: %s; name another place with -o", folder,
				 strerror(errno));
	while (r == 0 && (entry = readdir(listing))) {
		const char *suffix = entry->d_name + strlen(base);

		if (strncmp(entry->d_name, base, strlen(base)) != 0 ||
		    !is_in_the_way(outputs, suffix))
			continue;
		if (!outputs->may_replace)
			r = fault_set(fault, -EEXIST,
				      "%s%s exists; give another prefix with -o, or replace it "
				      "with --force",
				      outputs->prefix, suffix);
		else if (removes && unlinkat(dirfd(listing), entry->d_name, 0) < 0)
			r = fault_set(fault, -errno, "cannot replace %s%s: %s", outputs->prefix,
				      suffix, strerror(errno));
	}
	closedir(listing);
	return r;
}

int outputs_check(const struct outputs *outputs, struct fault *fault)
{
	const char *slash = strrchr(outputs->prefix, '/'),
		   *base = slash ? slash + 1 : outputs->prefix;

	if (!outputs->has_timeline && !outputs->has_chakra)
		return 0;
	if (!*base)
		return fault_set(fault, -EINVAL,
				 "-o takes the start of the files' names, such as %strace",
				 outputs->prefix);
	if (strlen(outputs->prefix) + sizeof(LONGEST_SUFFIX) > PATH_MAX ||
	    strlen(base) + sizeof(LONGEST_SUFFIX) > NAME_MAX)
		return fault_set(fault, -ENAMETOOLONG, "the prefix is too long for a file's name");
	return clear_the_way(outputs, false, fault);
}

/* Files are written under other names first, so that a failure spares an earlier trace. */
struct names {
	char final[PATH_MAX], draft[PATH_MAX];
};

/* `rank` is TIMELINE for that file. */
static void name_file(const struct outputs *outputs, size_t rank, struct names *names)
{
	if (rank == TIMELINE)
		snprintf(names->final, PATH_MAX, "%s.json", outputs->prefix);
	else
		snprintf(names->final, PATH_MAX, "%s.%zu.et%s", outputs->prefix, rank,
			 outputs->gzip ? ".gz" : "");
	snprintf(names->draft, PATH_MAX, "%.*s.%d", (int)(PATH_MAX - sizeof(LONGEST_PID)),
		 names->final, getpid());
}

static int write_timeline(const struct outputs *outputs, const struct recording *recording,
			  struct fault *fault)
{
	struct names names;
	FILE *stream;
	int error;

	name_file(outputs, TIMELINE, &names);
	stream = fopen(names.draft, "wxe");
	if (!stream)
		return cannot_write(names.draft, errno, fault);
	error = -timeline_write(stream, recording);
	if (!error && ferror(stream))
		error = errno ? errno : EIO;
	if (fclose(stream) != 0 && !error)
		error = errno;
	if (!error)
		return 0;
	unlink(names.draft);
	return cannot_write(names.final, error, fault);
}

static int write_rank(const struct outputs *outputs, const char *path, const struct job_rank *rank,
		      struct fault *fault)
{
	int fd = open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666), r;
	struct chakra_writer *writer = NULL;
	struct fault later;

	if (fd < 0)
		return cannot_write(path, errno, fault);
	close(fd);
	r = chakra_writer_open(path, outputs->gzip, &writer, fault);
	if (r == 0)
		r = execution_write(writer, rank, outputs->group_deps, fault);
	if (chakra_writer_close(writer, r < 0 ? &later : fault) == 0 && r == 0)
		return 0;
	unlink(path);
	return fault->code;
}

/* Gives a draft its name, or removes it if `r` is an error. Returns the first error. */
static int settle(const struct outputs *outputs, size_t rank, int r, struct fault *fault)
{
	struct names names;

	name_file(outputs, rank, &names);
	if (r == 0 && rename(names.draft, names.final) < 0)
		r = cannot_write(names.final, errno, fault);
	if (r < 0)
		unlink(names.draft);
	return r;
}

/* Some ranks' files are of no use without the others', but all of them are without a timeline. */
int outputs_write(const struct outputs *outputs, const struct recording *recording,
		  struct fault *fault)
{
	struct job_rank *const *ranks = recording->ranks.items;
	bool has_timeline = false;
	size_t written = 0;
	struct names names;
	int r = 0;

	if (!outputs->has_timeline && !outputs->has_chakra)
		return 0;
	while (r == 0 && outputs->has_chakra && written < recording->ranks.count) {
		name_file(outputs, written, &names);
		r = write_rank(outputs, names.draft, ranks[written], fault);
		written += r == 0;
	}
	if (r == 0 && outputs->has_timeline)
		has_timeline = write_timeline(outputs, recording, fault) == 0;
	if (r == 0)
		r = written || has_timeline == outputs->has_timeline
			    ? clear_the_way(outputs, true, fault)
			    : fault->code;
	for (size_t rank = 0; rank < written; rank++)
		r = settle(outputs, rank, r, fault);
	if (has_timeline)
		return settle(outputs, TIMELINE, r, fault);
	if (r < 0 || !outputs->has_timeline)
		return r;
	fault_append(fault, "; the Chakra files are written");
	return fault->code;
}
