#include "tools/topo/labels.h"

#include <string.h>

struct words safe_label(const char *text)
{
	struct words words = words_of("%s", text);

	words_make_safe(words.text);
	return words;
}

struct words end_label(const struct cabling *cabling, uint32_t end)
{
	char text[END_TEXT_BYTES];

	if (strcmp(cabling->ends[end].node, EVERY_NODE) == 0)
		return words_of("gpu%u", cabling->ends[end].gpu);
	return safe_label(cabling_end_text(cabling, end, text));
}

struct words rate_label(uint64_t bits_per_s)
{
	static const char *const prefixes[] = { "", "k", "M", "G", "T", "P", "E" };
	double rate = (double)bits_per_s;
	size_t prefix = 0;

	for (; rate >= 999.5; prefix++)
		rate /= 1000;
	return words_of("%.3g %sbit/s", rate, prefixes[prefix]);
}

struct words size_label(uint64_t bytes)
{
	static const char *const prefixes[] = { "", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei" };
	double size = (double)bytes;
	size_t prefix = 0;

	for (; size >= 1024; prefix++)
		size /= 1024;
	return words_of("%.4g %sB", size, prefixes[prefix]);
}

struct words rail_label(json_t *rail)
{
	long long rate = number_of(rail, "bits_per_s");

	return safe_label(words_of("%s on %s, %s, %s", text_of(rail, "address"),
				   text_of(rail, "nic"), text_of(rail, "transport"),
				   rate > 0 ? rate_label((uint64_t)rate).text : "rate unknown")
				  .text);
}
