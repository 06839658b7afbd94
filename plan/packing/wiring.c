#include "plan/packing/wiring.h"

static bool links_are_valid(const struct wiring *wiring)
{
	uint64_t linked[WIRING_MAX_ENDS] = { 0 };

	for (uint32_t i = 0; i < wiring->link_count; i++) {
		const struct wiring_link *link = &wiring->links[i];
		uint32_t low = MIN(link->ends[0], link->ends[1]);
		uint32_t high = MAX(link->ends[0], link->ends[1]);

		if (low == high || high >= wiring->ends || linked[low] & BIT(high) ||
		    !link->bits_per_s || link->bits_per_s > WIRING_MAX_RATE)
			return false;
		linked[low] |= BIT(high);
	}
	return true;
}

static bool leads_to_root(const struct wiring *wiring, const struct wiring_pin *pin, uint32_t end)
{
	for (uint32_t hops = 0; hops < wiring->ends && end < wiring->ends; hops++) {
		if (end == pin->root)
			return true;
		end = pin->parent[end];
	}
	return false;
}

static bool pin_is_valid(const struct wiring *wiring, const struct wiring_pin *pin)
{
	if (!pin->share || pin->root >= wiring->ends || pin->parent[pin->root] != NO_PARENT)
		return false;
	for (uint32_t end = 0; end < wiring->ends; end++)
		if (pin->parent[end] != NO_PARENT && (!wiring_rate(wiring, end, pin->parent[end]) ||
						      !leads_to_root(wiring, pin, end)))
			return false;
	return true;
}

bool wiring_is_valid(const struct wiring *wiring)
{
	if (wiring->ends > WIRING_MAX_ENDS || wiring->members > wiring->ends ||
	    (wiring->ends && !wiring->members) || wiring->link_count > WIRING_MAX_LINKS ||
	    wiring->pin_count > WIRING_MAX_PINS || !links_are_valid(wiring))
		return false;
	for (uint32_t member = 0; member < wiring->members; member++)
		if (!wiring->ranks[member] || wiring->ranks[member] > WIRING_MAX_RANKS)
			return false;
	for (uint32_t i = 0; i < wiring->pin_count; i++)
		if (!pin_is_valid(wiring, &wiring->pins[i]))
			return false;
	return true;
}

bool wiring_is_uniform(const struct wiring *wiring)
{
	if (wiring->pin_count || wiring->link_count != wiring->ends * (wiring->ends - 1) / 2)
		return false;
	for (uint32_t i = 1; i < wiring->link_count; i++)
		if (wiring->links[i].bits_per_s != wiring->links[0].bits_per_s)
			return false;
	return true;
}

uint64_t wiring_rate(const struct wiring *wiring, uint32_t end, uint32_t other)
{
	for (uint32_t i = 0; i < wiring->link_count; i++) {
		const uint32_t *ends = wiring->links[i].ends;

		if ((ends[0] == end && ends[1] == other) || (ends[0] == other && ends[1] == end))
			return wiring->links[i].bits_per_s;
	}
	return 0;
}
