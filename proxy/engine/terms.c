/* Holds each site to its job's terms: the accounts, the thread's time, rate caps and the counts. */
#include "base/clock.h"
#include "proxy/engine/state.h"

/* Any other scope is a link's key. */
#define SCOPE_THREAD 0
#define SCOPE_GATES 1
#define SCOPE_GPUS 2

/* Short work is not worth a turn of the scheduler, until a tenant has much of it in one round. */
#define LIGHT_WORK_BYTES (32 * KIB)
#define LIGHT_ROUND_BYTES (64 * KIB)

/* A capped tenant may make up this much lost time, so that late wake-ups do not lower its rate. */
#define CAP_SLACK_NS (20 * NS_PER_MS)
#define CAP_CHECK_NS (100 * NS_PER_MS) /* for a cap that has been raised */

/* Leaves the old account if it cannot get the new. */
static int swap_account(struct hosted *hosted, uint64_t scope, const struct share_terms *terms,
			struct share **share)
{
	struct share *old = *share;
	int r = share_get(hosted->engine->shares, scope, terms, share);

	if (r == 0)
		share_put(old);
	return r;
}

int terms_open_stake(struct hosted *hosted, struct peer_site *peer, const struct engine_link *link)
{
	struct share_terms on_link = hosted->terms;
	int r = swap_account(hosted, SCOPE_GATES, &hosted->terms, &peer->stake.at_gates);

	/* The link to a relay is borrowed, and its own jobs come first at this end of it too. The
	 * tenant's account there stays apart from that for jobs which have ranks on both nodes. */
	if (!hosted_is_relay(hosted) && end_is_relay(hosted, (uint32_t)(peer - hosted->peers))) {
		on_link.tenant = ~on_link.tenant;
		on_link.is_background = true;
	}
	return r < 0 ? r
		     : swap_account(hosted, link->node + link->rails, &on_link,
				    &peer->stake.on_link);
}

int terms_set(struct hosted *hosted, const struct share_terms *terms)
{
	int r;

	text_copy(hosted->job, sizeof(hosted->job), terms->job);
	hosted->terms = *terms;
	hosted->terms.job = hosted->job;
	r = swap_account(hosted, SCOPE_THREAD, &hosted->terms, &hosted->share);
	if (r == 0)
		r = swap_account(hosted, SCOPE_GPUS, &hosted->terms, &hosted->device.share);
	for (uint32_t site = 0; r == 0 && site < hosted->ends; site++)
		if (hosted->peers[site].link)
			r = terms_open_stake(hosted, &hosted->peers[site],
					     hosted->peers[site].link);
	return r;
}

void terms_release(struct hosted *hosted)
{
	for (uint32_t site = 0; hosted->peers && site < hosted->ends; site++) {
		struct link_stake *stake = &hosted->peers[site].stake;

		list_remove(&stake->node);
		share_put(stake->on_link);
		share_put(stake->at_gates);
	}
	list_remove(&hosted->throttles[SHARE_SEND].node);
	list_remove(&hosted->throttles[SHARE_RECEIVE].node);
	share_put(hosted->share);
	share_put(hosted->device.share);
}

void terms_count_relayed(struct hosted *hosted, enum share_resource resource, uint64_t bytes)
{
	hosted->served[resource] += bytes;
	if (hosted->terms.meter)
		atomic_fetch_add_explicit(&hosted->terms.meter->served[resource], bytes,
					  memory_order_relaxed);
}

void terms_count(struct hosted *hosted, enum share_resource resource, uint64_t bytes)
{
	terms_count_relayed(hosted, resource, bytes);
	if (resource != SHARE_PROXY && !hosted_is_relay(hosted))
		hosted->engine->own_bytes += bytes;
}

/* ---- The thread's own time ---- */

bool terms_may_work(struct hosted *hosted, uint64_t bytes)
{
	struct engine *engine = hosted->engine;

	if (bytes <= LIGHT_WORK_BYTES &&
	    (!share_has_rivals(hosted->share) ||
	     share_take_allowance(hosted->share, engine->rounds, bytes, LIGHT_ROUND_BYTES)))
		return true;
	if (hosted->hungry++ != hosted->favoured || (engine->turn && engine->turn != hosted))
		return false;
	hosted->turns++;
	return true;
}

void terms_charge_work(struct hosted *hosted, uint64_t bytes)
{
	if (!bytes)
		return;
	share_charge(hosted->share, SHARE_PROXY, bytes);
	terms_count(hosted, SHARE_PROXY, bytes);
}

/* ---- Rate caps. They hold a transfer back before it is offered or fetched, so that it takes up
 * nothing on the link while it waits. ---- */

static uint64_t cap_bits_per_s(const struct hosted *hosted)
{
	const struct meter *meter = hosted->terms.meter;

	return meter ? atomic_load_explicit(&meter->bits_per_s, memory_order_relaxed) : 0;
}

static bool is_capped(const struct hosted *hosted, const struct peer_site *peer, uint64_t bytes)
{
	return bytes && cap_bits_per_s(hosted) && !peer_is_on_this_node(hosted, peer);
}

static uint64_t paid_until_ns(const struct hosted *hosted, enum share_resource direction)
{
	return cap_bits_per_s(hosted) ? atomic_load(&hosted->terms.meter->paid_until_ns[direction])
				      : 0;
}

static bool has_sibling_waiting(const struct hosted *hosted, enum share_resource direction)
{
	list_for_each(other, &hosted->engine->throttled[direction], struct throttle, node)
		if (other->hosted->terms.meter == hosted->terms.meter)
			return true;
	return false;
}

bool terms_cap_allows(struct hosted *hosted, const struct peer_site *peer,
		      enum share_resource direction, uint64_t bytes)
{
	struct throttle *throttle = &hosted->throttles[direction];
	struct engine *engine = hosted->engine;

	if (!is_capped(hosted, peer, bytes))
		return true;
	if (paid_until_ns(hosted, direction) <= engine->now_ns &&
	    (throttle->released_round == engine->rounds || !has_sibling_waiting(hosted, direction)))
		return true;
	throttle->hosted = hosted;
	if (!list_linked(&throttle->node))
		list_append(&engine->throttled[direction], &throttle->node);
	return false;
}

void terms_pay_cap(struct hosted *hosted, const struct peer_site *peer,
		   enum share_resource direction, uint64_t bytes)
{
	uint64_t bits_per_s = cap_bits_per_s(hosted), now_ns = hosted->engine->now_ns, until_ns;
	_Atomic uint64_t *paid_until;
	uint64_t cost_ns;

	if (!bits_per_s || !is_capped(hosted, peer, bytes))
		return;
	paid_until = &hosted->terms.meter->paid_until_ns[direction];
	cost_ns = bytes * 8 * NS_PER_S / bits_per_s;
	until_ns = atomic_load(paid_until);
	while (!atomic_compare_exchange_weak(paid_until, &until_ns,
					     MAX(until_ns + CAP_SLACK_NS, now_ns) + cost_ns -
						     CAP_SLACK_NS))
		;
	share_charge(hosted->share, direction, bytes);
	hosted->throttles[direction].released_round = 0;
}

void terms_take_eager(struct hosted *hosted, const struct peer_site *peer, uint64_t bytes)
{
	terms_count(hosted, SHARE_RECEIVE, bytes);
	terms_pay_cap(hosted, peer, SHARE_RECEIVE, bytes);
}

bool terms_is_overdrawn(const struct hosted *hosted, const struct peer_site *peer)
{
	return is_capped(hosted, peer, 1) &&
	       paid_until_ns(hosted, SHARE_RECEIVE) > hosted->engine->now_ns;
}

static void release_next(struct engine *engine, enum share_resource direction)
{
	struct throttle *best = NULL;

	list_for_each(throttle, &engine->throttled[direction], struct throttle, node)
		if (paid_until_ns(throttle->hosted, direction) <= engine->now_ns &&
		    (!best ||
		     share_precedes(throttle->hosted->share, best->hosted->share, direction)))
			best = throttle;
	if (!best)
		return;
	list_remove(&best->node);
	best->released_round = engine->rounds;
	hosted_heat(best->hosted);
}

void terms_release_throttled(struct engine *engine)
{
	release_next(engine, SHARE_SEND);
	release_next(engine, SHARE_RECEIVE);
}

uint64_t terms_deadline(const struct engine *engine)
{
	uint64_t deadline_ns = NEVER;

	for (int direction = SHARE_SEND; direction <= SHARE_RECEIVE; direction++) {
		list_for_each(throttle, &engine->throttled[direction], struct throttle, node) {
			uint64_t due_ns = paid_until_ns(throttle->hosted, direction);

			deadline_ns = MIN(deadline_ns, MIN(due_ns, engine->now_ns + CAP_CHECK_NS));
		}
	}
	return deadline_ns;
}
