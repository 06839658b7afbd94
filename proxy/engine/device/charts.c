/* What a site has been told of the links between the node's GPUs, and the GPUs that it borrows. */
#include <stdlib.h>

#include "base/clock.h"
#include "proxy/engine/device/packing.h"
#include "proxy/engine/state.h"

/* Nobody tells a site that a GPU has fallen idle, or that a budget has room again. */
#define ASK_AGAIN_NS (2 * NS_PER_S)

static void ask(struct hosted *hosted, enum gpu_need need, uint64_t gpus)
{
	engine_emit(hosted->engine, &(struct engine_event){ .kind = ENGINE_EVENT_GPU_NEED,
							    .site = hosted->key,
							    .gpu_need = { need, gpus } });
}

static void forget_charts(struct gpu_packing *packing)
{
	for (size_t i = 0; i < CHARTS_KEPT; i++) {
		free(packing->charts[i]);
		packing->charts[i] = NULL;
	}
}

struct gpu_packing *packing_open(struct hosted *hosted)
{
	uint32_t epoch = atomic_load(&hosted->engine->config.device->peering->epoch);
	struct gpu_packing *packing = hosted->device.packing;

	if (!packing && !(packing = hosted->device.packing = calloc(1, sizeof(*packing))))
		return NULL;
	if (packing->epoch != epoch && !packing->awaits_chart) {
		forget_charts(packing);
		packing->epoch = epoch;
		packing->refused = 0;
	}
	if (hosted->engine->now_ns >= packing->refused_ns + ASK_AGAIN_NS)
		packing->refused = 0;
	return packing;
}

void packing_free(struct gpu_packing *packing)
{
	if (!packing)
		return;
	forget_charts(packing);
	plan_clear(&packing->stretch.plan.plan);
	free(packing);
}

/* The chart's place is taken before the question is asked, so that the answer cannot be lost. */
enum packing_choice packing_find_chart(struct hosted *hosted, uint64_t gpus, struct chart **chart)
{
	struct gpu_packing *packing = hosted->device.packing;
	struct chart **place = &packing->charts[packing->charts_made % CHARTS_KEPT];

	if (packing->awaits_chart)
		return PACKING_WAITS;
	for (size_t i = 0; i < CHARTS_KEPT; i++) {
		*chart = packing->charts[i];
		if (*chart && (*chart)->gpus == gpus)
			return (*chart)->map.wiring.ends ? PACKING_READY : PACKING_DECLINED;
	}
	if (!*place && !(*place = malloc(sizeof(**place))))
		return PACKING_DECLINED;
	**place = (struct chart){ .gpus = gpus };
	packing->awaits_chart = true;
	ask(hosted, GPU_NEED_WIRING, gpus);
	return PACKING_WAITS;
}

/* Ranks may move between the same GPUs from one operation to the next. */
static void count_ranks(struct chart *chart, const struct gpu_request *request)
{
	uint32_t ranks[WIRING_MAX_ENDS] = { 0 };

	for (uint32_t member = 0; member < request->members; member++)
		ranks[request->end_of[member]]++;
	if (memcmp(ranks, chart->map.wiring.ranks, sizeof(ranks)) != 0)
		chart->forests_made = 0;
	memcpy(chart->map.wiring.ranks, ranks, sizeof(ranks));
}

static struct charted_forest *find_or_pack(struct chart *chart, const struct flow *flow)
{
	const struct wiring *wiring = &chart->map.wiring;
	struct charted_forest *made;

	for (uint32_t i = 0; i < MIN(chart->forests_made, FORESTS_KEPT); i++)
		if (!memcmp(&chart->forests[i].flow, flow, sizeof(*flow)))
			return &chart->forests[i];
	made = &chart->forests[chart->forests_made++ % FORESTS_KEPT];
	*made = (struct charted_forest){ .flow = *flow };
	made->is_worthwhile = forest_pack(wiring, flow, &made->forest) == 0 &&
			      forest_is_worthwhile(wiring, flow, &made->forest);
	return made;
}

const struct forest *chart_forest(struct chart *chart, const struct gpu_request *request,
				  uint32_t unavailable)
{
	struct flow flow = gpu_flow(request);
	const struct charted_forest *found;

	flow.unavailable = unavailable;
	count_ranks(chart, request);
	found = find_or_pack(chart, &flow);
	return found->is_worthwhile ? &found->forest : NULL;
}

bool packing_borrow(struct hosted *hosted, uint32_t gpu)
{
	struct gpu_packing *packing = hosted->device.packing;

	if (packing->loans[gpu].buffer)
		return true;
	if (!(packing->asked & BIT(gpu)))
		ask(hosted, GPU_NEED_LOAN, BIT(gpu));
	packing->asked |= BIT(gpu);
	return false;
}

static void note_refusal(struct hosted *hosted, uint64_t gpus)
{
	struct gpu_packing *packing = hosted->device.packing;

	packing->asked &= ~gpus;
	packing->refused |= gpus;
	packing->refused_ns = hosted->engine->now_ns;
}

void packing_return_loans(struct hosted *hosted)
{
	struct gpu_packing *packing = hosted->device.packing;
	const struct stretch *stretch = &packing->stretch;
	/* A stretch that has failed keeps its owner, and starts nothing more. */
	uint64_t in_use = stretch->owner && stretch->owner->busy ? stretch->relays : 0;

	for_each_bit(gpu, packing->recalled & ~in_use) {
		packing->recalled &= ~BIT(gpu);
		packing->loans[gpu] = (struct gpu_loan){ 0 };
		note_refusal(hosted, BIT(gpu));
		ask(hosted, GPU_NEED_NO_MORE, BIT(gpu));
	}
}

int device_take_news(struct hosted *hosted, const struct gpu_news *news)
{
	struct gpu_packing *packing = hosted->device.packing;

	if (!packing || !news->gpus || (news->kind == GPU_NEWS_WIRING && !packing->awaits_chart))
		return -EINVAL;
	switch (news->kind) {
	case GPU_NEWS_WIRING:
		packing->charts[packing->charts_made++ % CHARTS_KEPT]->map = *news->wiring;
		packing->awaits_chart = false;
		break;
	case GPU_NEWS_LENT:
		packing->asked &= ~news->gpus;
		packing->loans[__builtin_ctzll(news->gpus)] =
			(struct gpu_loan){ news->buffer, news->reach };
		break;
	case GPU_NEWS_REFUSED:
		note_refusal(hosted, news->gpus);
		break;
	case GPU_NEWS_RECALLED:
		packing->recalled |= news->gpus;
		packing_return_loans(hosted);
		break;
	}
	hosted_heat(hosted);
	return 0;
}
