#include "tools/run/placement.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct span {
	uint32_t first, count;
};

/* The first parts take the remainder. */
static struct span divide(struct span whole, uint32_t parts, uint32_t part)
{
	uint32_t least = whole.count / parts, extra = whole.count % parts;

	return (struct span){ whole.first + part * least + MIN(part, extra),
			      least + (part < extra) };
}

struct seat placement_seat(const struct launch *launch, uint32_t rank)
{
	const struct span world = { 0, launch->ranks };
	uint32_t node = launch->round_robin ? rank % launch->nodes : 0;
	struct span block = divide(world, launch->nodes, node);

	if (launch->round_robin)
		return (struct seat){ node, rank / launch->nodes, block.count };
	while (rank >= block.first + block.count)
		block = divide(world, launch->nodes, ++node);
	return (struct seat){ node, rank - block.first, block.count };
}

/* The lowest CPU in one of the kernel's sibling lists. Without /sys, all CPUs are alike. */
static uint64_t first_sibling(unsigned cpu, const char *list)
{
	char path[128], text[16] = "";
	FILE *file;

	snprintf(path, sizeof(path), "/sys/devices/system/cpu/cpu%u/topology/%s", cpu, list);
	file = fopen(path, "re");
	if (!file)
		return 0;
	if (!fgets(text, sizeof(text), file))
		text[0] = '\0';
	fclose(file);
	return strtoul(text, NULL, 10);
}

static int compare_keys(const void *a, const void *b)
{
	uint64_t left = *(const uint64_t *)a, right = *(const uint64_t *)b;

	return (left > right) - (left < right);
}

int placement_allowed_cpus(struct cpu_list *allowed, struct fault *fault)
{
	uint64_t keys[CPU_SETSIZE];
	uint32_t count = 0;
	cpu_set_t set;

	if (sched_getaffinity(0, sizeof(set), &set) < 0)
		return fault_set(fault, -EINVAL,
				 "cannot list the allowed CPUs: %s; use --bind none",
				 strerror(errno));
	for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++)
		if (CPU_ISSET(cpu, &set))
			keys[count++] = first_sibling(cpu, "core_siblings_list") << 32 |
					first_sibling(cpu, "thread_siblings_list") << 16 | cpu;
	qsort(keys, count, sizeof(*keys), compare_keys);
	for (uint32_t i = 0; i < count; i++)
		allowed->cpus[i] = (uint16_t)keys[i];
	allowed->count = count;
	return 0;
}

static struct span node_span(const struct cpu_list *allowed, uint32_t nodes, uint32_t node)
{
	const struct span all = { 0, allowed->count };

	return all.count >= nodes ? divide(all, nodes, node) : all;
}

static cpu_set_t span_to_set(const struct cpu_list *allowed, struct span span)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	for (uint32_t i = 0; i < span.count; i++)
		CPU_SET(allowed->cpus[span.first + i], &set);
	return set;
}

cpu_set_t placement_node_cpus(const struct cpu_list *allowed, uint32_t nodes, uint32_t node)
{
	return span_to_set(allowed, node_span(allowed, nodes, node));
}

cpu_set_t placement_rank_cpus(const struct cpu_list *allowed, uint32_t nodes, struct seat seat)
{
	struct span node = node_span(allowed, nodes, seat.node);

	if (node.count >= seat.local_size)
		return span_to_set(allowed, divide(node, seat.local_size, seat.local_rank));
	return span_to_set(allowed, (struct span){ node.first + seat.local_rank % node.count, 1 });
}
