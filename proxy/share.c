/*
 * Start-time fair queueing in a tree of scopes, tenants and jobs. Owning proxy thread only.
 *
 * An account's virtual time advances by its service over its weight. Its parent's front is the
 * latest time at which a service began, and no account counts as further behind than the credit.
 */
#include "proxy/share.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define TICKS_PER_BYTE 65536 /* at weight one */
/* A background tenant weighs this many times less than the lightest other. With nothing at all, it
 * would stall for as long as any other had work. */
#define BACKGROUND_DIVISOR 64

/* 64 bits would wrap within hours on a fast rail. */
typedef __int128 virtual_time;

struct share {
	struct share *parent;
	struct list node, children;
	uint64_t number; /* of a scope or a tenant */
	char name[NAME_BYTES];
	uint32_t weight, references, child_count;
	bool is_background;
	virtual_time finish[SHARE_RESOURCES];
	uint64_t turn[SHARE_RESOURCES]; /* its last, which breaks ties */
	uint64_t allowance_round, allowance_taken;

	/* For its children. */
	virtual_time front[SHARE_RESOURCES], credit;
	uint64_t turns;
	uint32_t lightest; /* of those that are not in the background */
};

int share_tree_new(struct share **tree)
{
	struct share *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	list_init(&made->children);
	made->references = 1;
	*tree = made;
	return 0;
}

void share_tree_free(struct share *tree) /* NOLINT(misc-no-recursion): three levels */
{
	if (!tree)
		return;
	list_for_each_safe(child, &tree->children, struct share, node)
		share_tree_free(child);
	free(tree);
}

static void weigh_children(struct share *parent)
{
	uint32_t heaviest = 1, lightest = UINT32_MAX;

	list_for_each(child, &parent->children, struct share, node) {
		if (child->is_background)
			continue;
		heaviest = MAX(heaviest, child->weight);
		lightest = MIN(lightest, child->weight);
	}
	parent->lightest = MIN(lightest, heaviest);
	parent->credit = SHARE_CREDIT_BYTES * TICKS_PER_BYTE / heaviest;
}

static struct share *child_new(struct share *parent, uint64_t number, const char *name)
{
	struct share *made = calloc(1, sizeof(*made));

	if (!made)
		return NULL;
	made->parent = parent;
	made->number = number;
	memcpy(made->name, name, strnlen(name, NAME_BYTES - 1));
	list_init(&made->children);
	/* With no credit, or a job could earn some by changing its name. */
	for (int resource = 0; resource < SHARE_RESOURCES; resource++) {
		made->finish[resource] = parent->front[resource];
		made->turn[resource] = ++parent->turns;
	}
	list_append(&parent->children, &made->node);
	parent->child_count++;
	parent->references++;
	return made;
}

/* Trades a reference to `parent`, which may be NULL, for one to its child. */
static struct share *descend(struct share *parent, uint64_t number, const char *name,
			     uint32_t weight, bool is_background)
{
	struct share *found = NULL;

	if (!parent)
		return NULL;
	list_for_each(child, &parent->children, struct share, node)
		if (child->number == number && !strncmp(child->name, name, NAME_BYTES - 1))
			found = child;
	if (!found)
		found = child_new(parent, number, name);
	if (!found) {
		share_put(parent);
		return NULL;
	}
	parent->references--; /* the child holds one of its own */
	found->references++;
	found->weight = MAX(weight, 1);
	found->is_background = is_background;
	weigh_children(parent);
	return found;
}

int share_get(struct share *tree, uint64_t scope, const struct share_terms *terms,
	      struct share **share)
{
	struct share *found;

	tree->references++;
	found = descend(tree, scope, "", 1, false);
	found = descend(found, terms->tenant, "", terms->tenant_weight, terms->is_background);
	found = descend(found, 0, terms->job, terms->job_weight, false);
	if (!found)
		return -ENOMEM;
	*share = found;
	return 0;
}

void share_put(struct share *share)
{
	while (share && !--share->references) {
		struct share *parent = share->parent;

		list_remove(&share->node);
		free(share);
		parent->child_count--;
		weigh_children(parent);
		share = parent;
	}
}

static virtual_time start(const struct share *share, enum share_resource resource)
{
	return MAX(share->finish[resource], share->parent->front[resource] - share->parent->credit);
}

bool share_precedes(const struct share *a, const struct share *b, enum share_resource resource)
{
	if (a->parent != b->parent) {
		a = a->parent;
		b = b->parent;
	}
	if (start(a, resource) != start(b, resource))
		return start(a, resource) < start(b, resource);
	return a->turn[resource] < b->turn[resource];
}

static uint64_t ticks(const struct share *share, uint64_t bytes)
{
	if (share->is_background)
		return div_round_up(bytes * TICKS_PER_BYTE, share->parent->lightest) *
		       BACKGROUND_DIVISOR;
	return div_round_up(bytes * TICKS_PER_BYTE, share->weight);
}

static void serve(struct share *share, enum share_resource resource, uint64_t bytes)
{
	struct share *parent = share->parent;
	virtual_time began = start(share, resource);

	parent->front[resource] = MAX(parent->front[resource], began);
	share->finish[resource] = began + ticks(share, bytes);
	share->turn[resource] = ++parent->turns;
}

void share_charge(struct share *share, enum share_resource resource, uint64_t bytes)
{
	serve(share, resource, bytes);
	serve(share->parent, resource, bytes);
}

bool share_has_rivals(const struct share *share)
{
	return share->parent->child_count > 1 || share->parent->parent->child_count > 1;
}

bool share_take_allowance(struct share *share, uint64_t round, uint64_t bytes, uint64_t allowance)
{
	struct share *tenant = share->parent;

	if (tenant->allowance_round != round) {
		tenant->allowance_round = round;
		tenant->allowance_taken = 0;
	}
	if (tenant->allowance_taken + bytes > allowance)
		return false;
	tenant->allowance_taken += bytes;
	return true;
}
