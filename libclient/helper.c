/*
 * One thread for each client that needs it. It stages private memory for operations that no thread
 * is waiting for, watches their timeouts and those domains that kernels use, and unmaps what other
 * ranks have freed. It claims no rounds and blocks on no request.
 */
#include "libclient/rma/domain.h"
#include "libclient/wait.h"

/* Posting does not wake the helper, so this is how late it may start to watch an operation. */
#define IDLE_TICK_NS (200 * NS_PER_MS)

static bool tend(struct rail_comm *comm, uint64_t now_ns, uint64_t *deadline_ns)
{
	bool stale = comm->swept_epoch != atomic_load(&comm->client->page->unmap_epoch);
	bool moved = false;

	if (!comm->needs_helper && !stale && !comm->arms)
		return false;
	comm_lock(comm);
	if (comm->arms)
		domains_show_failure(comm, now_ns);
	if (comm->pollers || comm->sleepers || member_is_idle(&comm->member)) {
		comm->needs_helper = false;
	} else {
		uint64_t next_ns;

		wait_arm(comm, SLEEPER_HELPER);
		moved = member_progress(&comm->member, false);
		next_ns = wait_watch(comm, now_ns);
		*deadline_ns = MIN(*deadline_ns, next_ns);
	}
	if (stale)
		mappings_sweep(comm, false);
	comm_unlock(comm);
	return moved;
}

static void *run(void *context)
{
	struct rail_client *client = context;

	pthread_setname_np(pthread_self(), "rail-helper");
	for (;;) {
		uint32_t seen = atomic_load(&client->page->bell);
		uint64_t now_ns = clock_now_ns(), deadline_ns = now_ns + IDLE_TICK_NS;
		bool moved = false;

		if (client->helper_must_stop)
			return NULL;
		pthread_mutex_lock(&client->lock);
		list_for_each(comm, &client->comms, struct rail_comm, in_client)
			moved |= tend(comm, now_ns, &deadline_ns);
		pthread_mutex_unlock(&client->lock);
		if (!moved)
			client_page_sleep(client->page, SLEEPER_HELPER, seen, deadline_ns);
	}
}

int helper_start(struct rail_client *client)
{
	int r = 0;

	if (client->has_helper)
		return 0;
	pthread_mutex_lock(&client->helper_lock);
	if (!client->has_helper)
		r = process_start_thread(&client->helper, run, client);
	client->has_helper = !r;
	pthread_mutex_unlock(&client->helper_lock);
	return r ? error_from_errno(r, "start the helper thread") : 0;
}

void helper_stop(struct rail_client *client)
{
	if (!client->has_helper)
		return;
	client->helper_must_stop = true;
	client_page_wake(client->page, SLEEPER_HELPER);
	pthread_join(client->helper, NULL);
}
