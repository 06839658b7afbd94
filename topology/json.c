#include "topology/json.h"

/* ---- Out. Jansson takes a NULL from a failed allocation, and fails in turn. ---- */

static json_t *describe_end(const struct cabling *cabling, uint32_t index,
			    const struct address *address)
{
	const struct cabling_end *end = &cabling->ends[index];
	char text[ADDRESS_TEXT_BYTES];

	if (end->gpu != WHOLE_NODE)
		return json_pack("{ss si}", "node", end->node, "gpu", (int)end->gpu);
	return json_pack("{ss ss*}", "node", end->node, "address",
			 address ? address_format(address, text) : NULL);
}

json_t *cabling_link_to_json(const struct cabling *cabling, const struct cabling_link *link)
{
	return json_pack("{ss sI sb si s[oo]}", "name", link->name, "bits_per_s",
			 (json_int_t)link->bits_per_s, "discovered", !link->line, "line",
			 (int)link->line, "ends",
			 describe_end(cabling, link->ends[0], &link->addresses[0]),
			 describe_end(cabling, link->ends[1], &link->addresses[1]));
}

static json_t *describe_tree(const struct cabling *cabling, const struct cabling_tree *tree)
{
	json_t *links = json_array(), *members = json_array();
	json_t *root = tree->root == NOT_IN_CABLING ? json_null()
						    : describe_end(cabling, tree->root, NULL);

	for (uint32_t i = 0; i < tree->link_count; i++)
		json_array_append_new(links, json_integer(tree->links[i]));
	for (uint32_t i = 0; i < tree->member_count; i++)
		json_array_append_new(members, describe_end(cabling, tree->members[i], NULL));
	return json_pack("{ss si si so so so}", "name", tree->name, "share", (int)tree->share,
			 "line", (int)tree->line, "links", links, "root", root, "members", members);
}

int cabling_to_json(const struct cabling *cabling, json_t *object)
{
	json_t *nodes = json_array(), *links = json_array(), *trees = json_array();
	int r = 0;

	for (uint32_t i = 0; i < cabling->end_count; i++)
		if (cabling->ends[i].address.version)
			r |= json_array_append_new(
				nodes, describe_end(cabling, i, &cabling->ends[i].address));
	for (uint32_t i = 0; i < cabling->link_count; i++)
		r |= json_array_append_new(links,
					   cabling_link_to_json(cabling, &cabling->links[i]));
	for (uint32_t i = 0; i < cabling->tree_count; i++)
		r |= json_array_append_new(trees, describe_tree(cabling, &cabling->trees[i]));
	r |= json_object_set_new(object, "nodes", nodes);
	r |= json_object_set_new(object, "links", links);
	r |= json_object_set_new(object, "trees", trees);
	return r ? -ENOMEM : 0;
}

/* ---- In ---- */

static int take_end(struct cabling *cabling, json_t *object, uint32_t *end, struct address *address)
{
	const char *node, *place = NULL;
	struct fault ignored;
	int gpu = -1, r;

	if (json_unpack(object, "{ss s?i s?s}", "node", &node, "gpu", &gpu, "address", &place) <
		    0 ||
	    gpu < -1 || gpu >= CABLING_MAX_GPUS ||
	    (place && address && address_resolve(place, address, 1, &ignored) < 0))
		return -EPROTO;
	r = cabling_add_end(cabling, node, gpu < 0 ? WHOLE_NODE : (uint32_t)gpu);
	*end = (uint32_t)r;
	return MIN(r, 0);
}

static int take_node(struct cabling *cabling, json_t *object)
{
	struct address address = { 0 };
	uint32_t end = 0;
	int r = take_end(cabling, object, &end, &address);

	if (r == 0)
		cabling->ends[end].address = address;
	return r;
}

static int take_link(struct cabling *cabling, json_t *object)
{
	struct cabling_link link = { 0 };
	json_int_t bits_per_s;
	const char *name;
	json_t *ends[2];
	int line = 0, r = 0;

	if (json_unpack(object, "{ss sI s?i s[oo]}", "name", &name, "bits_per_s", &bits_per_s,
			"line", &line, "ends", &ends[0], &ends[1]) < 0 ||
	    bits_per_s <= 0)
		return -EPROTO;
	for (unsigned side = 0; r == 0 && side < 2; side++)
		r = take_end(cabling, ends[side], &link.ends[side], &link.addresses[side]);
	text_copy(link.name, sizeof(link.name), name);
	link.bits_per_s = (uint64_t)bits_per_s;
	link.line = (uint32_t)line;
	return r < 0 ? r : cabling_add_link(cabling, &link);
}

static int take_tree(struct cabling *cabling, json_t *object)
{
	struct cabling_tree tree = { .root = NOT_IN_CABLING };
	uint32_t ends[WIRING_MAX_ENDS], culprit;
	json_t *links, *root, *members;
	int share, line = 0, r = 0;
	const char *name;

	if (json_unpack(object, "{ss si s?i so so so}", "name", &name, "share", &share, "line",
			&line, "links", &links, "root", &root, "members", &members) < 0 ||
	    share < 1 || !json_array_size(links) ||
	    json_array_size(links) > ARRAY_SIZE(tree.links) ||
	    json_array_size(members) > ARRAY_SIZE(tree.members))
		return -EPROTO;
	for (; tree.link_count < json_array_size(links); tree.link_count++) {
		json_int_t link = json_integer_value(json_array_get(links, tree.link_count));

		if (link < 0 || link >= cabling->link_count)
			return -EPROTO;
		tree.links[tree.link_count] = (uint32_t)link;
	}
	for (; r == 0 && tree.member_count < json_array_size(members); tree.member_count++)
		r = take_end(cabling, json_array_get(members, tree.member_count),
			     &tree.members[tree.member_count], NULL);
	if (r == 0 && !json_is_null(root))
		r = take_end(cabling, root, &tree.root, NULL);
	if (r == 0)
		r = cabling_tree_ends(cabling, &tree, ends, &culprit);
	text_copy(tree.name, sizeof(tree.name), name);
	tree.share = (uint32_t)share;
	tree.line = (uint32_t)line;
	return r < 0 ? r : cabling_add_tree(cabling, &tree);
}

int cabling_from_json(struct cabling *cabling, json_t *object, struct fault *fault)
{
	static const struct {
		const char *list;
		int (*take)(struct cabling *cabling, json_t *object);
	} parts[] = { { "links", take_link }, { "nodes", take_node }, { "trees", take_tree } };

	for (size_t part = 0; part < ARRAY_SIZE(parts); part++) {
		const json_t *list = json_object_get(object, parts[part].list);

		for (size_t i = 0; i < json_array_size(list); i++) {
			int r = parts[part].take(cabling, json_array_get(list, i));

			if (r >= 0)
				continue;
			cabling_clear(cabling);
			return fault_set(fault, r, "cannot read entry %zu of the topology's %s: %s",
					 i, parts[part].list, strerror(-r));
		}
	}
	return 0;
}
