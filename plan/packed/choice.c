/* Decides at the join which operations are packed, from what size, and how deep. */
#include "plan/packed/shape.h"

/* Of the roots or pairs of one kind, no more than these are tried. */
#define MOST_SAMPLES 6
/* Rounds in flight beyond one for each hop: the ranks' phases, and the commit there and back. */
#define SPARE_ROUNDS 6
#define LEAST_DEPTH 8

/* The model. A piece takes an offer and a fetch at each hop, and some of a daemon's time. */
#define HOP_NS 150e3
#define PIECE_NS 5e3
/* Frames and acknowledgements cost a slice of this size about one percent of a link. */
#define LEAST_SLICE_BYTES (16 * KIB)
/* With a shorter round, those in flight would not cover the hops' latency. */
#define LEAST_ROUND_NS (2 * HOP_NS)
#define LEAST_PACKED_BYTES (256 * KIB)

/* A flow that gains by its forest. With no trees, none was found. */
struct gain {
	uint32_t trees, hops;
	double bytes_per_ns, direct_bytes_per_ns;
};

static uint32_t flow_count(enum packed_kind kind, uint32_t members)
{
	if (kind == PACKED_ALLREDUCE || kind == PACKED_EXACT_ALLREDUCE)
		return 1;
	return kind == PACKED_SEND ? members * (members - 1) / 2 : members;
}

static struct flow nth_flow(const struct topology *topology, enum packed_kind kind, uint32_t n)
{
	struct signature example = packed_example(kind);
	uint32_t target = 1;

	if (kind != PACKED_SEND) {
		example.root = topology_rank(topology, n, 0);
		return packed_flow(topology, &example);
	}
	for (; n >= target; target++)
		n -= target;
	return (struct flow){ .kind = FLOW_SEND, .root = n, .target = target };
}

static uint32_t forest_height(const struct forest *forest)
{
	uint32_t height = 0;

	for (uint32_t i = 0; i < forest->count; i++) {
		uint32_t depth = forest_tree_depth(&forest->trees[i]);

		height = MAX(height, depth);
	}
	return height;
}

static struct gain find_gain(const struct topology *topology, const struct wiring *wiring,
			     enum packed_kind kind)
{
	uint32_t flows = flow_count(kind, wiring->members), samples = MIN(flows, MOST_SAMPLES);
	struct forest forest;

	for (uint32_t i = 0; i < samples; i++) {
		struct flow flow = nth_flow(topology, kind, i * flows / samples);

		if (forest_pack(wiring, &flow, &forest) < 0)
			break;
		if (forest_is_worthwhile(wiring, &flow, &forest))
			return (struct gain){
				.trees = forest.count,
				.hops = forest_height(&forest) *
					(flow.kind == FLOW_ALLREDUCE ? 2 : 1),
				.bytes_per_ns = (double)forest.bits_per_s / 8e9,
				.direct_bytes_per_ns = (double)forest.direct_bits_per_s / 8e9,
			};
	}
	return (struct gain){ 0 };
}

uint8_t packed_fan_in(const struct wiring *wiring)
{
	uint8_t links[WIRING_MAX_ENDS] = { 0 }, most = wiring->members > 2 ? 2 : 1;

	for (uint32_t i = 0; i < wiring->link_count; i++)
		for (int side = 0; side < 2; side++)
			links[wiring->links[i].ends[side]]++;
	for (uint32_t end = 0; end < wiring->ends; end++)
		most = MAX(most, links[end]);
	return most;
}

static uint32_t least_window_for(const struct gain *gain)
{
	double round = MIN(gain->bytes_per_ns * LEAST_ROUND_NS, (double)GIB);

	return MAX((uint32_t)round, (uint32_t)(gain->trees * LEAST_SLICE_BYTES));
}

/* The size at which the higher rate has paid for filling the trees; zero if it never does. */
static uint64_t break_even(const struct topology *topology, const struct tuning *tuning,
			   enum packed_kind kind, const struct gain *gain)
{
	struct signature example = packed_example(kind);
	uint64_t largest = kind == PACKED_SEND
				   ? tuning->network_window
				   : packed_largest_shape(topology, tuning, &example).window;
	double pieces = (double)gain->trees * (example.exact ? topology->ranks : 2);
	/* Scratch bounds the window, and so the bytes that one piece's work moves. */
	double rate = MIN(gain->bytes_per_ns, (double)largest / (pieces * PIECE_NS));
	double window = (double)MIN(largest, tuning->packed.least_window);
	double fill_ns = gain->hops * (window / rate + HOP_NS), bytes;

	if (gain->direct_bytes_per_ns <= 0)
		return LEAST_PACKED_BYTES;
	if (rate <= gain->direct_bytes_per_ns)
		return 0;
	bytes = fill_ns / (1 / gain->direct_bytes_per_ns - 1 / rate);
	return bytes < (double)MAX_BUFFER_BYTES ? MAX((uint64_t)bytes, LEAST_PACKED_BYTES) : 0;
}

void tuning_pack(struct tuning *tuning, const struct topology *topology,
		 const struct wiring *wiring)
{
	struct packed_tuning *packed = &tuning->packed;
	struct gain gains[PACKED_KINDS];
	uint32_t hops = 0;
	bool any = false;

	*packed = (struct packed_tuning){ 0 };
	if (topology->sites < 2 || wiring->members != topology->sites)
		return;
	for (enum packed_kind kind = 0; kind < PACKED_KINDS; kind++) {
		gains[kind] = find_gain(topology, wiring, kind);
		hops = MAX(hops, gains[kind].hops);
		packed->least_window = MAX(packed->least_window, least_window_for(&gains[kind]));
	}
	packed->depth = (uint8_t)CLAMP(hops + SPARE_ROUNDS, LEAST_DEPTH, PLAN_MAX_DEPTH);
	packed->fan_in = packed_fan_in(wiring);
	packed->commits = wiring->ends > wiring->members;
	for (enum packed_kind kind = 0; kind < PACKED_KINDS; kind++) {
		uint64_t from;

		if (!gains[kind].trees)
			continue;
		from = wiring->pin_count ? LEAST_PACKED_BYTES
					 : break_even(topology, tuning, kind, &gains[kind]);
		packed->from_log2[kind] = from ? (uint8_t)(64 - __builtin_clzll(from - 1)) : 0;
		any |= from != 0;
	}
	if (!any)
		*packed = (struct packed_tuning){ 0 };
}
