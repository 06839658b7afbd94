/* The file is the length of the JSON text, that text, and the bytes that it refers to by offset. */
#include "proxy/archive.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

#include "proxy/json.h"

void archive_fail(struct archive archive, int code, const char *format, ...)
{
	struct fault *fault = &archive.file->fault;
	va_list arguments;

	if (fault->code)
		return;
	fault->code = code;
	va_start(arguments, format);
	vsnprintf(fault->text, sizeof(fault->text), format, arguments);
	va_end(arguments);
}

bool archive_check(struct archive archive, int result, const char *what)
{
	if (result < 0)
		archive_fail(archive, result, "cannot %s: %s", what, strerror(-result));
	return !archive_failed(archive);
}

static void run_out(struct archive archive)
{
	archive_check(archive, -ENOMEM, "keep the daemon's state");
}

static void reject(struct archive archive, const char *name)
{
	archive_fail(archive, -EPROTO, "the state has an impossible '%s'", name);
}

struct archive archive_file_new(struct archive_file *file)
{
	struct archive root = { file, json_object() };

	*file = (struct archive_file){ .root = root.object };
	if (!root.object)
		run_out(root);
	return root;
}

int archive_file_write(struct archive_file *file)
{
	struct archive root = { file, file->root };
	char *text = archive_failed(root) ? NULL : json_to_text(file->root);
	uint64_t length = text ? strlen(text) : 0;
	struct iovec parts[] = { { &length, sizeof(length) },
				 { text, length },
				 { file->bytes, file->byte_count } };
	int fd = text ? memfd_create("rail-state", MFD_CLOEXEC) : -1;

	if (text && fd < 0)
		archive_check(root, -errno, "make a file for the daemon's state");
	else if (!text || writev(fd, parts, ARRAY_SIZE(parts)) !=
				  (ssize_t)(sizeof(length) + length + file->byte_count))
		run_out(root);
	free(text);
	if (archive_failed(root) && fd >= 0)
		close(fd);
	return archive_failed(root) ? file->fault.code : fd;
}

static void parse(struct archive_file *file, size_t size)
{
	uint64_t length;

	memcpy(&length, file->bytes, sizeof(length));
	if (length > size - sizeof(length))
		return;
	file->root = json_from_text(file->bytes + sizeof(length), length);
	file->byte_count = size - sizeof(length) - length;
	memmove(file->bytes, file->bytes + sizeof(length) + length, file->byte_count);
}

struct archive archive_file_read(struct archive_file *file, int memfd, int *fds, size_t fd_count)
{
	struct archive root = { file, NULL };
	struct stat status;

	*file = (struct archive_file){ .is_loading = true, .fd_count = fd_count };
	file->fds = fds;
	if (fstat(memfd, &status) == 0 && status.st_size > (off_t)sizeof(uint64_t))
		file->bytes = malloc((size_t)status.st_size);
	if (file->bytes && pread(memfd, file->bytes, (size_t)status.st_size, 0) == status.st_size)
		parse(file, (size_t)status.st_size);
	if (json_is_object(file->root))
		root.object = file->root;
	else
		archive_fail(root, -EPROTO, "the state cannot be read");
	return root;
}

void archive_file_free(struct archive_file *file)
{
	for (size_t i = 0; file->is_loading && i < file->fd_count; i++)
		if (file->fds[i] >= 0)
			close(file->fds[i]);
	json_decref(file->root);
	free(file->bytes);
	free(file->fds);
	*file = (struct archive_file){ 0 };
}

static bool is_saving(struct archive archive)
{
	return !archive_is_loading(archive) && archive_exists(archive);
}

/* Takes `value`, and returns it or NULL. */
static json_t *put(struct archive archive, const char *name, json_t *value)
{
	if (json_object_set_new_nocheck(archive.object, name, value) == 0)
		return value;
	run_out(archive);
	return NULL;
}

/* NULL if it is missing. */
static json_t *find(struct archive archive, const char *name, json_type type)
{
	json_t *value = archive_exists(archive) ? json_object_get(archive.object, name) : NULL;

	if (!value || json_typeof(value) == type)
		return value;
	reject(archive, name);
	return NULL;
}

struct archive archive_enter(struct archive archive, const char *name)
{
	json_t *object = find(archive, name, JSON_OBJECT);

	if (!object && is_saving(archive))
		object = put(archive, name, json_object());
	return (struct archive){ archive.file, object };
}

struct archive archive_append(struct archive archive, const char *list)
{
	json_t *array = find(archive, list, JSON_ARRAY), *item;

	if (!is_saving(archive))
		return (struct archive){ archive.file, NULL };
	item = json_object();
	if (json_array_append_new(array ? array : put(archive, list, json_array()), item) == 0)
		return (struct archive){ archive.file, item };
	run_out(archive);
	return (struct archive){ archive.file, NULL };
}

size_t archive_count(struct archive archive, const char *list)
{
	return json_array_size(find(archive, list, JSON_ARRAY));
}

struct archive archive_item(struct archive archive, const char *list, size_t index)
{
	return (struct archive){ archive.file,
				 json_array_get(find(archive, list, JSON_ARRAY), index) };
}

/* Little-endian. A 64-bit value with its top bit set is written as a negative number. */
static int64_t widen(const void *value, size_t size, enum integer_kind kind)
{
	unsigned spare_bits = 64 - 8 * (unsigned)size;
	uint64_t wide = 0;

	memcpy(&wide, value, size);
	return kind == INTEGER_SIGNED ? (int64_t)(wide << spare_bits) >> spare_bits : (int64_t)wide;
}

static void narrow(struct archive archive, const char *name, const json_t *number, void *value,
		   size_t size, enum integer_kind kind)
{
	int64_t wide = json_integer_value(number);

	if (json_is_integer(number) && widen(&wide, size, kind) == wide &&
	    (kind != INTEGER_BOOL || wide <= 1))
		memcpy(value, &wide, size);
	else
		reject(archive, name);
}

void archive_integer(struct archive archive, const char *name, void *value, size_t size,
		     enum integer_kind kind)
{
	const json_t *number;

	if (is_saving(archive))
		put(archive, name, json_integer(widen(value, size, kind)));
	else if ((number = find(archive, name, JSON_INTEGER)))
		narrow(archive, name, number, value, size, kind);
}

void archive_integers(struct archive archive, const char *name, void *values, size_t size,
		      size_t count, enum integer_kind kind)
{
	json_t *array = is_saving(archive) ? put(archive, name, json_array())
					   : find(archive, name, JSON_ARRAY);

	if (json_array_size(array) > count)
		reject(archive, name);
	for (size_t i = 0; array && i < count && !archive_failed(archive); i++) {
		char *value = (char *)values + i * size;

		if (!archive_is_loading(archive)) {
			if (json_array_append_new(array, json_integer(widen(value, size, kind))))
				run_out(archive);
		} else if (i < json_array_size(array)) {
			narrow(archive, name, json_array_get(array, i), value, size, kind);
		}
	}
}

static void save_bytes(struct archive archive, const char *name, const void *data, size_t bytes)
{
	struct archive_file *file = archive.file;

	if (file->byte_count + bytes > file->byte_capacity) {
		size_t capacity = 2 * (file->byte_count + bytes);
		char *grown = realloc(file->bytes, capacity);

		if (!grown) {
			run_out(archive);
			return;
		}
		file->bytes = grown;
		file->byte_capacity = capacity;
	}
	put(archive, name, json_pack("[II]", (json_int_t)file->byte_count, (json_int_t)bytes));
	if (bytes)
		memcpy(file->bytes + file->byte_count, data, bytes);
	file->byte_count += bytes;
}

/* NULL if they are missing. */
static const char *find_bytes(struct archive archive, const char *name, size_t *bytes)
{
	const json_t *extent = find(archive, name, JSON_ARRAY);
	size_t offset = (size_t)json_integer_value(json_array_get(extent, 0));
	size_t length = (size_t)json_integer_value(json_array_get(extent, 1));

	if (offset > archive.file->byte_count || length > archive.file->byte_count - offset)
		reject(archive, name);
	if (!extent || archive_failed(archive))
		return NULL;
	*bytes = length;
	return archive.file->bytes + offset;
}

size_t archive_length(struct archive archive, const char *name)
{
	size_t bytes = 0;

	find_bytes(archive, name, &bytes);
	return bytes;
}

void archive_bytes(struct archive archive, const char *name, void *data, size_t bytes)
{
	size_t length = 0;
	const char *saved;

	if (is_saving(archive))
		save_bytes(archive, name, data, bytes);
	else if ((saved = find_bytes(archive, name, &length)) && length != bytes)
		reject(archive, name);
	else if (saved && bytes)
		memcpy(data, saved, bytes);
}

void archive_text(struct archive archive, const char *name, char *text, size_t size)
{
	size_t length = 0;
	const char *saved;

	if (is_saving(archive)) {
		save_bytes(archive, name, text, strnlen(text, size - 1));
	} else if ((saved = find_bytes(archive, name, &length)) && length >= size) {
		reject(archive, name);
	} else if (saved) {
		memcpy(text, saved, length);
		memset(text + length, 0, size - length);
	}
}

void archive_fault(struct archive archive, const char *name, struct fault *fault)
{
	struct archive inner;

	if (!archive_is_loading(archive) && !fault->code && !fault->text[0])
		return;
	inner = archive_enter(archive, name);
	archive_number(inner, "code", &fault->code);
	archive_text(inner, "text", fault->text, sizeof(fault->text));
}

static int save_fd(struct archive archive, int fd)
{
	struct archive_file *file = archive.file;
	int *grown = reallocarray(file->fds, file->fd_count + 1, sizeof(*grown));

	if (!grown) {
		run_out(archive);
		return -1;
	}
	file->fds = grown;
	file->fds[file->fd_count] = fd;
	return (int)file->fd_count++;
}

void archive_fd(struct archive archive, const char *name, int *fd)
{
	struct archive_file *file = archive.file;
	int index = is_saving(archive) && *fd >= 0 ? save_fd(archive, *fd) : -1;

	archive_number(archive, name, &index);
	if (!archive_is_loading(archive))
		return;
	*fd = -1;
	if (index >= 0 && ((size_t)index >= file->fd_count || file->fds[index] < 0)) {
		reject(archive, name);
	} else if (index >= 0) {
		*fd = file->fds[index];
		file->fds[index] = -1;
	}
}
