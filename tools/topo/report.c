#include "tools/topo/report.h"

#include <stdio.h>

#include "plan/packing/tree.h"
#include "tools/topo/labels.h"

static struct words label(const struct forecast *f, uint64_t end)
{
	return end_label(f->cabling, f->ends[end]);
}

static uint64_t tree_rate(const struct forecast *f, const struct forest_tree *tree)
{
	return (uint64_t)((double)f->forest.bits_per_s * tree->share / FOREST_WHOLE);
}

static double seconds_at(const struct forecast *f, uint64_t bits_per_s)
{
	return 8 * (double)f->bytes / (double)bits_per_s;
}

static void print_ends(const struct forecast *f, const char *title, uint64_t ends)
{
	const char *separator = "";

	printf("%-10s%s", title, ends ? "" : "none");
	for_each_bit(end, ends) {
		printf("%s%s", separator, label(f, end).text);
		if (end < f->wiring.members && f->wiring.ranks[end] > 1)
			printf(" (%u ranks)", f->wiring.ranks[end]);
		separator = ", ";
	}
	putchar('\n');
}

static void print_operation(const struct forecast *f)
{
	printf("%-10s%s%s", "Operation", f->flow.exact ? "exact " : "",
	       operation_name(flow_operation(f->flow.kind)));
	if (f->bytes)
		printf(" of %s", size_label(f->bytes).text);
	if (f->flow.kind != FLOW_ALLREDUCE)
		printf(" %s %s", f->flow.kind == FLOW_REDUCE ? "to" : "from",
		       label(f, f->flow.root).text);
	if (f->flow.kind == FLOW_SEND)
		printf(" to %s", label(f, f->flow.target).text);
	putchar('\n');
}

static struct words choice_label(const struct forecast *f)
{
	struct words from = size_label(f->packed_from_bytes);

	switch (f->choice) {
	case CHOICE_UNIFORM:
		return words_of("direct, since the links are uniform");
	case CHOICE_NO_GAIN:
		return words_of("direct, since trees would gain too little");
	case CHOICE_TOO_SMALL:
		return words_of("direct, since trees are used from %s up", from.text);
	default:
		return words_of("%s trees, from %s up",
				f->choice == CHOICE_PINNED ? "pinned" : "packed", from.text);
	}
}

static void print_rate(const struct forecast *f, const char *title, uint64_t bits_per_s)
{
	printf("%-10s%s", title, rate_label(bits_per_s).text);
	if (f->bytes)
		printf(", %s", brief_time(1e9 * seconds_at(f, bits_per_s)).text);
}

static void print_rates(const struct forecast *f)
{
	const struct forest *forest = &f->forest;

	print_rate(f, "By trees", forest->bits_per_s);
	if (forest->direct_bits_per_s) {
		printf(", %.2f times the direct rate\n",
		       (double)forest->bits_per_s / (double)forest->direct_bits_per_s);
		print_rate(f, "Direct", forest->direct_bits_per_s);
		putchar('\n');
	} else {
		printf("\n%-10sno rate: it joins members that have no link\n", "Direct");
	}
}

/* "a > b, c; c > d": each parent with its children. A chain is run together. */
static void print_branches(const struct forecast *f, const struct forest_tree *tree)
{
	uint8_t order[WIRING_MAX_ENDS];
	uint32_t count = tree_order(tree, order);
	bool is_only_child = true;

	fputs(label(f, tree->root).text, stdout);
	for (uint32_t i = 1; i < count; i++) {
		uint8_t parent = tree->parent[order[i]];
		bool is_sibling = parent == tree->parent[order[i - 1]];

		if (!is_sibling && !(is_only_child && parent == order[i - 1]))
			printf("; %s", label(f, parent).text);
		printf("%s%s", is_sibling ? ", " : " > ", label(f, order[i]).text);
		is_only_child = !is_sibling;
	}
	putchar('\n');
}

void forecast_print(const struct forecast *f)
{
	print_operation(f);
	print_ends(f, "Members", low_bits(f->wiring.members));
	printf("%-10s%s\n", "Plan", choice_label(f).text);
	print_rates(f);
	if (!forecast_uses_trees(f))
		return;
	print_ends(f, "Relays", f->forest.relays);
	printf("\n%7s %12s  %s\n", "SHARE", "RATE", "TREE, FROM ITS ROOT");
	for (uint32_t i = 0; i < f->forest.count; i++) {
		const struct forest_tree *tree = &f->forest.trees[i];

		printf("%6.1f%% %12s  ", 100.0 * tree->share / FOREST_WHOLE,
		       rate_label(tree_rate(f, tree)).text);
		print_branches(f, tree);
	}
	printf("\n%7s %5s %12s  %s\n", "THERE", "BACK", "RATE", "LINK");
	for (uint32_t i = 0; i < f->wiring.link_count; i++) {
		const struct wiring_link *link = &f->wiring.links[i];

		printf("%6.0f%% %4.0f%% %12s  %s - %s\n", 100 * forecast_link_load(f, link, 0),
		       100 * forecast_link_load(f, link, 1), rate_label(link->bits_per_s).text,
		       label(f, link->ends[0]).text, label(f, link->ends[1]).text);
	}
}

/* Takes `entry`. Once anything is missing, the whole array is. */
static void append(json_t **array, json_t *entry)
{
	if (json_array_append_new(*array, entry) == 0)
		return;
	json_decref(*array);
	*array = NULL;
}

static json_t *integer_or_null(uint64_t value)
{
	return value ? json_integer((json_int_t)value) : json_null();
}

static json_t *seconds_or_null(const struct forecast *f, uint64_t bits_per_s)
{
	return f->bytes && bits_per_s ? json_real(seconds_at(f, bits_per_s)) : json_null();
}

static json_t *ends_json(const struct forecast *f)
{
	json_t *ends = json_array();

	for (uint32_t i = 0; i < f->wiring.ends; i++) {
		const struct cabling_end *end = &f->cabling->ends[f->ends[i]];

		append(&ends,
		       json_pack("{ss so* si sb}", "node", end->node, "gpu",
				 end->gpu == WHOLE_NODE ? NULL : json_integer(end->gpu), "ranks",
				 i < f->wiring.members ? (int)f->wiring.ranks[i] : 0, "relays",
				 (f->forest.relays & BIT(i)) != 0));
	}
	return ends;
}

static json_t *trees_json(const struct forecast *f)
{
	json_t *trees = json_array();

	for (uint32_t i = 0; i < f->forest.count; i++) {
		const struct forest_tree *tree = &f->forest.trees[i];
		json_t *parents = json_array();

		for (uint32_t end = 0; end < f->wiring.ends; end++)
			append(&parents, tree->parent[end] == NO_PARENT
						 ? json_null()
						 : json_integer(tree->parent[end]));
		append(&trees,
		       json_pack("{sf sI si si so}", "share", (double)tree->share / FOREST_WHOLE,
				 "bits_per_s", (json_int_t)tree_rate(f, tree), "root",
				 (int)tree->root, "depth", (int)forest_tree_depth(tree), "parents",
				 parents));
	}
	return trees;
}

static json_t *links_json(const struct forecast *f)
{
	json_t *links = json_array();

	for (uint32_t i = 0; i < f->wiring.link_count; i++) {
		const struct wiring_link *link = &f->wiring.links[i];

		append(&links,
		       json_pack("{s[ii] sI s[ff]}", "ends", (int)link->ends[0], (int)link->ends[1],
				 "bits_per_s", (json_int_t)link->bits_per_s, "loads",
				 forecast_link_load(f, link, 0), forecast_link_load(f, link, 1)));
	}
	return links;
}

json_t *forecast_json(const struct forecast *f)
{
	static const char *const reasons[] = {
		[CHOICE_PACKED] = "gain",	  [CHOICE_PINNED] = "pinned",
		[CHOICE_UNIFORM] = "uniform",	  [CHOICE_NO_GAIN] = "no_gain",
		[CHOICE_TOO_SMALL] = "too_small",
	};
	const struct flow *flow = &f->flow;
	const struct forest *forest = &f->forest;

	/* clang-format off */
	return json_pack("{si ss sb so so so ss ss so sI so so so so so so}",
		"version", 1,
		"operation", operation_name(flow_operation(flow->kind)),
		"exact", flow->exact != 0,
		"root", flow->kind == FLOW_ALLREDUCE ? json_null() : json_integer(flow->root),
		"target", flow->kind == FLOW_SEND ? json_integer(flow->target) : json_null(),
		"bytes", integer_or_null(f->bytes),
		"plan", forecast_uses_trees(f) ? "trees" : "direct",
		"reason", reasons[f->choice],
		"trees_from_bytes", integer_or_null(f->packed_from_bytes),
		"bits_per_s", (json_int_t)forest->bits_per_s,
		"direct_bits_per_s", integer_or_null(forest->direct_bits_per_s),
		"seconds", seconds_or_null(f, forest->bits_per_s),
		"direct_seconds", seconds_or_null(f, forest->direct_bits_per_s),
		"ends", ends_json(f),
		"trees", trees_json(f),
		"links", links_json(f));
	/* clang-format on */
}
