/*
 * What the linker replaces beneath the control threads: the clock, randomness, sockets, and the
 * proxy and worker threads. meson.build has the same list.
 */
#include "tests/link/random.h"
#include "tests/sim/chaos/daemons.h"

#include "daemon/clients/pins.h"
#include "daemon/peers/peer.h"

#define SEAM(name) __typeof__(name) __wrap_##name, __real_##name

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
SEAM(clock_gettime);
SEAM(randombytes_buf);
SEAM(tuning_default);
SEAM(identity_read);
SEAM(client_answer);
SEAM(pins_unmap);
SEAM(reception_open);
SEAM(greeting_dial_from);
SEAM(proxies_command);
SEAM(worker_submit);

int __wrap_clock_gettime(clockid_t clock, struct timespec *now)
{
	if (!daemons.sim)
		return __real_clock_gettime(clock, now);
	*now = clock_timespec(daemons.sim->now_ns);
	return 0;
}

void __wrap_randombytes_buf(void *memory, size_t bytes)
{
	for (size_t i = 0; i < bytes; i++)
		((unsigned char *)memory)[i] = (unsigned char)random_next(&daemons.sim->random);
}

/* The cluster's small windows. */
struct tuning __wrap_tuning_default(uint32_t slots)
{
	struct tuning tuning = daemons.sim ? daemons.sim->tuning : __real_tuning_default(slots);

	tuning.slots = slots;
	return tuning;
}

/* A client has no socket, and gives its uid in place of one. */
int __wrap_identity_read(struct identity *identity, int socket)
{
	*identity = (struct identity){ .uid = (uint32_t)socket };
	return 0;
}

void __wrap_client_answer(struct client *client, const struct control_answer *answer,
			  UNUSED const struct control_fds *fds)
{
	if (!client->deaf)
		client_take_answer(client, answer);
}

static bool is_segment(const void *memory)
{
	for_each_daemon(each)
		list_for_each(site, &each->daemon.sites.all, struct site_record, node)
			if (site->segment == memory)
				return true;
	return false;
}

/* Buffers outlive their allocations, so that a late write shows. */
void __wrap_pins_unmap(struct list *pins, void *memory, uint64_t bytes)
{
	__real_pins_unmap(pins, is_segment(memory) ? memory : NULL, bytes);
}

int __wrap_reception_open(struct peers *peers, UNUSED struct fault *fault)
{
	lobby_init(&peers->lobby, peers->loop, 1, NULL);
	return 0;
}

/* mail.c carries letters without a connection. */
void __wrap_greeting_dial_from(UNUSED struct greeting *greeting, UNUSED struct event_loop *loop,
			       UNUSED const struct config *config,
			       UNUSED const struct address *origin,
			       UNUSED const struct address *address,
			       UNUSED const struct introduction *mine,
			       UNUSED void (*done)(struct greeting *greeting))
{
}

int __wrap_proxies_command(struct proxies *proxies, UNUSED uint32_t thread,
			   const struct engine_command *command)
{
	struct sim_daemon *self = CONTAINER_OF(proxies, struct sim_daemon, daemon.proxies);
	int r = sim_apply(daemons.sim, self->index, command);

	if (r == 0 && command->kind == ENGINE_EXPOSE)
		return map_put(&self->exposures, (uintptr_t)command->token, command->token);
	return r;
}

void __wrap_worker_submit(struct worker *worker, struct work *work)
{
	if (list_empty(&worker->queue))
		worker->due_ns = after_a_delay();
	list_append(&worker->queue, &work->node);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

void worker_work(struct worker *worker, uint64_t until_ns)
{
	struct work *work;

	while ((work = list_first(&worker->queue, struct work, node)) &&
	       worker->due_ns <= until_ns) {
		list_remove(&work->node);
		worker->due_ns = after_a_delay();
		work->run(work);
		work->done(work);
	}
}
