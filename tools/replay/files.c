#include "tools/replay/files.h"

#include <ctype.h>
#include <dirent.h>
#include <inttypes.h>
#include <railyard/rail.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

#include "base/text.h"
#include "tools/chakra/reader.h"

/* The rank that a name such as ".3.et" gives, or -1. */
static long rank_of_suffix(const char *suffix)
{
	char *end;
	long rank;

	if (suffix[0] != '.' || !isdigit((unsigned char)suffix[1]))
		return -1;
	rank = strtol(suffix + 1, &end, 10);
	return !strcmp(end, ".et") || !strcmp(end, ".et.gz") ? rank : -1;
}

/* Of the prefix in a trace's file name; zero for another name. */
static int prefix_length(const char *name)
{
	for (const char *dot = strchr(name, '.'); dot; dot = strchr(dot + 1, '.'))
		if (rank_of_suffix(dot) >= 0)
			return (int)(dot - name);
	return 0;
}

/* `other` is a trace's file in the same folder, or empty. */
static int explain_absence(const char *prefix, const char *stem, const char *other,
			   struct fault *fault)
{
	fault_set(fault, -ENOENT, "there is no %s.0.et or .et.gz", prefix);
	if (prefix_length(prefix))
		fault_append(fault, "; give the prefix alone, %.*s", prefix_length(prefix), prefix);
	else if (*other)
		fault_append(fault, "; one prefix there is %.*s%.*s", (int)(stem - prefix), prefix,
			     prefix_length(other), other);
	return -ENOENT;
}

int files_count(const char *prefix, struct fault *fault)
{
	const char *slash = strrchr(prefix, '/'), *stem = slash ? slash + 1 : prefix;
	const struct dirent *entry;
	char path[PATH_MAX], other[NAME_MAX + 1] = "";
	long highest = -1;
	DIR *folder;

	snprintf(path, sizeof(path), "%.*s.", (int)(stem - prefix), prefix);
	folder = opendir(path);
	if (!folder)
		return fault_set(fault, -errno, "cannot look for %s.0.et: %s", prefix,
				 strerror(errno));
	while ((entry = readdir(folder))) {
		if (prefix_length(entry->d_name))
			text_copy(other, sizeof(other), entry->d_name);
		if (!strncmp(entry->d_name, stem, strlen(stem)))
			highest = MAX(highest, rank_of_suffix(entry->d_name + strlen(stem)));
	}
	closedir(folder);
	if (highest < 0)
		return explain_absence(prefix, stem, other, fault);
	if (highest >= RAIL_MAX_RANKS)
		return fault_set(fault, FAULT_LIMIT, "%s has a rank %ld, and the limit is %d ranks",
				 prefix, highest, RAIL_MAX_RANKS);
	for (uint32_t rank = 0; rank <= highest; rank++)
		if (files_find(prefix, rank, path, fault) < 0)
			return fault->code;
	return (int)highest + 1;
}

int files_find(const char *prefix, uint32_t rank, char path[PATH_MAX], struct fault *fault)
{
	int length = snprintf(path, PATH_MAX, "%s.%u.et.gz", prefix, rank);
	struct stat plain, packed;
	bool is_plain, is_packed;

	if (length >= PATH_MAX)
		return fault_set(fault, -ENAMETOOLONG, "the prefix is too long for a path");
	is_packed = stat(path, &packed) == 0;
	path[length - 3] = '\0';
	is_plain = stat(path, &plain) == 0;
	if (!is_plain && !is_packed)
		return fault_set(fault, -errno, "rank %u has no trace: %s: %s", rank, path,
				 strerror(errno));
	if (is_plain && is_packed)
		return fault_set(fault, -EEXIST, "there is both %s and its .gz; remove one", path);
	if (is_packed)
		path[length - 3] = '.';
	if (!S_ISREG(is_packed ? packed.st_mode : plain.st_mode))
		return fault_set(fault, -EINVAL, "%s is not a regular file", path);
	return 0;
}

void files_name_node(const char *prefix, uint32_t rank, uint32_t step, struct fault *fault)
{
	struct chakra_record record = { 0 };
	struct chakra_reader *reader = NULL;
	char path[PATH_MAX];
	struct fault ignored;
	bool found = files_find(prefix, rank, path, &ignored) >= 0 &&
		     chakra_reader_open(path, &reader, &ignored) >= 0;

	for (uint32_t i = 0; found && i <= step; i++)
		found = chakra_read(reader, &record, &ignored) > 0;
	if (found) {
		/* The folder is the user's own argument, and might crowd out the rest. */
		fault_append(fault, "%s, offset %" PRIu64 ": node %" PRIu64, basename(path),
			     record.offset, record.node.id);
		if (*record.node.name)
			fault_append(fault, " '%.48s'", record.node.name);
	} else {
		fault_append(fault, "the node at position %u of rank %u", step, rank);
	}
	chakra_reader_close(reader);
}

int files_blame(const char *prefix, uint32_t rank, uint32_t step, struct fault *fault, int code,
		const char *format, ...)
{
	char complaint[FAULT_TEXT_BYTES];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(complaint, sizeof(complaint), format, arguments);
	va_end(arguments);
	*fault = (struct fault){ .code = code };
	files_name_node(prefix, rank, step, fault);
	fault_append(fault, " %s", complaint);
	return code;
}
