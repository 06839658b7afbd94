#include "tools/topo/forecast.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "plan/packed/gpus.h"
#include "plan/packed/packed.h"
#include "tools/cli.h"
#include "topology/gpus.h"
#include "topology/select.h"

#define BLANKS " \t"
#define ITEM_BYTES (NAME_BYTES + 1) /* a name that is too long is not cut down to another */

/* Ends of the forecast's cabling, by name or else by their number among one node's GPUs. */
struct finder {
	const struct cabling *cabling;
	const char *gpus_of; /* NULL for nodes */
};

struct end_list {
	uint32_t count;
	uint32_t ends[CABLING_MAX_GPUS];
};

struct refusals {
	bool by_all;
	struct end_list named;
};

/* Copies the first item, trimmed, and moves the list on: to NULL if no more than a comma is left.
 */
static void take_item(const char **list, char item[ITEM_BYTES])
{
	const char *start = *list + strspn(*list, BLANKS);
	size_t length = strcspn(start, ",");

	*list = start[length] ? start + length + 1 : NULL;
	if (*list && !(*list)[strspn(*list, BLANKS)])
		*list = NULL;
	while (length && strchr(BLANKS, start[length - 1]))
		length--;
	snprintf(item, ITEM_BYTES, "%.*s", (int)MIN(length, ITEM_BYTES - 1), start);
}

static int find_end(const struct finder *finder, const char *flag, const char *name, uint32_t *end)
{
	uint64_t gpu = WHOLE_NODE;

	if (finder->gpus_of && cli_number(flag, name + (strncasecmp(name, "gpu", 3) ? 0 : 3), 0,
					  CABLING_MAX_GPUS - 1, &gpu) < 0)
		return -EINVAL;
	*end = cabling_find_end(finder->cabling, finder->gpus_of ? finder->gpus_of : name,
				(uint32_t)gpu);
	if (*end != NOT_IN_CABLING)
		return 0;
	cli_error("%s: the topology has no link at %s '%s'; 'railctl topo' lists those it has",
		  flag, finder->gpus_of ? "GPU" : "node", name);
	return -ENOENT;
}

static uint32_t index_in(const uint32_t *ends, uint32_t count, uint32_t end)
{
	uint32_t i = 0;

	while (i < count && ends[i] != end)
		i++;
	return i;
}

static bool is_listed(const struct end_list *list, uint32_t end)
{
	return index_in(list->ends, list->count, end) < list->count;
}

static int find_ends(const struct finder *finder, const char *flag, const char *names,
		     struct end_list *list)
{
	while (names) {
		char name[ITEM_BYTES];
		uint32_t end;
		int r;

		take_item(&names, name);
		r = find_end(finder, flag, name, &end);
		if (r < 0)
			return r;
		if (is_listed(list, end)) {
			cli_error("%s names '%s' twice", flag, name);
			return -EINVAL;
		}
		if (list->count == ARRAY_SIZE(list->ends)) {
			cli_error("%s takes %u names at most", flag, list->count);
			return -EINVAL;
		}
		list->ends[list->count++] = end;
	}
	return 0;
}

static int take_every_node(const struct cabling *cabling, struct end_list *members)
{
	for (uint32_t end = 0; end < cabling->end_count; end++) {
		if (cabling->ends[end].gpu != WHOLE_NODE ||
		    cabling->ends[end].first_link == NOT_IN_CABLING)
			continue;
		if (members->count == WIRING_MAX_ENDS) {
			cli_error("the topology has more than %u nodes, which is the most that a "
				  "plan takes; name the members with --nodes",
				  WIRING_MAX_ENDS);
			return -E2BIG;
		}
		members->ends[members->count++] = end;
	}
	if (members->count)
		return 0;
	cli_error("the topology has no links between nodes, so operations among them take the "
		  "direct plan; try --gpus, or --file");
	return -ENOENT;
}

static int find_members(struct forecast *forecast, const struct source *source,
			const struct question *question, struct finder *finder,
			struct end_list *members)
{
	const char *node = question->nodes ? question->nodes : source_node(source);

	forecast->cabling = finder->cabling = question->gpus ? &forecast->gpus : &source->cabling;
	if (!question->gpus)
		return question->nodes ? find_ends(finder, "--nodes", question->nodes, members)
				       : take_every_node(finder->cabling, members);
	finder->gpus_of = node ? node : EVERY_NODE;
	if (strchr(finder->gpus_of, ',') || strlen(finder->gpus_of) >= NAME_BYTES) {
		cli_error("with --gpus, --nodes takes the name of one node");
		return -EINVAL;
	}
	if (cabling_add_gpus(&forecast->gpus, &source->cabling, finder->gpus_of, NULL, 0) < 0) {
		cli_error("out of memory");
		return -ENOMEM;
	}
	if (!node && !forecast->gpus.link_count) {
		cli_error("the file links no GPUs of every node; name a node with --nodes");
		return -ENOENT;
	}
	return find_ends(finder, "--gpus", question->gpus, members);
}

/* One number for all members, or one for each. */
static int read_ranks(const char *list, uint32_t members, uint32_t *ranks)
{
	uint32_t count = 0;
	uint64_t number = 1;

	for (; list && count < members; count++) {
		char item[ITEM_BYTES];

		take_item(&list, item);
		if (cli_number("--ranks", item, 1, SITE_MAX_RANKS, &number) < 0)
			return -EINVAL;
		ranks[count] = (uint32_t)number;
	}
	if (list || (count > 1 && count < members)) {
		cli_error("--ranks takes one number, or one for each of the %u members", members);
		return -EINVAL;
	}
	for (; count < members; count++)
		ranks[count] = (uint32_t)number;
	return 0;
}

/* Leaves `member` as it is if there is no name. */
static int find_member(const struct finder *finder, const struct end_list *members,
		       const char *flag, const char *name, uint32_t *member)
{
	uint32_t end;
	int r;

	if (!name)
		return 0;
	r = find_end(finder, flag, name, &end);
	if (r < 0)
		return r;
	*member = index_in(members->ends, members->count, end);
	if (*member < members->count)
		return 0;
	cli_error("%s takes one of the members, and '%s' is none", flag, name);
	return -EINVAL;
}

static int read_flow(const struct finder *finder, const struct end_list *members,
		     const struct question *question, struct flow *flow)
{
	int r;

	*flow = (struct flow){ .kind = question->kind, .exact = question->is_exact };
	r = find_member(finder, members, "--root", question->root, &flow->root);
	if (r < 0 || flow->kind != FLOW_SEND)
		return r;
	flow->target = flow->root ? 0 : 1;
	r = find_member(finder, members, "--target", question->target, &flow->target);
	if (r < 0 || flow->root != flow->target)
		return r;
	if (question->root) {
		cli_error("--root and --target are the same member, and such a send uses no link");
		return -EINVAL;
	}
	flow->root = 1;
	return 0;
}

static bool may_relay(void *context, uint32_t end)
{
	const struct refusals *refusals = context;

	return !refusals->by_all && !is_listed(&refusals->named, end);
}

static int pack(struct forecast *forecast, const struct end_list *members, const uint32_t *ranks,
		struct refusals *refusals)
{
	struct wiring_request request = { members->count, members->ends, ranks, may_relay,
					  refusals };
	struct fault why;

	if (cabling_select(forecast->cabling, &request, &forecast->wiring, forecast->ends, &why) <
	    0) {
		cli_error("no trees are packed for these members: %s", why.text);
		return -ENETUNREACH;
	}
	for (uint32_t end = 0; end < forecast->wiring.ends; end++)
		if (!may_relay(refusals, forecast->ends[end]))
			forecast->flow.unavailable |= (uint32_t)BIT(end);
	if (forest_pack(&forecast->wiring, &forecast->flow, &forecast->forest) == 0)
		return 0;
	cli_error("no trees are packed: every way leads through an end that does not relay");
	return -ENETUNREACH;
}

/* As the daemon that gathers such a communicator decides it. */
static int find_least_size_on_nodes(struct forecast *forecast)
{
	uint32_t site_of[WIRING_MAX_ENDS * SITE_MAX_RANKS], ranks = 0;
	struct signature signature = { .kind = flow_operation(forecast->flow.kind),
				       .exact = forecast->flow.exact != 0 };
	struct tuning tuning = tuning_default(1);
	struct topology *topology;
	unsigned log2;

	for (uint32_t member = 0; member < forecast->wiring.members; member++)
		for (uint32_t i = 0; i < forecast->wiring.ranks[member]; i++)
			site_of[ranks++] = member;
	if (topology_new(ranks, site_of, &topology) < 0) {
		cli_error("out of memory");
		return -ENOMEM;
	}
	tuning_pack(&tuning, topology, &forecast->wiring);
	topology_free(topology);
	log2 = tuning.packed.from_log2[packed_kind_of(&signature)];
	forecast->packed_from_bytes = log2 ? BIT(log2) : 0;
	return 0;
}

static void find_least_size_on_gpus(struct forecast *forecast)
{
	struct signature signature = { .kind = flow_operation(forecast->flow.kind),
				       .type = ELEMENT_U8,
				       .count = 1 };
	struct tuning tuning = tuning_default(1);

	while (signature.count <= MAX_BUFFER_BYTES && !gpu_operation_may_pack(&tuning, &signature))
		signature.count *= 2;
	forecast->packed_from_bytes = signature.count <= MAX_BUFFER_BYTES ? signature.count : 0;
}

/* A collective between nodes follows its kind, since ranks plan it without a forest. */
static int find_least_size(struct forecast *forecast, bool on_gpus)
{
	if ((on_gpus || forecast->flow.kind == FLOW_SEND) &&
	    !forest_is_worthwhile(&forecast->wiring, &forecast->flow, &forecast->forest))
		return 0;
	if (!on_gpus)
		return find_least_size_on_nodes(forecast);
	find_least_size_on_gpus(forecast);
	return 0;
}

static enum choice choice_of(const struct forecast *forecast)
{
	if (!forecast->packed_from_bytes)
		return wiring_is_uniform(&forecast->wiring) ? CHOICE_UNIFORM : CHOICE_NO_GAIN;
	if (forecast->bytes && forecast->bytes < forecast->packed_from_bytes)
		return CHOICE_TOO_SMALL;
	return forest_is_pinned(&forecast->wiring, &forecast->flow) ? CHOICE_PINNED : CHOICE_PACKED;
}

int forecast_make(struct forecast *forecast, const struct source *source,
		  const struct question *question)
{
	struct refusals refusals = { .by_all = question->has_no_relays };
	struct end_list members = { 0 };
	uint32_t ranks[ARRAY_SIZE(members.ends)];
	struct finder finder = { 0 };
	int r = find_members(forecast, source, question, &finder, &members);

	if (r == 0 && members.count < 2) {
		cli_error("a plan needs two members or more");
		r = -EINVAL;
	}
	if (r == 0)
		r = read_ranks(question->ranks, members.count, ranks);
	if (r == 0)
		r = read_flow(&finder, &members, question, &forecast->flow);
	if (r == 0)
		r = find_ends(&finder, "--without", question->without, &refusals.named);
	if (r == 0)
		r = pack(forecast, &members, ranks, &refusals);
	if (r == 0)
		r = find_least_size(forecast, question->gpus);
	forecast->bytes = question->bytes;
	forecast->choice = choice_of(forecast);
	return r;
}

void forecast_clear(struct forecast *forecast)
{
	cabling_clear(&forecast->gpus);
}

enum operation_kind flow_operation(enum flow_kind kind)
{
	static const enum operation_kind kinds[] = {
		[FLOW_ALLREDUCE] = OP_ALLREDUCE,
		[FLOW_REDUCE] = OP_REDUCE,
		[FLOW_BROADCAST] = OP_BROADCAST,
		[FLOW_SEND] = OP_SEND,
	};

	return kinds[kind];
}

double forecast_link_load(const struct forecast *forecast, const struct wiring_link *link,
			  unsigned side)
{
	uint64_t load = forest_load(&forecast->wiring, &forecast->flow, &forecast->forest,
				    link->ends[side], link->ends[!side]);

	return (double)load / FOREST_WHOLE * (double)forecast->forest.bits_per_s /
	       (double)link->bits_per_s;
}
