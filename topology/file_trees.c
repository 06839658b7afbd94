/* The topology file's [tree] sections, once every link is known. */
#include "ini/values.h"
#include "topology/file.h"

struct draft {
	struct cabling_tree tree;
	uint32_t ends[WIRING_MAX_ENDS], end_count;
};

static int read_links(const struct parser *parser, char *list, struct cabling_tree *tree,
		      struct fault *fault)
{
	do {
		const char *name = config_unquote(strsep(&list, ","));
		uint32_t link =
			name ? cabling_index_get(&parser->link_by_name, cabling_hash(name, 0))
			     : NOT_IN_CABLING;

		if (link == NOT_IN_CABLING)
			return fault_set(fault, -EINVAL,
					 "there is no link \"%.100s\"; list the names of [link "
					 "NAME] sections, with commas between",
					 name ? name : "");
		if (index_among(tree->links, tree->link_count, link) < tree->link_count)
			return fault_set(fault, -EINVAL, "link %s is listed twice; remove one",
					 name);
		if (tree->link_count == ARRAY_SIZE(tree->links))
			return fault_set(fault, -E2BIG, "a tree has at most %zu links",
					 ARRAY_SIZE(tree->links));
		tree->links[tree->link_count++] = link;
	} while (list);
	return 0;
}

static int check_shape(const struct cabling *cabling, struct draft *draft, struct fault *fault)
{
	const struct cabling_tree *tree = &draft->tree;
	uint32_t culprit = 0;
	int count = cabling_tree_ends(cabling, tree, draft->ends, &culprit);
	const char *link = cabling->links[tree->links[culprit]].name;

	if (count == -ELOOP)
		return fault_set(
			fault, -EINVAL,
			"these links are no tree: %s closes a loop; remove a link of the loop",
			link);
	if (count < 0)
		return fault_set(fault, -EINVAL,
				 "these links are no tree: nothing joins %s to %s; add the links "
				 "between them",
				 link, cabling->links[tree->links[0]].name);
	draft->end_count = (uint32_t)count;
	return 0;
}

static int read_own_end(const struct parser *parser, const struct draft *draft, char *text,
			struct fault *fault)
{
	int end = parser_find_end(parser, text, fault);
	char name[END_TEXT_BYTES];

	if (end < 0 || index_among(draft->ends, draft->end_count, (uint32_t)end) < draft->end_count)
		return end;
	return fault_set(fault, -EINVAL, "none of the tree's links reaches %s; add one that does",
			 cabling_end_text(parser->cabling, (uint32_t)end, name));
}

static int read_members(const struct parser *parser, char *list, struct draft *draft,
			struct fault *fault)
{
	struct cabling_tree *tree = &draft->tree;
	char name[END_TEXT_BYTES];

	while (list) {
		int end = read_own_end(parser, draft, strsep(&list, ","), fault);

		if (end < 0)
			return end;
		if (index_among(tree->members, tree->member_count, (uint32_t)end) <
		    tree->member_count)
			return fault_set(fault, -EINVAL, "%s is listed twice; remove one",
					 cabling_end_text(parser->cabling, (uint32_t)end, name));
		tree->members[tree->member_count++] = (uint32_t)end;
	}
	for (uint32_t i = 0; tree->member_count && i < draft->end_count; i++) {
		uint32_t end = draft->ends[i];

		if (index_among(tree->members, tree->member_count, end) == tree->member_count &&
		    (end == tree->root || cabling_tree_has_leaf(parser->cabling, tree, end)))
			return fault_set(
				fault, -EINVAL,
				"%s is %s of the tree, so it cannot relay; list it as a member",
				cabling_end_text(parser->cabling, end, name),
				end == tree->root ? "the root" : "a leaf");
	}
	return 0;
}

int parser_add_tree(struct parser *parser, const struct section *section, struct fault *fault)
{
	static const struct config_range shares = { QUANTITY_COUNT, 1, CABLING_MAX_SHARE, NULL };
	struct draft draft = { .tree = { .root = NOT_IN_CABLING,
					 .line = (uint32_t)section->line } };
	uint64_t share = 1;
	struct fault cause;
	char *value;
	int r;

	if (read_links(parser, parser_value(parser, section, TREE_LINKS), &draft.tree, fault) < 0 ||
	    check_shape(parser->cabling, &draft, fault) < 0)
		return fault->code;
	value = parser_value(parser, section, TREE_SHARE);
	if (value && config_parse_number(value, &shares, &share, &cause) < 0)
		return fault_set(fault, cause.code,
				 "share = %.60s: %s, which is weighed against the other trees'",
				 *value ? value : "(empty)", cause.text);
	value = parser_value(parser, section, TREE_ROOT);
	if (value) {
		r = read_own_end(parser, &draft, value, fault);
		if (r < 0)
			return r;
		draft.tree.root = (uint32_t)r;
	}
	if (read_members(parser, parser_value(parser, section, TREE_MEMBERS), &draft, fault) < 0)
		return fault->code;
	parser->file.line = section->line;
	draft.tree.share = (uint32_t)share;
	text_copy(draft.tree.name, NAME_BYTES, section->name);
	r = cabling_add_tree(parser->cabling, &draft.tree);
	return r < 0 ? parser_refuse_addition(r, "trees", CABLING_MAX_TREES, fault) : 0;
}
