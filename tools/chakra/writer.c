#include "tools/chakra/writer.h"

#include <stdlib.h>
#include <string.h>
#include <zlib.h>

#include "tools/chakra/format.h"
#include "tools/chakra/groups.h"

#define FORMAT_VERSION "0.0.4"
#define MOST_ATTRIBUTES (CHAKRA_ATTRIBUTES + 4) /* with the group, a whole tag and two lists */

struct chakra_writer {
	gzFile file;
	uint8_t *buffer;
	size_t capacity;
	char path[];
};

struct attributes {
	Et__Attribute items[MOST_ATTRIBUTES], *pointers[MOST_ATTRIBUTES];
	size_t count;
};

static int cannot_write(const struct chakra_writer *writer, int error, struct fault *fault)
{
	error = error ? error : EIO;
	return fault_set(fault, -error, "cannot write %s: %s", writer->path, strerror(error));
}

static int write_message(struct chakra_writer *writer, const ProtobufCMessage *message,
			 struct fault *fault)
{
	size_t bytes = protobuf_c_message_get_packed_size(message), at = 0, rest = bytes;

	if (bytes > CHAKRA_MAX_MESSAGE_BYTES)
		return fault_set(fault, FAULT_LIMIT,
				 "cannot write %s: a node takes %zu bytes, and the limit is %u",
				 writer->path, bytes, CHAKRA_MAX_MESSAGE_BYTES);
	if (bytes + MOST_LENGTH_BYTES > writer->capacity) {
		uint8_t *larger = realloc(writer->buffer, 2 * bytes + MOST_LENGTH_BYTES);

		if (!larger)
			return cannot_write(writer, ENOMEM, fault);
		writer->buffer = larger;
		writer->capacity = 2 * bytes + MOST_LENGTH_BYTES;
	}
	for (; rest >= 0x80; rest >>= 7)
		writer->buffer[at++] = (uint8_t)(rest | 0x80);
	writer->buffer[at++] = (uint8_t)rest;
	at += protobuf_c_message_pack(message, writer->buffer + at);
	errno = 0;
	if (gzwrite(writer->file, writer->buffer, (unsigned)at) <= 0)
		return cannot_write(writer, errno, fault);
	return 0;
}

int chakra_writer_open(const char *path, bool gzip, struct chakra_writer **out, struct fault *fault)
{
	struct chakra_writer *writer = calloc(1, sizeof(*writer) + strlen(path) + 1);
	Et__Metadata metadata = ET__METADATA__INIT;
	int r;

	if (!writer)
		return fault_set(fault, -ENOMEM, "cannot write %s: out of memory", path);
	memcpy(writer->path, path, strlen(path) + 1);
	metadata.version = FORMAT_VERSION;
	errno = 0;
	/* With T, zlib only buffers. */
	writer->file = gzopen(path, gzip ? "wbe1" : "wbeT");
	r = writer->file ? write_message(writer, &metadata.base, fault)
			 : cannot_write(writer, errno, fault);
	if (r < 0) {
		struct fault ignored;

		chakra_writer_close(writer, &ignored);
		return r;
	}
	*out = writer;
	return 0;
}

static Et__Attribute *add(struct attributes *all, const char *name, Et__Attribute__ValueCase width)
{
	Et__Attribute *attribute = &all->items[all->count];

	et__attribute__init(attribute);
	attribute->name = (char *)name;
	attribute->value_case = width;
	all->pointers[all->count++] = attribute;
	return attribute;
}

static void add_integer(struct attributes *all, enum chakra_attribute which, uint64_t value)
{
	Et__Attribute *attribute =
		add(all, integer_attributes[which].name, integer_attributes[which].width);

	if (which == CHAKRA_COMM_TAG && value > INT32_MAX) {
		add(all, WHOLE_TAG_ATTRIBUTE, ET__ATTRIBUTE__VALUE_UINT64_VAL)->uint64_val = value;
		value &= INT32_MAX;
	}
	if (attribute->value_case == ET__ATTRIBUTE__VALUE_BOOL_VAL)
		attribute->bool_val = value != 0;
	else if (attribute->value_case == ET__ATTRIBUTE__VALUE_INT32_VAL)
		attribute->int32_val = (int32_t)value;
	else
		attribute->int64_val = (int64_t)value;
}

static void add_list(struct attributes *all, const char *name, struct chakra_list list,
		     Et__Uint64s *storage)
{
	if (!list.count)
		return;
	et__uint64s__init(storage);
	storage->n_values = list.count;
	storage->values = (uint64_t *)list.items;
	add(all, name, ET__ATTRIBUTE__VALUE_UINT64_LIST)->uint64_list = storage;
}

static int write_node(struct chakra_writer *writer, const struct chakra_node *node,
		      Et__Arguments *inputs, struct fault *fault)
{
	Et__Uint64s send_counts, recv_counts;
	Et__Node message = ET__NODE__INIT;
	struct attributes all;

	all.count = 0;
	for_each_bit(which, node->present & low_bits(CHAKRA_ATTRIBUTES))
		add_integer(&all, (enum chakra_attribute)which, node->values[which]);
	if (node->group)
		add(&all, GROUP_ATTRIBUTE, ET__ATTRIBUTE__VALUE_STRING_VAL)->string_val =
			(char *)node->group;
	add_list(&all, SEND_COUNTS_ATTRIBUTE, node->send_counts, &send_counts);
	add_list(&all, RECV_COUNTS_ATTRIBUTE, node->recv_counts, &recv_counts);

	message.id = node->id;
	if (node->name)
		message.name = (char *)node->name;
	message.type = (int32_t)node->type;
	message.n_data_deps = node->data_deps.count;
	message.data_deps = (uint64_t *)node->data_deps.items;
	message.start_time_micros = node->start_us;
	message.duration_micros = node->duration_us;
	message.inputs = inputs;
	message.n_attributes = all.count;
	message.attributes = all.pointers;
	return write_message(writer, &message.base, fault);
}

int chakra_write_node(struct chakra_writer *writer, const struct chakra_node *node,
		      struct fault *fault)
{
	return write_node(writer, node, NULL, fault);
}

int chakra_write_groups(struct chakra_writer *writer, uint64_t id,
			const struct chakra_group *groups, size_t count, struct fault *fault)
{
	struct chakra_node node = { .id = id, .name = GROUPS_NODE_NAME, .type = CHAKRA_METADATA };
	Et__Arguments inputs = ET__ARGUMENTS__INIT;
	int r;

	inputs.values = groups_format(groups, count);
	if (!inputs.values)
		return fault_set(fault, -EINVAL,
				 "cannot write %s: a group's name is not UTF-8, or memory ran out",
				 writer->path);
	chakra_set(&node, CHAKRA_IS_CPU_OP, true);
	r = write_node(writer, &node, &inputs, fault);
	free(inputs.values);
	return r;
}

int chakra_writer_close(struct chakra_writer *writer, struct fault *fault)
{
	int r = 0, earlier = Z_OK;

	if (!writer)
		return 0;
	if (writer->file) {
		gzerror(writer->file, &earlier);
		errno = 0;
		if (gzclose(writer->file) != Z_OK || earlier != Z_OK)
			r = cannot_write(writer, errno, fault);
	}
	free(writer->buffer);
	free(writer);
	return r;
}
