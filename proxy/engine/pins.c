/*
 * The registered memory that a site knows. It asks for a whole region, or the start of a staging
 * area, when a link or a GPU first has to move part of it; the control thread registers and caches
 * it.
 */
#include <stdlib.h>

#include "proxy/engine/state.h"

/* A staging area is registered from its start, in steps, so that small operations pin little. */
#define FIRST_STEP_BYTES (256 * KIB)
#define STEP_FACTOR 8

struct pin {
	struct list node;
	struct pin_range range;
	bool for_gpus;
	bool is_optional;		       /* device memory, which can be staged instead */
	const struct transport_memory *memory; /* NULL until the answer */
	struct fault *refusal;
};

static bool holds(const struct pin_range *range, const char *data, uint64_t bytes)
{
	uint64_t offset = (uintptr_t)data - (uintptr_t)range->base;

	return offset < range->bytes && bytes <= range->bytes - offset;
}

/* In the collectives' scratch, one slot's staging or the bounce area. */
static bool find_staging(const struct hosted *hosted, const char *data, uint64_t bytes,
			 struct pin *pin)
{
	const struct site *site = &hosted->site;
	struct segment_layout at = segment_layout(site->topology, site->index, &site->tuning);
	uint64_t offset = (uintptr_t)data - (uintptr_t)site->header;
	uint64_t start = at.scratch, whole = at.staging - at.scratch, step = FIRST_STEP_BYTES;

	if (offset < at.scratch || offset >= at.mailboxes)
		return false;
	if (offset >= at.bounce) {
		whole = BOUNCE_BYTES;
		start = at.bounce;
	} else if (offset >= at.staging) {
		whole = plan_message_scratch(&site->tuning);
		start = offset - (offset - at.staging) % whole;
	}
	while (step < offset - start + bytes)
		step *= STEP_FACTOR;
	/* CUDA takes no registrations that overlap. */
	pin->range = (struct pin_range){ .base = (char *)site->header + start,
					 .bytes = pin->for_gpus ? whole : MIN(step, whole) };
	return true;
}

static bool find_region(const struct hosted *hosted, const char *data, struct pin *pin)
{
	const struct region *region = regions_holding(hosted, data);

	if (!region)
		return false;
	pin->range = (struct pin_range){ region->base, region->bytes, region->token };
	pin->is_optional = region->home.is_device;
	return true;
}

static bool find_range(const struct hosted *hosted, const char *data, uint64_t bytes,
		       struct pin *pin)
{
	pin->range = wired_buffer(hosted);
	return holds(&pin->range, data, bytes) || hosted_is_relay(hosted) ||
	       find_staging(hosted, data, bytes, pin) || find_region(hosted, data, pin);
}

static void ask_for(struct hosted *hosted, const char *data, uint64_t bytes, bool for_gpus)
{
	struct pin *pin = calloc(1, sizeof(*pin));

	if (!pin) {
		site_fail_as(&hosted->site, -ENOMEM, "the daemon is out of memory");
		return;
	}
	pin->for_gpus = for_gpus;
	if (!find_range(hosted, data, bytes, pin) || !holds(&pin->range, data, bytes)) {
		site_fail_as(&hosted->site, -EFAULT,
			     "a transfer lies in no memory that can be registered");
		free(pin);
		return;
	}
	list_append(&hosted->pins, &pin->node);
	engine_emit(
		hosted->engine,
		&(struct engine_event){ .kind = ENGINE_EVENT_PIN_WANTED,
					.site = hosted->key,
					.token = pin->range.token,
					.pin = { pin->range.base, pin->range.bytes, for_gpus } });
}

/* NULL if it had to ask. */
static const struct pin *find_or_ask(struct hosted *hosted, const char *data, uint64_t bytes,
				     bool for_gpus)
{
	struct list *first = hosted->pins.next;

	list_for_each(pin, &hosted->pins, struct pin, node) {
		if (pin->for_gpus != for_gpus || !holds(&pin->range, data, bytes))
			continue;
		/* The next transfer is likely to be in the same memory. */
		if (first != &pin->node) {
			list_remove(&pin->node);
			list_append(first, &pin->node);
		}
		return pin;
	}
	ask_for(hosted, data, bytes, for_gpus);
	return NULL;
}

static void fail_for(struct hosted *hosted, const struct fault *refusal)
{
	site_fail_as(&hosted->site, refusal->code, "node %s cannot register memory: %s",
		     hosted->peers[hosted->site.index].place.name, refusal->text);
}

bool pins_cover(struct hosted *hosted, struct link_transfer *transfer)
{
	const struct pin *pin = find_or_ask(hosted, transfer->data, transfer->bytes, false);

	if (!pin)
		return false;
	/* The last daemon had it registered, and the transfer cannot be staged any more. */
	if (pin->refusal)
		fail_for(hosted, pin->refusal);
	transfer->memory = pin->memory;
	return pin->memory;
}

bool pins_cover_for_gpus(struct hosted *hosted, char *data, uint64_t bytes)
{
	const struct pin *pin = find_or_ask(hosted, data, bytes, true);

	return pin && pin->memory;
}

bool pins_try_region(struct hosted *hosted, const struct region *region, const char **refusal)
{
	const struct pin *pin = find_or_ask(hosted, region->base, region->bytes, false);

	*refusal = pin && pin->refusal ? pin->refusal->text : NULL;
	return pin && pin->memory;
}

static void take_refusal(struct hosted *hosted, struct pin *pin, const struct fault *fault)
{
	if (pin->is_optional && !pin->refusal)
		pin->refusal = malloc(sizeof(*pin->refusal));
	if (pin->refusal)
		*pin->refusal = *fault;
	else
		fail_for(hosted, fault);
}

int pins_take_answer(struct hosted *hosted, const struct engine_command *command)
{
	list_for_each(pin, &hosted->pins, struct pin, node) {
		if (pin->range.base != command->memory || pin->range.bytes != command->bytes ||
		    pin->for_gpus != command->for_gpus)
			continue;
		pin->memory = command->pinned;
		if (!pin->memory)
			take_refusal(hosted, pin, command->fault);
		hosted_heat(hosted);
		return 0;
	}
	return -ENOENT;
}

void pins_forget(struct hosted *hosted, const char *base)
{
	list_for_each_safe(pin, &hosted->pins, struct pin, node) {
		if (!base || pin->range.base == base) {
			list_remove(&pin->node);
			free(pin->refusal);
			free(pin);
		}
	}
}
