/*
 * Start-time fair queueing on two levels. Owning proxy thread only.
 *
 * An account's virtual time advances by its service over its weight. Its parent's floor is where
 * the latest service began; an account that is behind the floor has been idle, and starts there.
 */
#include "proxy/share.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "base/text.h"

#define TICKS_PER_BYTE 65536 /* at weight one */
#define TENANT_WEIGHT 1

/* 64 bits would wrap within hours on a fast rail. */
typedef unsigned __int128 virtual_time;

struct share_tree {
	struct list tenants;
	virtual_time floor[SHARE_RESOURCES];
};

struct tenant {
	struct list node, jobs;
	struct share_tree *tree;
	uint32_t uid;
	virtual_time finish[SHARE_RESOURCES], floor[SHARE_RESOURCES];
};

struct share {
	struct list node;
	struct tenant *tenant;
	uint32_t weight, references;
	virtual_time finish[SHARE_RESOURCES];
	char name[NAME_BYTES];
};

int share_tree_new(struct share_tree **tree)
{
	struct share_tree *made = calloc(1, sizeof(*made));

	if (!made)
		return -ENOMEM;
	list_init(&made->tenants);
	*tree = made;
	return 0;
}

void share_tree_free(struct share_tree *tree)
{
	if (!tree)
		return;
	list_for_each_safe(tenant, &tree->tenants, struct tenant, node) {
		list_for_each_safe(job, &tenant->jobs, struct share, node)
			free(job);
		free(tenant);
	}
	free(tree);
}

static struct tenant *tenant_get(struct share_tree *tree, uint32_t uid)
{
	struct tenant *made;

	list_for_each(tenant, &tree->tenants, struct tenant, node)
		if (tenant->uid == uid)
			return tenant;
	made = calloc(1, sizeof(*made));
	if (!made)
		return NULL;
	made->tree = tree;
	made->uid = uid;
	list_init(&made->jobs);
	list_append(&tree->tenants, &made->node);
	return made;
}

static void tenant_put(struct tenant *tenant)
{
	if (!list_empty(&tenant->jobs))
		return;
	list_remove(&tenant->node);
	free(tenant);
}

static struct share *job_get(struct tenant *tenant, const char *name)
{
	struct share *made;

	list_for_each(job, &tenant->jobs, struct share, node)
		if (!strncmp(job->name, name, NAME_BYTES - 1))
			return job;
	made = calloc(1, sizeof(*made));
	if (!made)
		return NULL;
	made->tenant = tenant;
	memcpy(made->name, name, strnlen(name, NAME_BYTES - 1));
	list_append(&tenant->jobs, &made->node);
	return made;
}

int share_get(struct share_tree *tree, uint32_t uid, const char *name, uint32_t weight,
	      struct share **share)
{
	struct tenant *tenant = tenant_get(tree, uid);
	struct share *job;

	if (!tenant)
		return -ENOMEM;
	job = job_get(tenant, name);
	if (!job) {
		tenant_put(tenant);
		return -ENOMEM;
	}
	job->weight = MAX(weight, 1);
	job->references++;
	*share = job;
	return 0;
}

void share_put(struct share *share)
{
	if (!share || --share->references)
		return;
	list_remove(&share->node);
	tenant_put(share->tenant);
	free(share);
}

static bool starts_before(virtual_time a, virtual_time b, virtual_time floor)
{
	return MAX(a, floor) < MAX(b, floor);
}

bool share_precedes(const struct share *a, const struct share *b, enum share_resource resource)
{
	if (a->tenant != b->tenant)
		return starts_before(a->tenant->finish[resource], b->tenant->finish[resource],
				     a->tenant->tree->floor[resource]);
	return starts_before(a->finish[resource], b->finish[resource], a->tenant->floor[resource]);
}

static void serve(virtual_time *finish, virtual_time *floor, uint64_t bytes, uint32_t weight)
{
	*floor = MAX(*finish, *floor);
	*finish = *floor + div_round_up(bytes * TICKS_PER_BYTE, weight);
}

void share_charge(struct share *share, enum share_resource resource, uint64_t bytes)
{
	struct tenant *tenant = share->tenant;

	serve(&share->finish[resource], &tenant->floor[resource], bytes, share->weight);
	serve(&tenant->finish[resource], &tenant->tree->floor[resource], bytes, TENANT_WEIGHT);
}
