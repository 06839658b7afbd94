#include "tools/status/words.h"

#include <locale.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <wchar.h>

#include "base/text.h"

#define COLUMNS 80
#define CONTINUATION_INDENT 4

struct words words_of(const char *format, ...)
{
	struct words words;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(words.text, sizeof(words.text), format, arguments);
	va_end(arguments);
	return words;
}

const char *text_of(json_t *object, const char *key)
{
	const char *text = json_string_value(json_object_get(object, key));

	return text && *text ? text : "-";
}

long long number_of(json_t *object, const char *key)
{
	return json_integer_value(json_object_get(object, key));
}

bool is_set(json_t *object, const char *key)
{
	return json_is_true(json_object_get(object, key));
}

bool is_known(json_t *object, const char *key)
{
	json_t *value = json_object_get(object, key);

	return value && !json_is_null(value);
}

struct words size_of(json_t *object, const char *key)
{
	static const char *const units[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
	double size = (double)number_of(object, key);
	struct words words;
	size_t unit = 0;

	for (; size >= 1024 && unit + 1 < ARRAY_SIZE(units); unit++)
		size /= 1024;
	snprintf(words.text, sizeof(words.text), "%.*f %s", unit && size < 100, size, units[unit]);
	return words;
}

struct words brief_number(double value)
{
	static const char *const units[] = { "", "k", "M", "G", "T", "P", "E" };
	size_t unit = 0;

	for (; value >= 999.5 && unit + 1 < ARRAY_SIZE(units); unit++)
		value /= 1000;
	return words_of("%.*f%s", value > 0 && value < 9.95, value, units[unit]);
}

struct words brief_time(double ns)
{
	static const struct {
		const char *name;
		double to_next, most;
	} units[] = {
		{ "ns", 1000, 999.5 }, { "us", 1000, 999.5 }, { "ms", 1000, 999.5 },
		{ "s", 60, 120 },      { "m", 60, 120 },      { "h", 24, 48 },
		{ "d", 0, 0 },
	};
	size_t unit = 0;

	for (; unit + 1 < ARRAY_SIZE(units) && ns >= units[unit].most; unit++)
		ns /= units[unit].to_next;
	return words_of("%.*f%s", unit && ns < 9.95, ns, units[unit].name);
}

struct words time_of(json_t *object, const char *key)
{
	return is_known(object, key) ? brief_time((double)number_of(object, key)) : words_of("-");
}

static bool reorders_text(wchar_t point)
{
	return point == 0x61c || point == 0x200e || point == 0x200f ||
	       (point >= 0x202a && point <= 0x202e) || (point >= 0x2066 && point <= 0x2069);
}

/* The columns of the first character, or -1. Names are UTF-8, whatever the user's locale is. */
static int measure(const char *text, size_t *bytes)
{
	static locale_t utf8;
	locale_t before;
	wchar_t point;
	size_t length;
	int columns;

	if (!utf8)
		utf8 = newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
	before = uselocale(utf8);
	length = mbrtowc(&point, text, strnlen(text, 4), &(mbstate_t){ 0 });
	columns = length > 4 || reorders_text(point) ? -1 : wcwidth(point);
	uselocale(before);
	*bytes = length > 4 ? 1 : length;
	return columns;
}

void words_make_safe(char *text)
{
	char *to = text;

	text_make_printable(text);
	for (size_t bytes; *text; text += bytes) {
		if (measure(text, &bytes) < 0) {
			*to++ = '?';
		} else {
			memmove(to, text, bytes);
			to += bytes;
		}
	}
	*to = '\0';
}

size_t words_fit(const char *text, size_t *columns)
{
	size_t length = 0;

	for (size_t bytes; text[length]; length += bytes) {
		int width = measure(text + length, &bytes);

		if (width < 0 || (size_t)width > *columns)
			break;
		*columns -= (size_t)width;
	}
	return length;
}

/* Where to break the text: at its end, at a space, or else between characters. */
static size_t break_point(const char *text, size_t columns)
{
	size_t length = words_fit(text, &columns);
	const char *space = text[length] ? memrchr(text, ' ', length + 1) : NULL;

	while (space && space > text && space[-1] == ' ')
		space--;
	return space && space > text ? (size_t)(space - text) : length;
}

void line(int indent, const char *format, ...)
{
	char text[2048];
	const char *rest = text;
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(text, sizeof(text), format, arguments);
	va_end(arguments);
	words_make_safe(text);
	for (int margin = indent; *rest; margin = indent + CONTINUATION_INDENT) {
		size_t length = break_point(rest, (size_t)(COLUMNS - margin));

		printf("%*s%.*s\n", margin, "", (int)length, rest);
		rest += length + strspn(rest + length, " ");
	}
}

void print_json(const json_t *document)
{
	json_dumpf(document, stdout, JSON_COMPACT);
	putchar('\n');
}

bool heading(const char *title, json_t *entries)
{
	size_t count = json_array_size(entries);

	if (count)
		printf("\n%s (%zu)\n", title, count);
	else
		printf("\n%s: none\n", title);
	return count > 0;
}

void print_section(const char *title, json_t *entries, void (*print)(json_t *entry))
{
	json_t *entry;
	size_t i;

	if (!heading(title, entries))
		return;
	json_array_foreach(entries, i, entry)
		print(entry);
}
