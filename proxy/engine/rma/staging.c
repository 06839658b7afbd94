/* How an exchange's device memory meets its link: directly, or by way of bounce memory. */
#include "proxy/engine/rma/state.h"

static enum device_access access_for(const struct exchange *exchange)
{
	struct hosted *hosted = exchange->table->hosted;

	return exchange->order.bytes <= hosted->site.tuning.eager_bytes
		       ? ACCESS_STAGED
		       : device_nic_access(hosted, exchange->table->peer, exchange->region);
}

static void stage(struct exchange *exchange)
{
	struct hosted *hosted = exchange->table->hosted;
	struct ferry_end from = { exchange->data, exchange->region };

	if (exchange_sends(exchange))
		exchange->errand =
			errand_collect(hosted, BOUNCE_ANSWERS, from, exchange->order.bytes);
	else
		bounce_take(hosted, BOUNCE_FETCHES, exchange->order.bytes, &exchange->bounce);
}

bool staging_is_ready(struct exchange *exchange)
{
	if (!exchange->errand && !exchange->bounce.blocks) {
		enum device_access access = access_for(exchange);

		if (access != ACCESS_STAGED)
			return access == ACCESS_DIRECT;
		stage(exchange);
	}
	if (exchange->errand && exchange->errand->is_back) {
		exchange->bounce = exchange->errand->bounce;
		exchange->errand->bounce = (struct bounce){ 0 };
		errand_drop(exchange->errand);
		exchange->errand = NULL;
	}
	if (exchange->bounce.blocks)
		exchange->on_link.data = bounce_address(exchange->table->hosted, exchange->bounce);
	return exchange->bounce.blocks;
}

bool staging_has_landed(struct exchange *exchange)
{
	struct hosted *hosted = exchange->table->hosted;

	if (exchange->bounce.blocks) {
		inbox_hold_exchange(exchange);
		return false;
	}
	device_note_landing(hosted, exchange->region->home.gpu);
	if (device_flush(hosted))
		return true;
	exchange->state = EXCHANGE_CANCELLED;
	return false;
}

void staging_end(struct exchange *exchange)
{
	bounce_give_back(exchange->table->hosted, &exchange->bounce);
	exchange->on_link.data = exchange->data = NULL;
	exchange->region = NULL;
}
