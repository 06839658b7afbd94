#include "tools/chakra/reader.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "tools/chakra/format.h"
#include "tools/chakra/groups.h"

/* Two bytes on the wire can decode to a hundred, so a message's length is no bound on memory. */
#define MOST_DECODED_BYTES (256 * MIB)

struct chakra_reader {
	gzFile file;
	uint64_t offset, message_offset;
	uint8_t *buffer;
	size_t length, capacity;

	ProtobufCAllocator allocator;
	uint64_t decoded_bytes;
	/* What the latest record points into. */
	Et__Node *node;
	uint64_t *send_counts, *recv_counts;
	struct group_list groups;
	char path[];
};

static int broken(const struct chakra_reader *reader, int code, const char *cause,
		  struct fault *fault)
{
	return fault_set(fault, code, "%s, offset %" PRIu64 ": %s", reader->path,
			 reader->message_offset, cause);
}

/* Explains a read that gave too little. Returns zero at a clean end of the file. */
static int check_stream(struct chakra_reader *reader, struct fault *fault)
{
	int saved = errno, error;

	gzerror(reader->file, &error);
	if (error == Z_OK)
		return 0;
	if (error == Z_ERRNO)
		return broken(reader, saved ? -saved : -EIO, strerror(saved), fault);
	if (error == Z_MEM_ERROR)
		return broken(reader, -ENOMEM, "out of memory", fault);
	return broken(reader, -EINVAL,
		      error == Z_BUF_ERROR ? "the gzip data is cut short"
					   : "the gzip data is corrupt, here or soon after",
		      fault);
}

static int cut_short(struct chakra_reader *reader, struct fault *fault)
{
	int r = check_stream(reader, fault);

	return r < 0 ? r : broken(reader, -EINVAL, "the file ends inside a message", fault);
}

/* 1 with the reader's length set, or 0 at the end of the file. */
static int read_length(struct chakra_reader *reader, struct fault *fault)
{
	uint64_t length = 0;
	int byte = 0x80;

	for (unsigned i = 0; byte & 0x80; i++) {
		if (i == MOST_LENGTH_BYTES)
			return broken(reader, -EINVAL, "this is not the length of a message",
				      fault);
		byte = gzgetc(reader->file);
		if (byte < 0)
			return i ? cut_short(reader, fault) : check_stream(reader, fault);
		reader->offset++;
		length |= (uint64_t)(byte & 0x7f) << 7 * i;
	}
	if (length > CHAKRA_MAX_MESSAGE_BYTES) {
		broken(reader, FAULT_LIMIT, "", fault);
		fault_append(fault, "a message claims %" PRIu64 " bytes, and the limit is %u",
			     length, CHAKRA_MAX_MESSAGE_BYTES);
		return FAULT_LIMIT;
	}
	reader->length = length;
	return 1;
}

/* 1 with the message in the buffer, or 0 at the end of the file. */
static int read_message(struct chakra_reader *reader, struct fault *fault)
{
	int r;

	reader->message_offset = reader->offset;
	r = read_length(reader, fault);
	if (r <= 0)
		return r;
	if (reader->length >= reader->capacity) {
		free(reader->buffer);
		reader->buffer = malloc(2 * reader->length + 1);
		reader->capacity = reader->buffer ? 2 * reader->length + 1 : 0;
		if (!reader->buffer)
			return broken(reader, -ENOMEM, "out of memory", fault);
	}
	if (gzread(reader->file, reader->buffer, (unsigned)reader->length) != (int)reader->length)
		return cut_short(reader, fault);
	reader->offset += reader->length;
	return 1;
}

static void *allocate_within_limit(void *context, size_t bytes)
{
	struct chakra_reader *reader = context;

	reader->decoded_bytes += bytes;
	return reader->decoded_bytes > MOST_DECODED_BYTES ? NULL : malloc(bytes);
}

static void release(UNUSED void *context, void *memory)
{
	free(memory);
}

static void *decode(struct chakra_reader *reader, const ProtobufCMessageDescriptor *kind,
		    const char *complaint, struct fault *fault)
{
	ProtobufCMessage *message;

	reader->decoded_bytes = 0;
	message =
		protobuf_c_message_unpack(kind, &reader->allocator, reader->length, reader->buffer);
	if (!message && reader->decoded_bytes > MOST_DECODED_BYTES)
		broken(reader, FAULT_LIMIT, "decoding this message takes over 256 MiB", fault);
	else if (!message)
		broken(reader, -EINVAL, complaint, fault);
	return message;
}

static int read_metadata(struct chakra_reader *reader, struct fault *fault)
{
	int r = read_message(reader, fault);
	ProtobufCMessage *metadata;

	if (r <= 0)
		return r < 0 ? r : broken(reader, -EINVAL, "the file is empty", fault);
	metadata = decode(reader, &et__metadata__descriptor,
			  "the file does not open with a Chakra trace's metadata", fault);
	protobuf_c_message_free_unpacked(metadata, &reader->allocator);
	return metadata ? 0 : fault->code;
}

int chakra_reader_open(const char *path, struct chakra_reader **out, struct fault *fault)
{
	struct chakra_reader *reader = calloc(1, sizeof(*reader) + strlen(path) + 1);
	int r;

	if (!reader)
		return fault_set(fault, -ENOMEM, "cannot read %s: out of memory", path);
	memcpy(reader->path, path, strlen(path) + 1);
	reader->allocator = (ProtobufCAllocator){ allocate_within_limit, release, reader };
	errno = ENOMEM;
	reader->file = gzopen(path, "rbe");
	r = reader->file ? read_metadata(reader, fault)
			 : fault_set(fault, -errno, "cannot read %s: %s", path, strerror(errno));
	if (r < 0) {
		chakra_reader_close(reader);
		return r;
	}
	*out = reader;
	return 0;
}

/* Widens a value of any integer type. Returns its bytes, or zero for another type. */
static size_t widen(ProtobufCType type, const void *from, uint64_t *value)
{
	switch (type) {
	case PROTOBUF_C_TYPE_INT32:
	case PROTOBUF_C_TYPE_SINT32:
	case PROTOBUF_C_TYPE_SFIXED32:
	case PROTOBUF_C_TYPE_BOOL:
		*value = (uint64_t)(*(const int32_t *)from);
		return sizeof(int32_t);
	case PROTOBUF_C_TYPE_UINT32:
	case PROTOBUF_C_TYPE_FIXED32:
		*value = *(const uint32_t *)from;
		return sizeof(uint32_t);
	case PROTOBUF_C_TYPE_INT64:
	case PROTOBUF_C_TYPE_SINT64:
	case PROTOBUF_C_TYPE_SFIXED64:
	case PROTOBUF_C_TYPE_UINT64:
	case PROTOBUF_C_TYPE_FIXED64:
		*value = *(const uint64_t *)from;
		return sizeof(uint64_t);
	default:
		return 0;
	}
}

static const ProtobufCFieldDescriptor *field_of(const Et__Attribute *attribute)
{
	return protobuf_c_message_descriptor_get_field(&et__attribute__descriptor,
						       attribute->value_case);
}

static bool take_integer(const Et__Attribute *attribute, uint64_t *value)
{
	const ProtobufCFieldDescriptor *field = field_of(attribute);

	return field && widen(field->type, (const char *)attribute + field->offset, value);
}

/* Every kind of list is a message with one repeated field. */
static int take_list(const Et__Attribute *attribute, uint64_t **storage, struct chakra_list *list)
{
	const ProtobufCFieldDescriptor *field = field_of(attribute);
	const char *message, *item;
	size_t count;

	if (!field || field->type != PROTOBUF_C_TYPE_MESSAGE)
		return 0;
	message = *(const char *const *)((const char *)attribute + field->offset);
	field = ((const ProtobufCMessage *)message)->descriptor->fields;
	count = *(const size_t *)(message + field->quantifier_offset);
	item = *(const char *const *)(message + field->offset);
	free(*storage);
	*storage = calloc(count + 1, sizeof(**storage));
	if (!*storage)
		return -ENOMEM;
	for (size_t i = 0; i < count; i++)
		item += widen(field->type, item, &(*storage)[i]);
	*list = (struct chakra_list){ *storage, count };
	return 0;
}

/* One of the wrong type counts as absent. */
static int take_attribute(struct chakra_reader *reader, const Et__Attribute *attribute,
			  struct chakra_node *node)
{
	uint64_t value;

	if (take_integer(attribute, &value)) {
		if (!strcmp(attribute->name, WHOLE_TAG_ATTRIBUTE))
			chakra_set(node, CHAKRA_COMM_TAG, value);
		for (unsigned which = 0; which < CHAKRA_ATTRIBUTES; which++)
			if (!chakra_has(node, which) &&
			    !strcmp(attribute->name, integer_attributes[which].name))
				chakra_set(node, which, value);
	} else if (attribute->value_case == ET__ATTRIBUTE__VALUE_STRING_VAL) {
		if (!strcmp(attribute->name, GROUP_ATTRIBUTE) && *attribute->string_val)
			node->group = attribute->string_val;
	} else if (!strcmp(attribute->name, SEND_COUNTS_ATTRIBUTE)) {
		return take_list(attribute, &reader->send_counts, &node->send_counts);
	} else if (!strcmp(attribute->name, RECV_COUNTS_ATTRIBUTE)) {
		return take_list(attribute, &reader->recv_counts, &node->recv_counts);
	}
	return 0;
}

/* Early converters give such a node its name, but not its type. */
static bool lists_groups(const Et__Node *node)
{
	return (node->type == CHAKRA_METADATA || strstr(node->name, "process_group:init")) &&
	       node->inputs && strstr(node->inputs->values, GROUP_ATTRIBUTE);
}

int chakra_read(struct chakra_reader *reader, struct chakra_record *record, struct fault *fault)
{
	int r = read_message(reader, fault);
	struct fault cause;
	Et__Node *node;

	if (r <= 0)
		return r;
	et__node__free_unpacked(reader->node, &reader->allocator);
	node = reader->node = decode(reader, &et__node__descriptor, "this is not a node", fault);
	if (!node)
		return fault->code;
	*record = (struct chakra_record){
		.node = { .id = node->id,
			  .name = node->name,
			  .type = (enum chakra_node_type)node->type,
			  .data_deps = { node->data_deps, node->n_data_deps },
			  .start_us = node->start_time_micros,
			  .duration_us = node->duration_micros },
		.offset = reader->message_offset,
	};
	for (size_t i = 0; i < node->n_attributes; i++)
		if (take_attribute(reader, node->attributes[i], &record->node) < 0)
			return broken(reader, -ENOMEM, "out of memory", fault);
	if (!lists_groups(node))
		return 1;
	if (group_list_parse(&reader->groups, node->inputs->values, &cause) < 0)
		return broken(reader, cause.code, cause.text, fault);
	record->groups = reader->groups.groups;
	record->group_count = reader->groups.count;
	return 1;
}

void chakra_reader_close(struct chakra_reader *reader)
{
	if (!reader)
		return;
	if (reader->file)
		gzclose(reader->file);
	et__node__free_unpacked(reader->node, &reader->allocator);
	group_list_clear(&reader->groups);
	free(reader->send_counts);
	free(reader->recv_counts);
	free(reader->buffer);
	free(reader);
}
