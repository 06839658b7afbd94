/* Mischief in a domain's area, and with the requests that open and close domains and windows. */
#include <railyard/device.h>

#include "ipc/client_page.h"
#include "ipc/control.h"
#include "tests/hostile/vandal.h"

static uint32_t any_context(struct vandal *vandal)
{
	return (uint32_t)below(vandal, vandal->dev.shape.contexts);
}

void scribble_on_area(struct vandal *vandal)
{
	const rail_dev *dev = &vandal->dev;
	uint32_t context = any_context(vandal);
	uint64_t taken = rail_progress_of(dev, context)->taken;
	const struct span spans[] = {
		{ dev->area, (size_t)(dev->state - dev->area) },
		/* The daemon may be part of the way through it. */
		{ rail_entry_of(dev, context, taken), offsetof(struct rail_entry, turn) },
		SPAN_OF(rail_head_of(dev)->stall),
		SPAN_OF(rail_head_of(dev)->complaint),
		{ rail_progress_of(dev, context), 2 * (size_t)RAIL_LINE },
		{ rail_cursor_of(dev, context), 16 },
	};

	change_word(vandal, spans[choose(vandal, ARRAY_SIZE(spans))]);
	call_daemon(vandal);
}

/* Most are sound, and reach to the window's last byte, or the first would end the job. */
void post_wild_entries(struct vandal *vandal)
{
	const rail_dev *dev = &vandal->dev;
	uint64_t ticket = rail_load64(&rail_progress_of(dev, 1)->taken);
	struct rail_entry entry = { .kind = (uint16_t)(1 + below(vandal, RAIL_ENTRY_BARRIER)),
				    .local_window = vandal->window,
				    .remote_window = vandal->window };

	entry.peer = (uint32_t)below(vandal, vandal->ranks);
	if (entry.kind == RAIL_ENTRY_VALUE)
		entry.bytes = BIT(below(vandal, 4));
	else if (entry.kind < RAIL_ENTRY_SIGNAL)
		entry.bytes = below(vandal, vandal->allocation_bytes) >> below(vandal, 12);
	if (entry.kind != RAIL_ENTRY_GET && entry.kind != RAIL_ENTRY_BARRIER)
		entry.flags = (uint8_t)(1 + below(vandal, 3));
	entry.local_offset = entry.remote_offset = vandal->allocation_bytes - entry.bytes;
	if (!below(vandal, 12))
		change_word(vandal, SPAN_OF(entry));
	*rail_entry_of(dev, 1, ticket) = entry;
	rail_store64(&rail_entry_of(dev, 1, ticket)->turn, ticket + 1);
	call_daemon(vandal);
}

void send_domain_requests(struct vandal *vandal)
{
	struct control_request request = { .kind = CONTROL_OPEN_DOMAIN +
						   (uint32_t)choose(vandal, 4) };
	struct control_domain *domain = &request.domain;

	domain->object.site = vandal->site_key;
	domain->object.local = below(vandal, 8) ? vandal->site.self : (uint32_t)below(vandal, 3);
	domain->object.handle = vandal->page->live[below(vandal, 4)];
	domain->object.bytes = plausible(vandal, vandal->allocation_bytes);
	domain->spec.generation = (uint32_t)below(vandal, 6);
	domain->spec.shape = vandal->dev.shape;
	domain->spec.window = vandal->window + (uint32_t)below(vandal, 3);
	if (!below(vandal, 3))
		change_word(vandal, SPAN_OF(*domain));
	control_send(vandal->socket, &request, sizeof(request), NULL);
	/* A new area may be any allocation, and so may be freed under the daemon. */
	if (!below(vandal, 8)) {
		request.kind = below(vandal, 2) ? CONTROL_WITHDRAW : CONTROL_UNREGISTER;
		control_send(vandal->socket, &request, sizeof(request), NULL);
	}
}
