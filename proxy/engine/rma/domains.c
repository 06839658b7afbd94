/* The life of domains and their windows. */
#include <stdlib.h>

#include "ipc/client_page.h"
#include "proxy/engine/rma/state.h"

static uint64_t domain_key(uint32_t member, uint32_t generation)
{
	return (uint64_t)member << 32 | generation;
}

struct domain *domain_find(const struct hosted *hosted, uint32_t member, uint32_t generation)
{
	return map_get(&hosted->rma.domains_by_key, domain_key(member, generation));
}

void rma_init(struct hosted *hosted)
{
	list_init(&hosted->rma.domains);
	list_init(&hosted->rma.tables);
	list_init(&hosted->rma.due);
	list_init(&hosted->rma.stirred);
}

static void domain_free(struct domain *domain)
{
	for (uint32_t i = 0; i < domain->view.shape.contexts; i++) {
		struct context *context = &domain->contexts[i];

		while (!list_empty(&context->exchanges))
			list_remove(context->exchanges.next);
		lookahead_clear(context);
		for (uint32_t barrier = 0;
		     context->barriers && barrier < domain->view.shape.barriers; barrier++)
			free(context->barriers[barrier]);
		free(context->barriers);
		free(context->counts);
	}
	map_remove(&domain->hosted->rma.domains_by_key,
		   domain_key(domain->member, domain->generation));
	list_remove(&domain->node);
	list_remove(&domain->in_stirred);
	free(domain->heard_ns);
	free(domain);
}

void rma_free(struct hosted *hosted)
{
	list_for_each_safe(domain, &hosted->rma.domains, struct domain, node)
		domain_free(domain);
	list_for_each_safe(table, &hosted->rma.tables, struct exchange_table, node)
		free(table);
	ferry_free(hosted);
	map_clear(&hosted->rma.domains_by_key);
	list_remove(&hosted->rma.in_napping);
}

static bool equip(struct domain *domain)
{
	const rail_shape *shape = &domain->view.shape;
	bool whole = true;

	for (uint32_t i = 0; i < shape->contexts; i++) {
		struct context *context = &domain->contexts[i];

		list_init(&context->exchanges);
		list_init(&context->ahead.errands);
		context->blocked_on = RAIL_ANYONE;
		context->counts = calloc(rail_shape_slots(shape) + 1, sizeof(uint64_t));
		context->barriers = calloc(shape->barriers + 1, sizeof(void *));
		whole &= context->counts && context->barriers;
	}
	domain->heard_ns = calloc(domain->hosted->site.topology->ranks, sizeof(uint64_t));
	return whole && domain->heard_ns;
}

int domain_open(struct hosted *hosted, uint32_t member, uint32_t handle,
		const struct domain_spec *spec, struct domain **out)
{
	struct site *site = &hosted->site;
	struct domain *domain;
	struct fault ignored;
	char *area;
	int r;

	if (member >= site->member_count || shape_check(&spec->shape, &ignored) < 0 ||
	    domain_find(hosted, member, spec->generation))
		return -EINVAL;
	r = regions_resolve(site, member, &(struct buffer_ref){ .handle = handle },
			    domain_area_bytes(&spec->shape, site->topology), &area);
	if (r < 0)
		return r;
	domain = calloc(1, sizeof(*domain) + spec->shape.contexts * sizeof(struct context));
	if (!domain)
		return -ENOMEM;
	domain->hosted = hosted;
	domain->member = member;
	domain->rank = site_rank(site, member);
	domain->generation = spec->generation;
	domain->handle = handle;
	domain->view = domain_view(&spec->shape, site->topology, domain->rank, area);
	if (!equip(domain) || map_put(&hosted->rma.domains_by_key,
				      domain_key(member, spec->generation), domain) < 0) {
		domain_free(domain);
		return -ENOMEM;
	}
	list_append(&hosted->rma.domains, &domain->node);
	*out = domain;
	return 0;
}

static int open_fresh(struct hosted *hosted, const struct engine_command *command)
{
	uint32_t *generation = &hosted->members[command->local].latest_generation;
	struct domain *domain = NULL;
	int r;

	if (command->domain.generation <= *generation || hosted->gone & BIT(command->local))
		return -EINVAL;
	r = domain_open(hosted, command->local, command->handle, &command->domain, &domain);
	if (r < 0)
		return r;
	*generation = domain->generation;
	hosted->rma.has_new_departures = true;
	if (hosted_has_failed(hosted))
		rma_show_failure(hosted);
	return 0;
}

int window_resolve(struct hosted *hosted, uint32_t member, struct rma_window *window)
{
	const struct region *region = regions_lookup(hosted, member, &window->memory);
	int r;

	window->region = region && region->home.is_device ? region : NULL;
	window->memory.memory_kind = window->region ? MEMORY_DEVICE : MEMORY_HOST;
	r = regions_resolve(&hosted->site, member, &window->memory, window->bytes, &window->base);
	return r < 0 || !window->region ? r : ferry_open(hosted);
}

int window_open(struct domain *domain, rail_window id, struct buffer_ref memory, uint64_t bytes)
{
	struct rma_window window = { .id = id, .bytes = bytes, .memory = memory };
	int r = 0;

	if (!id || domain->windows[window_index(id)].id || memory.offset % sizeof(uint64_t))
		return -EINVAL;
	if (bytes)
		r = window_resolve(domain->hosted, domain->member, &window);
	if (r >= 0)
		domain->windows[window_index(id)] = window;
	return r;
}

/* A get that has been answered may have landed long ago, with only its acknowledgement to come. */
static bool needs(const struct exchange *exchange, const struct domain *domain, rail_window window)
{
	if (exchange_member(exchange) != domain->member ||
	    exchange->order.generation != domain->generation ||
	    (window && (exchange->window != window || exchange->state == EXCHANGE_LANDED)))
		return false;
	return exchange->table->is_ours ||
	       (exchange->order.kind != RAIL_ENTRY_BARRIER &&
		!(exchange->order.kind == RAIL_ENTRY_GET && exchange->state == EXCHANGE_MOVING));
}

/* Only the site's failure revokes a grant, so that is how a late write is kept out. */
static void refuse_under_way(struct domain *domain, rail_window window)
{
	struct hosted *hosted = domain->hosted;

	for_each_exchange(exchange, hosted) {
		if (!needs(exchange, domain, window))
			continue;
		if (exchange->table->is_ours)
			site_fail_as(
				&hosted->site, -ESTALE,
				"rank %u destroyed a %s while its %s to rank %u was under way; "
				"flush first",
				domain->rank, window ? "window" : "domain",
				entry_name(exchange->order.kind), exchange_partner(exchange));
		else
			verdict_stale(hosted, exchange->order.kind, exchange_partner(exchange),
				      domain->rank, window ? "window" : "domain");
	}
	hosted_has_failed(hosted);
}

/* Data that has arrived, or that a rank has seen, is not late. Its GPU only has to finish. */
static bool is_being_copied(struct domain *domain, rail_window window)
{
	struct hosted *hosted = domain->hosted;

	if (!hosted->rma.ferry || hosted_has_failed(hosted))
		return false;
	for (size_t i = 0; i < RAIL_MAX_WINDOWS; i++)
		if (domain->windows[i].id && (!window || domain->windows[i].id == window) &&
		    errands_touch_window(hosted, &domain->windows[i]))
			return true;
	return inboxes_hold_for(domain, window);
}

static void domain_close(struct domain *domain)
{
	refuse_under_way(domain, 0);
	domain_free(domain);
}

int rma_apply(struct hosted *hosted, const struct engine_command *command)
{
	const struct domain_spec *spec = &command->domain;
	struct domain *domain = domain_find(hosted, command->local, spec->generation);

	if (command->local >= hosted->site.member_count)
		return -EINVAL;
	hosted_heat(hosted);
	if (command->kind == ENGINE_OPEN_DOMAIN)
		return open_fresh(hosted, command);
	if (!domain)
		return -ENOENT;
	if (command->kind == ENGINE_CLOSE_DOMAIN) {
		if (is_being_copied(domain, 0))
			return -EBUSY;
		domain_close(domain);
		return 0;
	}
	if (command->kind == ENGINE_OPEN_WINDOW)
		return window_open(
			domain, spec->window,
			(struct buffer_ref){ .offset = spec->offset, .handle = command->handle },
			command->bytes);
	if (!domain_window(domain, spec->window))
		return -ENOENT;
	if (is_being_copied(domain, spec->window))
		return -EBUSY;
	refuse_under_way(domain, spec->window);
	domain->windows[window_index(spec->window)] = (struct rma_window){ 0 };
	return 0;
}

void rma_member_gone(struct hosted *hosted, uint32_t member, bool died)
{
	list_for_each_safe(domain, &hosted->rma.domains, struct domain, node) {
		if (domain->member != member)
			continue;
		if (died)
			site_fail_as(&hosted->site, FAULT_RANK_DEAD, "rank %u died", domain->rank);
		domain_close(domain);
	}
}

void rma_show_failure(struct hosted *hosted)
{
	list_for_each(domain, &hosted->rma.domains, struct domain, node) {
		__atomic_store_n(&rail_head_of(&domain->view)->error,
				 (uint32_t)-hosted->failure.code, __ATOMIC_RELEASE);
		domain_stir(domain);
	}
	domains_wake(hosted);
}

bool rma_uses(const struct hosted *hosted, const char *base, uint64_t bytes)
{
	list_for_each(domain, &hosted->rma.domains, struct domain, node) {
		if (domain->view.area == base)
			return true;
		for (size_t i = 0; i < RAIL_MAX_WINDOWS; i++)
			if ((uintptr_t)domain->windows[i].base - (uintptr_t)base < bytes)
				return true;
	}
	if (hosted->rma.ferry && errands_touch_memory(hosted, base, bytes))
		return true;
	if (hosted->failure.code || hosted->closing)
		return false;
	for_each_exchange(exchange, hosted)
		if ((uintptr_t)exchange->data - (uintptr_t)base < bytes)
			return true;
	return false;
}

void context_show_progress(struct domain *domain, uint32_t index)
{
	struct rail_progress *progress = rail_progress_of(&domain->view, index);
	struct context *context = &domain->contexts[index];
	const struct exchange *oldest =
		list_first(&context->exchanges, struct exchange, in_context);

	context->moved_ns = domain->hosted->engine->now_ns;
	slots_store(domain->hosted);
	__atomic_store_n(&progress->taken, context->taken, __ATOMIC_RELEASE);
	__atomic_store_n(&progress->completed, oldest ? oldest->ticket : context->taken,
			 __ATOMIC_RELEASE);
	domain_stir(domain);
}

/* A waiter sets `sleeping` and then looks once more, so one of the two sees the other. */
void domains_wake(struct hosted *hosted)
{
	if (list_empty(&hosted->rma.stirred))
		return;
	atomic_thread_fence(memory_order_seq_cst);
	list_for_each_safe(domain, &hosted->rma.stirred, struct domain, in_stirred) {
		uint32_t *sleeping = &rail_head_of(&domain->view)->sleeping;

		list_remove(&domain->in_stirred);
		if (__atomic_load_n(sleeping, __ATOMIC_RELAXED) &&
		    __atomic_exchange_n(sleeping, 0, __ATOMIC_SEQ_CST))
			client_page_wake(hosted->members[domain->member].identity.page,
					 SLEEPER_WAITER);
	}
}
