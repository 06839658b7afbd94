#include "tests/trace/files.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tools/chakra/reader.h"

#define MOST_THREADS 256

static int group_number(const char *name)
{
	long number = name ? strtol(name, NULL, 10) : 0;

	CHECK(number >= 0 && number < MOST_GROUPS);
	return (int)number;
}

static void keep_group(struct rank_file *file, const struct chakra_group *group)
{
	int number = group_number(group->name);
	char *ranks = file->groups[number].ranks;

	snprintf(file->groups[number].description, sizeof(file->groups->description), "%s",
		 group->description);
	for (size_t i = 0; i < group->size; i++)
		ranks += sprintf(ranks, "%u ", group->ranks[i]);
}

static void keep_node(struct rank_file *file, const struct chakra_node *node)
{
	struct file_node *kept;

	CHECK(node->id < MOST_NODES);
	kept = &file->nodes[node->id];
	kept->node = *node;
	kept->group = group_number(node->group);
	for (size_t i = 0; i < node->data_deps.count; i++) {
		uint64_t parent = node->data_deps.items[i];

		CHECK(parent && parent < node->id && !kept->parents[parent]);
		kept->parents[parent] = kept->ancestors[parent] = true;
		for (size_t id = 0; id < parent; id++)
			kept->ancestors[id] |= file->nodes[parent].ancestors[id];
	}
}

struct rank_file *rank_file_read(int rank)
{
	struct rank_file *file = calloc(1, sizeof(*file));
	struct chakra_reader *reader = NULL;
	struct chakra_record record;
	struct fault fault;
	int r = chakra_reader_open(cluster_path(text_of("trace.%d.et", rank)), &reader, &fault);

	CHECK(file);
	while (r >= 0 && (r = chakra_read(reader, &record, &fault)) > 0) {
		keep_node(file, &record.node);
		for (size_t i = 0; i < record.group_count; i++)
			keep_group(file, &record.groups[i]);
	}
	CHECK_THAT(r == 0, "%s", fault.text);
	chakra_reader_close(reader);
	return file;
}

const struct file_node *rank_file_find(const struct rank_file *file, enum chakra_node_type type,
				       enum chakra_attribute which, uint64_t value, int nth)
{
	for (const struct file_node *each = file->nodes; each < file->nodes + MOST_NODES; each++)
		if (each->node.type == type && chakra_get(&each->node, which, ~value) == value &&
		    !nth--)
			return each;
	FAIL("no node of type %d has attribute %d = %llu", type, which, (unsigned long long)value);
}

static bool has_text(const json_t *object, const char *key, const char *text)
{
	const char *found = json_string_value(json_object_get(object, key));

	return found && (!text || !strcmp(found, text));
}

json_t *timeline_read(void)
{
	double free_from[MOST_THREADS] = { 0 };
	json_t *timeline, *event;
	json_error_t error;
	size_t i;

	timeline = json_load_file(cluster_path("trace.json"), JSON_REJECT_DUPLICATES, &error);
	CHECK_THAT(timeline, "line %d of the timeline: %s", error.line, error.text);
	json_array_foreach(json_object_get(timeline, "traceEvents"), i, event) {
		double began, took;
		int thread;

		if (!has_text(event, "ph", "X"))
			continue;
		CHECK_EQUAL(json_unpack(event, "{si sF sF}", "tid", &thread, "ts", &began, "dur",
					&took),
			    0);
		CHECK(thread < MOST_THREADS && began >= free_from[thread] && took > 0);
		free_from[thread] = began + took;
	}
	return timeline;
}

int timeline_count(const json_t *timeline, const char *phase, const char *name)
{
	const json_t *event;
	int count = 0;
	size_t i;

	json_array_foreach(json_object_get(timeline, "traceEvents"), i, event)
		count += has_text(event, "ph", phase) && has_text(event, "name", name);
	return count;
}

bool timeline_has_thread(const json_t *timeline, const char *name)
{
	const json_t *event;
	size_t i;

	json_array_foreach(json_object_get(timeline, "traceEvents"), i, event)
		if (has_text(event, "name", "thread_name") &&
		    has_text(json_object_get(event, "args"), "name", name))
			return true;
	return false;
}
