/* Finds the sites that a client has rung for, in a time that does not grow with its idle ones. */
#include <stdlib.h>

#include "ipc/client_page.h"
#include "proxy/engine/state.h"

/* A client with members on this thread. */
struct caller {
	struct list members;
	uint64_t calls_seen;
};

int callers_add(struct hosted *hosted, struct hosted_member *member)
{
	struct map *callers = &hosted->engine->callers;
	struct caller *caller = map_get(callers, member->identity.client);

	if (!caller) {
		caller = calloc(1, sizeof(*caller));
		if (!caller || map_put(callers, member->identity.client, caller) < 0) {
			free(caller);
			return -ENOMEM;
		}
		list_init(&caller->members);
	}
	member->hosted = hosted;
	list_append(&caller->members, &member->in_caller);
	return 0;
}

void callers_remove(struct hosted_member *member)
{
	struct map *callers;
	struct caller *caller;

	if (!list_linked(&member->in_caller))
		return;
	callers = &member->hosted->engine->callers;
	caller = map_get(callers, member->identity.client);
	list_remove(&member->in_caller);
	if (list_empty(&caller->members))
		free(map_remove(callers, member->identity.client));
}

static void heat_if_rung(struct hosted *hosted)
{
	if (hosted && atomic_load(&hosted->site.header->daemon_rung))
		hosted_heat(hosted);
}

void callers_answer(struct engine *engine, uint64_t client)
{
	struct caller *caller = map_get(&engine->callers, client);
	const struct client_page *page;
	uint64_t sites[CALL_LOG_DEPTH];
	uint32_t count;

	if (!caller)
		return;
	/* A caller goes with its last member. */
	page = CONTAINER_OF(caller->members.next, struct hosted_member, in_caller)->identity.page;
	count = page ? call_log_read(&page->calls, &caller->calls_seen, sites) : 0;
	for (uint32_t i = 0; i < count; i++)
		heat_if_rung(map_get(&engine->sites_by_key, sites[i]));
	if (!count)
		list_for_each(member, &caller->members, struct hosted_member, in_caller)
			heat_if_rung(member->hosted);
}
