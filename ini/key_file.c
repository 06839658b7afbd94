#include "ini/key_file.h"

#include <sodium.h>
#include <stdlib.h>
#include <string.h>

#define MOST_BYTES MIB
#define UTF8_MARK "\xef\xbb\xbf"

static bool is_blank(uint8_t byte)
{
	return byte == ' ' || (byte >= '\t' && byte <= '\r');
}

/* ASCII in every `stride`th byte from `first` on, and not all of it white space. */
static bool is_text(const uint8_t *data, size_t first, size_t bytes, size_t stride)
{
	bool has_words = false;

	for (size_t at = first; at < bytes; at += stride) {
		if (!is_blank(data[at]) && (data[at] < '!' || data[at] > '~'))
			return false;
		has_words |= !is_blank(data[at]);
	}
	return has_words;
}

/* As PowerShell's ">" writes text. Random bytes begin so once in 65,536 times, but go on otherwise.
 */
static bool is_utf16(const uint8_t *data, size_t bytes)
{
	bool is_little = data[0] == 0xff && data[1] == 0xfe;

	if (!is_little && (data[0] != 0xfe || data[1] != 0xff))
		return false;
	for (size_t at = 2 + is_little; at < bytes; at += 2)
		if (data[at])
			return false;
	return is_text(data, 3 - is_little, bytes, 2);
}

/* Returns how many bytes count, having moved them to the front. */
static size_t keep_what_counts(uint8_t *data, size_t bytes)
{
	size_t first = memcmp(data, UTF8_MARK, strlen(UTF8_MARK)) ? 0 : strlen(UTF8_MARK), kept = 0;

	if (!is_text(data, first, bytes, 1))
		return bytes;
	for (size_t at = first; at < bytes; at++)
		if (!is_blank(data[at]))
			data[kept++] = data[at];
	return kept;
}

static int check(const uint8_t *data, size_t bytes, struct fault *fault)
{
	if (bytes < CLUSTER_KEY_BYTES)
		return fault_set(fault, -EINVAL,
				 "the key file has %zu bytes and needs at least %d; make one with "
				 "\"railctl keygen FILE\"",
				 bytes, CLUSTER_KEY_BYTES);
	if (bytes > MOST_BYTES)
		return fault_set(fault, -EFBIG,
				 "a key file has at most 1 MiB; 32 bytes are enough");
	if (is_utf16(data, bytes))
		return fault_set(fault, -EILSEQ, "the key file is UTF-16; save it as UTF-8 text");
	return 0;
}

int key_file_read(FILE *file, uint8_t key[CLUSTER_KEY_BYTES], struct fault *fault)
{
	uint8_t *data = malloc(MOST_BYTES + 1);
	size_t bytes;
	int r;

	if (!data)
		return fault_set(fault, -ENOMEM, "out of memory for the key file");
	setvbuf(file, NULL, _IONBF, 0); /* leaves no other copy of the key on the heap */
	bytes = fread(data, 1, MOST_BYTES + 1, file);
	r = ferror(file) ? fault_set(fault, -errno, "cannot read the key file: %m")
			 : check(data, bytes, fault);
	if (r == 0)
		crypto_generichash(key, CLUSTER_KEY_BYTES, data, keep_what_counts(data, bytes),
				   NULL, 0);
	sodium_memzero(data, bytes);
	free(data);
	return r;
}
