/* What this node spends on relaying for one communicator, as a relay or as one of its members. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "daemon/clients/pins.h"
#include "daemon/io/system.h"
#include "daemon/relays/parts.h"

/* A proxy thread moves no data while it reports. */
#define DUTIES_PER_PAUSE 16

int duty_begin(struct duty *duty, struct daemon *daemon, const struct charter *charter,
	       uint64_t key, uint32_t thread, uint64_t bytes, struct fault *fault)
{
	char holder[HOLDER_BYTES];
	struct charge charge;
	void *buffer;
	int r;

	snprintf(holder, sizeof(holder), "%s (id %016" PRIx64 ")", charter->name,
		 charter->communicator);
	r = charge_take(&charge, &daemon->ledger.relay_memory, bytes, holder, fault);
	if (r < 0)
		return r;
	buffer = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	r = buffer == MAP_FAILED ? -errno : map_put(&daemon->relays.duty_by_key, key, duty);
	if (r < 0) {
		if (buffer != MAP_FAILED)
			munmap(buffer, bytes);
		charge_refund(&charge);
		return system_fault(fault, r, "make a relay's buffer");
	}
	*duty = (struct duty){
		.daemon = daemon,
		.charter = charter,
		.key = key,
		.thread = thread,
		.buffer = buffer,
		.charge = charge,
	};
	list_init(&duty->pins);
	list_append(&daemon->relays.duties, &duty->node);
	return 0;
}

void duty_describe(struct duty *duty, struct site_spec *spec)
{
	spec->wiring = &duty->charter->wiring;
	spec->relay_buffer = duty->buffer;
	spec->relay_bytes = duty->charge.amount;
	spec->relay_token = duty;
}

void duty_resign(struct duty *duty, const char *why)
{
	struct fault fault;

	if (duty->has_resigned)
		return;
	duty->has_resigned = true;
	fault_set(&fault, FAULT_ABORTED, "%s", why);
	proxies_command(&duty->daemon->proxies, duty->thread,
			&(struct engine_command){
				.kind = ENGINE_RESIGN,
				.site = duty->key,
				.fault = &fault,
			});
}

void duty_end(struct duty *duty)
{
	struct relays *relays;

	if (!duty->daemon)
		return;
	relays = &duty->daemon->relays;
	relays->ended.bytes_forwarded += duty->counts.bytes_forwarded;
	relays->ended.bytes_reduced += duty->counts.bytes_reduced;
	pins_unmap(&duty->pins, duty->buffer, duty->charge.amount);
	charge_refund(&duty->charge);
	map_remove(&relays->duty_by_key, duty->key);
	list_remove(&duty->node);
	*duty = (struct duty){ 0 };
}

static void refresh(struct daemon *daemon, uint32_t thread, const uint64_t *keys, size_t count)
{
	struct engine_report state = { .wanted = keys, .wanted_count = count };

	if (!count || proxies_command(&daemon->proxies, thread,
				      &(struct engine_command){ .kind = ENGINE_REPORT,
								.report = &state }) < 0)
		return;
	for (size_t i = 0; i < state.site_count; i++) {
		struct duty *duty = map_get(&daemon->relays.duty_by_key, state.sites[i].key);

		if (duty)
			duty->counts = state.sites[i].wiring.relayed;
	}
	free(state.sites);
	free(state.links);
}

void duties_refresh_counts(struct daemon *daemon)
{
	for (uint32_t thread = 0; thread < daemon->proxies.count; thread++) {
		uint64_t keys[DUTIES_PER_PAUSE] = { 0 };
		size_t count = 0;

		list_for_each(duty, &daemon->relays.duties, struct duty, node) {
			if (duty->thread == thread)
				keys[count++] = duty->key;
			if (count == ARRAY_SIZE(keys)) {
				refresh(daemon, thread, keys, count);
				count = 0;
			}
		}
		refresh(daemon, thread, keys, count);
	}
}
