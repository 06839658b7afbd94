#include "daemon/proxies.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/io/system.h"

#define EVENTS_PER_TURN 256

static void on_events(struct watch *watch)
{
	struct proxy_slot *slot = CONTAINER_OF(watch, struct proxy_slot, events);
	struct engine_event event;

	for (unsigned i = 0; i < EVENTS_PER_TURN && proxy_next_event(slot->proxy, &event); i++)
		slot->proxies->on_event(slot->proxies, &event);
}

static cpu_set_t cpus_of(const struct rails *rails, uint32_t thread)
{
	cpu_set_t cpus;

	return rails_cpus_of_thread(rails, thread, &cpus) ? cpus : rails->allowed_cpus;
}

/* How many proxy threads there are for each CPU that this one may use. */
static uint32_t crowd_of(const struct rails *rails, uint32_t thread, uint32_t threads)
{
	cpu_set_t own = cpus_of(rails, thread);
	uint32_t rivals = 1;

	for (uint32_t other = 0; other < threads; other++) {
		cpu_set_t common = cpus_of(rails, other);

		CPU_AND(&common, &common, &own);
		rivals += other != thread && CPU_COUNT(&common) > 0;
	}
	return (uint32_t)div_round_up(rivals, MAX(CPU_COUNT(&own), 1));
}

int proxies_start(struct proxies *proxies, struct event_loop *loop, const struct config *config,
		  const struct rails *rails,
		  void (*on_event)(struct proxies *proxies, const struct engine_event *event),
		  struct fault *fault)
{
	proxies->on_event = on_event;
	if (config->threads > 1) {
		proxies->nudge_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
		if (proxies->nudge_fd < 0)
			return system_fault(fault, -errno, "start the proxy threads");
		proxies->has_nudge = true;
	}
	while (proxies->count < config->threads) {
		struct proxy_slot *slot = &proxies->slots[proxies->count];
		struct proxy_config settings = {
			.index = proxies->count,
			.uring = config->uring,
			.device = slot->device,
			.nudge_fd = proxies->has_nudge ? &proxies->nudge_fd : NULL,
			.starts_parked = proxies->start_parked,
			.link_bits_per_s = config->link_bits_per_s,
		};
		cpu_set_t cpus;
		int r, fd;

		for (uint32_t rail = 0; rail < rails->count; rail++)
			if (rails->all[rail].thread == settings.index)
				settings.fabrics[rail] = rails->all[rail].fabric;
		if (rails_cpus_of_thread(rails, settings.index, &cpus))
			settings.cpus = &cpus;
		if (config->realtime)
			settings.realtime_crowd = crowd_of(rails, settings.index, config->threads);
		r = proxy_start(&settings, &slot->proxy, fault);
		if (r < 0)
			return r;
		slot->proxies = proxies;
		proxies->count++;
		fd = fcntl(proxy_event_fd(slot->proxy), F_DUPFD_CLOEXEC, 0);
		r = fd < 0 ? -errno : watch_start(&slot->events, loop, fd, EPOLLIN, on_events);
		if (r < 0)
			return system_fault(fault, r, "watch a proxy thread");
	}
	return 0;
}

void proxies_stop(struct proxies *proxies)
{
	while (proxies->count) {
		struct proxy_slot *slot = &proxies->slots[--proxies->count];

		watch_close(&slot->events);
		proxy_stop(slot->proxy);
	}
	if (proxies->has_nudge)
		close(proxies->nudge_fd);
	proxies->has_nudge = false;
}

void proxies_ping(struct proxies *proxies)
{
	for (uint32_t thread = 0; thread < proxies->count; thread++)
		proxy_ping(proxies->slots[thread].proxy);
}

static bool take_all_events(struct proxies *proxies)
{
	struct engine_event event;
	bool any = false;

	for (uint32_t thread = 0; thread < proxies->count; thread++)
		for (; proxy_next_event(proxies->slots[thread].proxy, &event); any = true)
			proxies->on_event(proxies, &event);
	return any;
}

/* Handling an event may give a link a connection, or cause another event. */
int proxies_park(struct proxies *proxies)
{
	int r = 0;

	do {
		for (uint32_t thread = 0; r == 0 && thread < proxies->count; thread++)
			r = proxy_park(proxies->slots[thread].proxy);
	} while (r == 0 && take_all_events(proxies));
	return r;
}

void proxies_unpark(struct proxies *proxies)
{
	for (uint32_t thread = 0; thread < proxies->count; thread++)
		proxy_unpark(proxies->slots[thread].proxy);
}

void proxies_keep(struct proxies *proxies, struct archive archive)
{
	bool is_loading = archive_is_loading(archive);

	if (is_loading && archive_count(archive, "engines") != proxies->count)
		archive_fail(archive, -EINVAL, "the number of proxy threads has changed");
	for (uint32_t thread = 0; thread < proxies->count && !archive_failed(archive); thread++) {
		struct engine_command command = {
			.kind = ENGINE_KEEP,
			.archive = is_loading ? archive_item(archive, "engines", thread)
					      : archive_append(archive, "engines"),
		};

		proxy_command(proxies->slots[thread].proxy, &command);
	}
}

int proxies_command(struct proxies *proxies, uint32_t thread, const struct engine_command *command)
{
	if (thread >= proxies->count)
		return -ESHUTDOWN;
	return proxy_command(proxies->slots[thread].proxy, command);
}

void proxies_command_all(struct proxies *proxies, const struct engine_command *command)
{
	for (uint32_t thread = 0; thread < proxies->count; thread++)
		proxy_command(proxies->slots[thread].proxy, command);
}

int proxies_watch_doorbell(struct proxies *proxies, uint64_t client, int eventfd)
{
	for (uint32_t thread = 0; thread < proxies->count; thread++) {
		int r = proxy_watch_doorbell(proxies->slots[thread].proxy, client, eventfd);

		if (r < 0) {
			while (thread--)
				proxy_unwatch_doorbell(proxies->slots[thread].proxy, eventfd);
			return r;
		}
	}
	return 0;
}

void proxies_unwatch_doorbell(struct proxies *proxies, int eventfd)
{
	for (uint32_t thread = 0; thread < proxies->count; thread++)
		proxy_unwatch_doorbell(proxies->slots[thread].proxy, eventfd);
}

uint32_t proxies_least_loaded(const struct proxies *proxies)
{
	uint32_t least = 0;

	for (uint32_t thread = 1; thread < proxies->count; thread++)
		if (proxies->slots[thread].sites < proxies->slots[least].sites)
			least = thread;
	return least;
}
