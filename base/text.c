#include "base/text.h"

#include <stdint.h>
#include <string.h>

/* The length of the printable character at `at`, or zero. The C library's decoders follow the
 * process's locale, which a library may not set. */
static size_t printable_length(const unsigned char *at)
{
	static const uint32_t least[] = { 0, 0, 0xa0, 0x800, 0x10000 };
	size_t length = *at >= 0xf0 ? 4 : *at >= 0xe0 ? 3 : 2;
	uint32_t point = *at & (0x7fU >> length);

	if (*at < 0xc0 || *at > 0xf4)
		return *at >= 0x20 && *at < 0x7f;
	for (size_t i = 1; i < length; i++) {
		if ((at[i] & 0xc0) != 0x80)
			return 0;
		point = point << 6 | (at[i] & 0x3f);
	}
	if (point < least[length] || point > 0x10ffff || (point >= 0xd800 && point < 0xe000))
		return 0;
	return length;
}

void text_make_printable(char *text)
{
	while (*text) {
		size_t length = printable_length((const unsigned char *)text);

		if (length)
			text += length;
		else
			*text++ = '?';
	}
}

void text_copy(char *to, size_t size, const char *from)
{
	size_t length = strnlen(from, size - 1);

	memmove(to, from, length);
	to[length] = '\0';
	text_make_printable(to);
}
