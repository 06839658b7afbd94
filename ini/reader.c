/* One thread at a time, since inih keeps its options in globals. */
#include "ini/reader.h"

#include <ini.h>
#include <stdio.h>
#include <string.h>

#include "base/text.h"
#include "ini/values.h"

#define BYTE_ORDER_MARK "\xef\xbb\xbf"

struct reading {
	struct ini_reader *reader;
	FILE *file;
	struct fault cause;
};

static int note(struct reading *reading, int result, const struct fault *fault)
{
	if (result < 0)
		fault_set(&reading->cause, result, "%s", fault->text);
	return result;
}

/* inih reports neither an empty section nor text after a heading, so headings are checked here. */
static int check_heading(struct reading *reading, const char *line)
{
	char copy[LINE_BYTES], *rest = copy + 1, *name;
	struct fault fault = { 0 };

	line += strspn(line, " \t\v\f");
	if (*line != '[')
		return 0;
	snprintf(copy, sizeof(copy), "%s", line);
	name = config_trim(strsep(&rest, "]"));
	if (!rest || !strchr(";#", *config_trim(rest)))
		return fault_set(&reading->cause, -EINVAL,
				 "expected a heading, such as %s, on a line of its own",
				 reading->reader->sample_heading);
	return note(reading, reading->reader->on_heading(reading->reader, name, &fault), &fault);
}

/* Stands in for fgets(), which would split a long line and hide what follows a NUL. */
static char *read_line(char *line, int size, void *context)
{
	struct reading *reading = context;
	int length = 0, byte;

	reading->reader->line++;
	while ((byte = getc(reading->file)) != EOF && byte != '\n') {
		if (!byte)
			fault_set(
				&reading->cause, -EINVAL,
				"the line has a NUL byte; save the file as UTF-8 text, not UTF-16");
		else if (length && line[length - 1] == '\r' && byte != '\r')
			fault_set(&reading->cause, -EINVAL,
				  "a line ends in CR alone; save the file with LF or CRLF");
		else if (length == size - 1)
			fault_set(&reading->cause, -EINVAL, "the line is longer than %d bytes",
				  size - 1);
		if (reading->cause.code)
			return NULL;
		line[length++] = (char)byte;
	}
	line[length] = '\0';
	/* On any line, since files get joined. */
	while (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		memmove(line, line + strlen(BYTE_ORDER_MARK),
			strlen(line) + 1 - strlen(BYTE_ORDER_MARK));
	if (ferror(reading->file))
		fault_set(&reading->cause, -errno, "cannot read the file: %m");
	if (reading->cause.code || (byte == EOF && !length) || check_heading(reading, line) < 0)
		return NULL;
	return line;
}

static int on_entry(void *context, UNUSED const char *section, const char *key, const char *value)
{
	struct reading *reading = context;
	struct fault fault = { 0 };

	return note(reading, reading->reader->on_entry(reading->reader, key, value, &fault),
		    &fault) >= 0;
}

int ini_blame(const struct ini_reader *reader, const struct fault *cause, struct fault *fault)
{
	fault_set(fault, cause->code, "%s:%d: %s", reader->path, reader->line, cause->text);
	text_make_printable(fault->text);
	return cause->code;
}

int ini_read(struct ini_reader *reader, struct fault *fault)
{
	static char comment_prefixes[] = ";#";
	struct reading reading = { .reader = reader, .file = fopen(reader->path, "re") };
	int r;

	if (!reading.file)
		return fault_set(fault, -errno, "cannot open the %s %.400s: %m", reader->noun,
				 reader->path);
	ini_allow_multiline = false; /* or an indented key would continue the value above it */
	ini_inline_comment_prefixes = comment_prefixes;
	ini_max_line = LINE_BYTES;
	ini_stop_on_first_error = true;
	r = ini_parse_stream(read_line, &reading, on_entry, &reading);
	fclose(reading.file);

	if (r && !reading.cause.code)
		fault_set(&reading.cause, -EINVAL,
			  "expected KEY = VALUE, a [section], or a comment after ; or #");
	return reading.cause.code ? ini_blame(reader, &reading.cause, fault) : 0;
}
