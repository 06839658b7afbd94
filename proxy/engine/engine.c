#include "proxy/engine/engine.h"

#include <stdlib.h>

#include "base/clock.h"
#include "proxy/engine/state.h"

/* A site that has been idle this long is no longer polled, however busy the others are. */
#define COOL_AFTER_NS NS_PER_MS
#define DRAIN_NS (1500 * NS_PER_MS) /* for the GPUs, at a handover */

int engine_new(const struct engine_config *config, struct engine **out)
{
	struct engine *engine = calloc(1, sizeof(*engine));

	if (!engine || share_tree_new(&engine->shares) < 0) {
		free(engine);
		return -ENOMEM;
	}
	engine->config = *config;
	engine->rounds = 1;
	link_gates_init(&engine->gates);
	list_init(&engine->throttled[SHARE_SEND]);
	list_init(&engine->throttled[SHARE_RECEIVE]);
	list_init(&engine->sites);
	list_init(&engine->hot);
	list_init(&engine->blocked);
	list_init(&engine->inquiring);
	list_init(&engine->gossiping);
	list_init(&engine->napping);
	list_init(&engine->awaiting);
	list_init(&engine->alarms);
	list_init(&engine->links);
	list_init(&engine->stirring);
	device_queues_init(&engine->devices);
	*out = engine;
	return 0;
}

void engine_free(struct engine *engine)
{
	if (!engine)
		return;
	links_free(engine);
	list_for_each_safe(hosted, &engine->sites, struct hosted, in_sites)
		hosted_free(hosted);
	device_parts_free(&engine->devices);
	map_clear(&engine->sites_by_key);
	map_clear(&engine->callers);
	share_tree_free(engine->shares);
	free(engine);
}

static int apply_to_site(struct hosted *hosted, const struct engine_command *command)
{
	if (hosted_is_relay(hosted) && !relay_takes(command->kind))
		return -EINVAL;
	switch (command->kind) {
	case ENGINE_MEMBER_GONE:
		return departures_member_gone(hosted, command->local);
	case ENGINE_DISCARD_SITE:
		hosted->unannounced = 0;
		hosted->gossip.has_retired = true;
		hosted_close(hosted);
		return 0;
	case ENGINE_EXPOSE:
		return regions_expose(hosted, command);
	case ENGINE_WITHDRAW:
		return regions_withdraw(hosted, command);
	case ENGINE_PINNED:
		return pins_take_answer(hosted, command);
	case ENGINE_REFUSE_SCRATCH:
		return device_take_scratch_refusal(hosted, command);
	case ENGINE_GPU_NEWS:
		return device_take_news(hosted, command->news);
	case ENGINE_SET_TERMS:
		return terms_set(hosted, command->terms);
	case ENGINE_DIAGNOSE:
		return diagnose_site(hosted, command->diagnosis);
	case ENGINE_NOTICE:
		return hosted_take_notice(hosted, command);
	case ENGINE_OPEN_DOMAIN:
	case ENGINE_CLOSE_DOMAIN:
	case ENGINE_OPEN_WINDOW:
	case ENGINE_CLOSE_WINDOW:
		return rma_apply(hosted, command);
	case ENGINE_RESIGN:
	case ENGINE_RELAY_LOST:
	case ENGINE_RELAY_FOUND:
		return wired_apply(hosted, command);
	default:
		return -EINVAL;
	}
}

int engine_apply(struct engine *engine, const struct engine_command *command, uint64_t now_ns)
{
	struct hosted *hosted;

	engine->now_ns = now_ns;
	switch (command->kind) {
	case ENGINE_ADD_SITE:
		return hosted_new(engine, command->spec);
	case ENGINE_ATTACH_LINK:
		return links_attach(engine, command);
	case ENGINE_PEER_LOST:
		list_for_each(each, &engine->sites, struct hosted, in_sites)
			departures_node_lost(each, command->node, command->fault);
		links_close_to(engine, command->node);
		return 0;
	case ENGINE_KEEP:
		return keep_engine(engine, command->archive);
	case ENGINE_REPORT:
		return report_engine(engine, command->report);
	default:
		hosted = map_get(&engine->sites_by_key, command->site);
		return hosted ? apply_to_site(hosted, command) : -ENOENT;
	}
}

void engine_doorbell(struct engine *engine, uint64_t client)
{
	callers_answer(engine, client);
	after_heat_awaiting(engine, client);
}

void engine_nudge(struct engine *engine)
{
	after_heat_awaiting(engine, 0);
}

bool engine_fence(struct engine *engine, uint64_t now_ns)
{
	bool fenced;

	engine->now_ns = now_ns;
	if (!engine->fenced_since_ns)
		engine->fenced_since_ns = now_ns;
	fenced = devices_drain(engine, now_ns >= engine->fenced_since_ns + DRAIN_NS);
	list_for_each(hosted, &engine->sites, struct hosted, in_sites)
		if (hosted->wired)
			wired_fence(hosted);
	list_for_each(link, &engine->links, struct engine_link, in_links) {
		link_fence(link->link);
		fenced &= link_is_fenced(link->link);
	}
	return fenced;
}

static bool progress_sites(struct engine *engine)
{
	struct hosted *next_turn = NULL;
	bool moved = false;

	list_for_each_safe(hosted, &engine->hot, struct hosted, in_hot) {
		if (engine->now_ns > clock_after(hosted->active_ns, COOL_AFTER_NS))
			moved |= hosted_cool(hosted);
		else
			moved |= hosted_progress(hosted);
		if (hosted_release_if_over(hosted))
			continue;
		if (hosted->hungry &&
		    (!next_turn || share_precedes(hosted->share, next_turn->share, SHARE_PROXY)))
			next_turn = hosted;
	}
	/* The last to work goes to the back, so that a job's sites take turns. */
	if (engine->turn && list_linked(&engine->turn->in_hot)) {
		list_remove(&engine->turn->in_hot);
		list_append(&engine->hot, &engine->turn->in_hot);
	}
	engine->turn = next_turn;
	return moved;
}

bool engine_progress(struct engine *engine, uint64_t now_ns)
{
	bool moved;

	engine->now_ns = now_ns;
	list_for_each_safe(hosted, &engine->inquiring, struct hosted, inquiry.node) {
		if (hosted->inquiry.deadline_ns <= now_ns) {
			inquiry_reach_deadline(hosted);
			hosted_heat(hosted);
		}
	}
	list_for_each_safe(hosted, &engine->gossiping, struct hosted, gossip.node) {
		if (hosted->gossip.due_ns <= now_ns) {
			list_remove(&hosted->gossip.node);
			gossip_stir(hosted);
		}
	}
	engine->rounds++;
	engine->needs_ranks = false;
	engine->fenced_since_ns = 0;
	if (engine->is_resuming)
		keep_resume(engine);
	terms_release_throttled(engine);
	rma_end_naps(engine);
	if (!list_empty(&engine->alarms))
		wired_ring_alarms(engine);
	moved = progress_sites(engine);
	moved |= devices_progress(engine);
	return links_progress(engine) || moved;
}

bool engine_needs_ranks(const struct engine *engine)
{
	return engine->needs_ranks;
}

uint64_t engine_rest(struct engine *engine, uint64_t now_ns)
{
	uint64_t deadline, cap_deadline, nap_deadline, device_deadline;

	engine->now_ns = now_ns;
	list_for_each_safe(hosted, &engine->hot, struct hosted, in_hot) {
		hosted_cool(hosted);
		hosted_release_if_over(hosted);
	}
	deadline = list_empty(&engine->hot) ? links_deadline(engine) : now_ns;
	cap_deadline = terms_deadline(engine);
	nap_deadline = rma_nap_deadline(engine);
	device_deadline = devices_deadline(engine);
	deadline = MIN(MIN(deadline, device_deadline), MIN(cap_deadline, nap_deadline));
	list_for_each(hosted, &engine->inquiring, struct hosted, inquiry.node)
		deadline = MIN(deadline, hosted->inquiry.deadline_ns);
	list_for_each(hosted, &engine->gossiping, struct hosted, gossip.node)
		deadline = MIN(deadline, hosted->gossip.due_ns);
	return wired_next_alarm(engine, deadline);
}
