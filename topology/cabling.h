/*
 * A cluster's topology: nodes and GPUs, the links between them, and trees pinned by hand. It is
 * built up and then only read. Shared by raild and railctl; never part of librail.
 */
#pragma once

#include <string.h>

#include "base/address.h"
#include "base/map.h"
#include "base/text.h"
#include "plan/packing/wiring.h"

#define CABLING_MAX_ENDS 65536
#define CABLING_MAX_LINKS 262144
#define CABLING_MAX_TREES 4096
#define CABLING_MAX_GPUS 64	/* of one node */
#define CABLING_MAX_SHARE 10000 /* of one tree */

#define NOT_IN_CABLING UINT32_MAX
#define WHOLE_NODE UINT32_MAX /* in place of a GPU's number */
#define EVERY_NODE "*"	      /* the node of GPUs whose links all nodes have */

/* A node, or one of its GPUs. */
struct cabling_end {
	char node[NAME_BYTES];
	uint32_t gpu;
	struct address address; /* where nodes that have no link to it find it; may be none */
	uint32_t first_link;	/* see cabling_for_each_link() */
};

/* Between two nodes, or two GPUs of one node. Two ends have one link at most. */
struct cabling_link {
	char name[NAME_BYTES];
	uint32_t ends[2];
	struct address addresses[2]; /* none between GPUs */
	uint64_t bits_per_s;	     /* each way */
	uint32_t line;		     /* in the file; zero if it was discovered */
	uint32_t next[2];	     /* of each end's links */
};

struct cabling_tree {
	char name[NAME_BYTES];
	uint32_t share, line;
	uint32_t root; /* an end, or NOT_IN_CABLING for any */
	uint32_t link_count, member_count;
	uint32_t links[WIRING_MAX_ENDS - 1];
	uint32_t members[WIRING_MAX_ENDS]; /* if there are any, it is for exactly these ends */
};

/* Zeroed is empty. Ends, links and trees are named by their index. */
struct cabling {
	struct cabling_end *ends;
	struct cabling_link *links;
	struct cabling_tree *trees;
	uint32_t end_count, link_count, tree_count;
	struct map end_by_name, link_by_ends;
};

/* Reads a topology file into an empty cabling. The fault starts "PATH:LINE: ". It stays empty on
 * failure. */
int cabling_read(struct cabling *cabling, const char *path, struct fault *fault);
void cabling_clear(struct cabling *cabling);

/* These return an index or NOT_IN_CABLING. Letter case does not tell names apart. */
uint32_t cabling_find_end(const struct cabling *cabling, const char *node, uint32_t gpu);
uint32_t cabling_find_link(const struct cabling *cabling, uint32_t end, uint32_t other);

/* A hash of a name, whatever its letter case, and a number. */
uint64_t cabling_hash(const char *name, uint64_t number);
/*
 * Lists the ends of a tree whose links exist, and returns how many there are. -ELOOP or -ENOLINK if
 * it is no tree: link `*culprit` of it then closes a loop, or is apart from the first.
 */
int cabling_tree_ends(const struct cabling *cabling, const struct cabling_tree *tree,
		      uint32_t ends[WIRING_MAX_ENDS], uint32_t *culprit);
bool cabling_tree_has_leaf(const struct cabling *cabling, const struct cabling_tree *tree,
			   uint32_t end);

/* These return an index, or an error. An end that is there already is found. */
int cabling_add_end(struct cabling *cabling, const char *node, uint32_t gpu);
int cabling_add_link(struct cabling *cabling, const struct cabling_link *link); /* or -EEXIST */
int cabling_add_tree(struct cabling *cabling, const struct cabling_tree *tree);

static inline bool addresses_share_host(const struct address *one, const struct address *other)
{
	return one->version == other->version &&
	       !memcmp(one->bytes, other->bytes, sizeof(one->bytes));
}

#define END_TEXT_BYTES (NAME_BYTES + 16)
/* "n0" or "n0 gpu1". Returns `text`. */
const char *cabling_end_text(const struct cabling *cabling, uint32_t end,
			     char text[END_TEXT_BYTES]);

/* Which of the link's two ends it is. */
static inline unsigned cabling_side(const struct cabling_link *link, uint32_t end)
{
	return link->ends[1] == end;
}

static inline uint32_t cabling_far_end(const struct cabling_link *link, uint32_t end)
{
	return link->ends[!cabling_side(link, end)];
}

static inline const struct cabling_link *cabling_link_at(const struct cabling *cabling,
							 uint32_t index)
{
	return index == NOT_IN_CABLING ? NULL : &cabling->links[index];
}

/* NOLINTBEGIN(bugprone-macro-parentheses): `link` is declared here. */
#define cabling_for_each_link(link, cabling, end)                               \
	for (const struct cabling_link *link =                                  \
		     cabling_link_at(cabling, (cabling)->ends[end].first_link); \
	     link; link = cabling_link_at(cabling, link->next[cabling_side(link, end)]))
/* NOLINTEND(bugprone-macro-parentheses) */
