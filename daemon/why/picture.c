#include "daemon/why/picture.h"

#include <stdlib.h>

static int add_site(struct picture *picture, const struct site_fact *site)
{
	struct communicator_view *view = map_get(&picture->by_communicator, site->communicator);

	if (!site->size || site->size > COMM_MAX_RANKS)
		return 0;
	if (!view) {
		view = &picture->communicators[picture->communicator_count++];
		view->site = site;
		view->ranks = calloc(site->size, sizeof(const struct rank_fact *));
		if (!view->ranks ||
		    map_put(&picture->by_communicator, site->communicator, view) < 0)
			return -ENOMEM;
	}
	view->is_live |= !site->ended_ns;
	return 0;
}

/* NULL if there is no memory. */
static struct process_view *get_process(struct picture *picture, uint64_t key)
{
	struct process_view *view = map_get(&picture->by_process, key);

	if (view)
		return view;
	view = &picture->processes[picture->process_count++];
	return map_put(&picture->by_process, key, view) < 0 ? NULL : view;
}

static int add_processes(struct picture *picture)
{
	const struct facts *facts = picture->facts;

	for_each_fact(process, facts, FACT_PROCESS, const struct process_fact) {
		struct process_view *view = get_process(picture, process->process);

		if (!view)
			return -ENOMEM;
		view->fact = process;
	}
	for_each_fact(rank, facts, FACT_RANK, const struct rank_fact) {
		struct communicator_view *view =
			map_get(&picture->by_communicator, rank->communicator);

		if (!get_process(picture, rank->process))
			return -ENOMEM;
		if (view && rank->rank < view->site->size)
			view->ranks[rank->rank] = rank;
	}
	for_each_fact(failure, facts, FACT_FAILURE, const struct failure_fact)
		if (failure->process && !get_process(picture, failure->process))
			return -ENOMEM;
	return 0;
}

/* NULL if it is of no rank that is known. */
static struct wait_view *add_wait(struct picture *picture, uint64_t communicator_id,
				  uint32_t waiter, const struct blockage *blockage)
{
	struct communicator_view *communicator =
		map_get(&picture->by_communicator, communicator_id);
	const struct rank_fact *rank = picture_rank(communicator, waiter);
	struct process_view *process = rank ? map_get(&picture->by_process, rank->process) : NULL;
	struct wait_view *view, **list;

	if (!process || blockage->kind >= OP_KINDS)
		return NULL;
	/* What a stopped process last published is out of date, and it waits for nothing. */
	if (blockage->is_unawaited || picture_is_stopped(picture, rank)) {
		view = &picture->unawaited[picture->unawaited_count++];
		list = &process->unawaited;
	} else {
		view = &picture->waits[picture->wait_count++];
		list = &process->waits;
	}
	*view = (struct wait_view){ .blockage = blockage,
				    .communicator = communicator,
				    .rank = rank,
				    .next = *list,
				    .peer = blockage->peer,
				    .has_other_half = blockage->is_matched };
	*list = view;
	return view;
}

static struct process_view *process_at(const struct picture *picture, uint64_t communicator,
				       uint32_t index)
{
	const struct rank_fact *rank =
		picture_rank(map_get(&picture->by_communicator, communicator), index);

	return rank ? map_get(&picture->by_process, rank->process) : NULL;
}

/* After messages have been paired, which these never are. */
static void add_domain_waits(struct picture *picture)
{
	struct blockage *blockage = picture->domain_blockages;

	for_each_fact(domain, picture->facts, FACT_DOMAIN, const struct domain_fact) {
		struct process_view *process =
			process_at(picture, domain->communicator, domain->rank);

		if (process)
			process->has_transfers |= domain->is_busy != 0;
	}
	for_each_fact(domain, picture->facts, FACT_DOMAIN, const struct domain_fact) {
		const struct process_view *suspect =
			process_at(picture, domain->communicator, domain->awaited);
		struct wait_view *view;

		if (!domain->stall.code)
			continue;
		*blockage = (struct blockage){ .waited_ns = domain->waited_ns,
					       .stalled_ns = domain->waited_ns,
					       .peer = ANY_SOURCE,
					       .kind = OP_RECV };
		view = add_wait(picture, domain->communicator, domain->rank, blockage++);
		if (!view)
			continue;
		view->domain = domain;
		if (domain->awaited < view->communicator->site->size)
			view->peer = (int32_t)domain->awaited;
		view->has_other_half = domain->is_busy || view->peer == ANY_SOURCE ||
				       (suspect && suspect->has_transfers);
	}
}

static void pair_with_receives(struct wait_view *send, const struct rank_fact *receiver,
			       struct wait_view *list)
{
	for (struct wait_view *receive = list; receive; receive = receive->next) {
		const struct blockage *blockage = receive->blockage;

		if (receive->rank != receiver || blockage->kind != OP_RECV ||
		    blockage->tag != send->blockage->tag ||
		    (blockage->peer != ANY_SOURCE && (uint32_t)blockage->peer != send->rank->rank))
			continue;
		send->has_other_half = receive->has_other_half = true;
		receive->peer = (int32_t)send->rank->rank;
	}
}

static void find_other_halves(struct picture *picture, struct wait_view *views, uint32_t count)
{
	for_each_view(send, struct wait_view, views, count) {
		const struct rank_fact *receiver = picture_rank(send->communicator, send->peer);
		const struct process_view *process;

		if (send->blockage->kind != OP_SEND || !receiver)
			continue;
		process = map_get(&picture->by_process, receiver->process);
		pair_with_receives(send, receiver, process->waits);
		pair_with_receives(send, receiver, process->unawaited);
	}
}

static void add_join(struct picture *picture, const struct join_fact *join)
{
	struct process_view *process = map_get(&picture->by_process, join->process);

	if (process && (!process->join || join->waited_ns > process->join->waited_ns))
		process->join = join;
}

int picture_draw(struct picture *picture, const struct facts *facts)
{
	const struct fact_table *tables = facts->tables;
	size_t processes =
		tables[FACT_PROCESS].count + tables[FACT_RANK].count + tables[FACT_FAILURE].count;
	size_t waits = tables[FACT_WAIT].count + tables[FACT_DOMAIN].count;

	*picture = (struct picture){
		.facts = facts,
		.communicators =
			calloc(tables[FACT_SITE].count + 1, sizeof(struct communicator_view)),
		.processes = calloc(processes + 1, sizeof(struct process_view)),
		.waits = calloc(waits + 1, sizeof(struct wait_view)),
		.unawaited = calloc(waits + 1, sizeof(struct wait_view)),
		.domain_blockages = calloc(tables[FACT_DOMAIN].count + 1, sizeof(struct blockage)),
	};
	if (!picture->communicators || !picture->processes || !picture->waits ||
	    !picture->unawaited || !picture->domain_blockages)
		return -ENOMEM;
	for_each_fact(node, facts, FACT_NODE, struct node_fact)
		if (map_put(&picture->by_node, node->node, node) < 0)
			return -ENOMEM;
	for_each_fact(site, facts, FACT_SITE, const struct site_fact)
		if (add_site(picture, site) < 0)
			return -ENOMEM;
	if (add_processes(picture) < 0)
		return -ENOMEM;
	for_each_fact(wait, facts, FACT_WAIT, const struct wait_fact)
		add_wait(picture, wait->communicator, wait->rank, &wait->blockage);
	find_other_halves(picture, picture->waits, picture->wait_count);
	find_other_halves(picture, picture->unawaited, picture->unawaited_count);
	add_domain_waits(picture);
	for_each_fact(join, facts, FACT_JOIN, const struct join_fact)
		add_join(picture, join);
	return 0;
}

void picture_clear(struct picture *picture)
{
	for (uint32_t i = 0; picture->communicators && i < picture->communicator_count; i++)
		free(picture->communicators[i].ranks);
	free(picture->communicators);
	free(picture->processes);
	free(picture->waits);
	free(picture->unawaited);
	free(picture->domain_blockages);
	map_clear(&picture->by_communicator);
	map_clear(&picture->by_process);
	map_clear(&picture->by_node);
	*picture = (struct picture){ 0 };
}

static void focus_on(struct picture *picture, uint64_t communicator_id, uint64_t process_id)
{
	struct communicator_view *communicator =
		map_get(&picture->by_communicator, communicator_id);
	struct process_view *process = map_get(&picture->by_process, process_id);

	if (communicator)
		communicator->in_focus = true;
	if (process)
		process->in_focus = true;
}

static void focus_on_latest_run(struct picture *picture)
{
	uint64_t communicator = 0, process = 0;

	picture->ended_ns = NEVER;
	for_each_fact(site, picture->facts, FACT_SITE, const struct site_fact) {
		if (site->ended_ns < picture->ended_ns &&
		    job_name_equal(&site->job, &picture->job)) {
			picture->ended_ns = site->ended_ns;
			communicator = site->communicator;
		}
	}
	for_each_fact(failure, picture->facts, FACT_FAILURE, const struct failure_fact) {
		if (failure->age_ns < picture->ended_ns &&
		    job_name_equal(&failure->job, &picture->job)) {
			picture->ended_ns = failure->age_ns;
			picture->last_word = failure;
			communicator = failure->communicator;
			process = failure->process;
		}
	}
	picture->ended_ns = MAX(picture->ended_ns, 1);
	focus_on(picture, communicator, process);
}

/* True if the focus grew. */
static bool widen_focus(struct picture *picture)
{
	bool grew = false;

	for_each_fact(rank, picture->facts, FACT_RANK, const struct rank_fact) {
		if (!picture_communicator(picture, rank->communicator) ==
			    !picture_process(picture, rank->process) ||
		    !map_get(&picture->by_communicator, rank->communicator))
			continue;
		focus_on(picture, rank->communicator, rank->process);
		grew = true;
	}
	return grew;
}

void picture_focus(struct picture *picture, const struct job_name *job)
{
	bool is_running = false;

	picture->job = *job;
	picture->last_word = NULL;
	picture->ended_ns = 0;
	for_each_view(view, struct communicator_view, picture->communicators,
		      picture->communicator_count)
		view->in_focus = false;
	for_each_view(view, struct process_view, picture->processes, picture->process_count)
		view->in_focus = false;
	for_each_fact(process, picture->facts, FACT_PROCESS, const struct process_fact) {
		if (job_name_equal(&process->job, job)) {
			focus_on(picture, 0, process->process);
			is_running = true;
		}
	}
	if (!is_running)
		focus_on_latest_run(picture);
	while (widen_focus(picture))
		;
}

struct communicator_view *picture_communicator(const struct picture *picture, uint64_t id)
{
	struct communicator_view *view = map_get(&picture->by_communicator, id);

	return view && view->in_focus ? view : NULL;
}

struct process_view *picture_process(const struct picture *picture, uint64_t key)
{
	struct process_view *view = map_get(&picture->by_process, key);

	return view && view->in_focus ? view : NULL;
}

const struct rank_fact *picture_rank(const struct communicator_view *communicator, int64_t rank)
{
	return communicator && rank >= 0 && rank < communicator->site->size
		       ? communicator->ranks[rank]
		       : NULL;
}

bool picture_has_failure(const struct picture *picture, const struct failure_fact *failure)
{
	return failure == picture->last_word ||
	       picture_communicator(picture, failure->communicator) ||
	       picture_process(picture, failure->process);
}

bool picture_has_communicators(const struct picture *picture, bool live_only)
{
	for_each_view(view, struct communicator_view, picture->communicators,
		      picture->communicator_count)
		if (view->in_focus && (view->is_live || !live_only))
			return true;
	return false;
}

bool picture_has_joins(const struct picture *picture)
{
	for_each_fact(join, picture->facts, FACT_JOIN, const struct join_fact)
		if (picture_process(picture, join->process))
			return true;
	return false;
}

bool picture_is_stopped(const struct picture *picture, const struct rank_fact *rank)
{
	const struct process_view *process = map_get(&picture->by_process, rank->process);

	return process && process->fact && process->fact->is_stopped;
}

const char *picture_node_name(const struct picture *picture, uint64_t node)
{
	const struct node_fact *fact = map_get(&picture->by_node, node);

	return fact ? fact->name : "unknown";
}

void picture_visit_nodes(const struct picture *picture,
			 void (*visit)(void *context, uint64_t node, bool is_needed), void *context)
{
	for_each_fact(span, picture->facts, FACT_SPAN, const struct span_fact) {
		const struct communicator_view *view =
			picture_communicator(picture, span->communicator);

		if (view)
			visit(context, span->node, view->is_live);
	}
	for_each_fact(join, picture->facts, FACT_JOIN, const struct join_fact)
		if (join->gatherer && picture_process(picture, join->process))
			visit(context, join->gatherer, true);
}
