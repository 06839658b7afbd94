/* Simulated ranks: a production member each, with the library's way of sleeping. */
#include "tests/sim/ranks.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/mman.h>

#include <cmocka.h>

static struct sim_rank *rank_of(struct site *site)
{
	return CONTAINER_OF(site, struct sim_rank, member.site);
}

static uint64_t key_of(const struct sim_rank *rank)
{
	return rank->comm->id | rank->member.site.index;
}

static int resolve(struct site *site, uint32_t member, const struct buffer_ref *ref, uint64_t bytes,
		   char **address)
{
	struct sim_comm *comm = rank_of(site)->comm;

	list_for_each(buffer, &comm->sim->buffers, struct sim_buffer, node) {
		if (buffer->handle != ref->handle)
			continue;
		assert_false(buffer->is_device);
		assert_ptr_equal(buffer->owner, &comm->ranks[site_rank(site, member)]);
		assert_true(ref->offset + bytes <= buffer->bytes);
		*address = (char *)buffer->words + ref->offset;
		return buffer->owner->gone ? -ESRCH : 0;
	}
	return -EFAULT;
}

static void wake(struct site *site, uint32_t member, uint32_t whom)
{
	client_page_wake(&rank_of(site)->comm->ranks[site_rank(site, member)].client->page, whom);
}

static void ring_daemon(struct site *site)
{
	struct sim_rank *rank = rank_of(site);
	struct sim_node *node = &rank->comm->sim->nodes[rank->node];

	node->due_ns = 0;
	call_log_write(&rank->client->page.calls, rank->comm->id | site->index);
	engine_doorbell(node->engine, (uintptr_t)rank->client);
}

static void ended(struct member *member, struct operation *operation)
{
	struct sim_operation *posted = CONTAINER_OF(operation, struct sim_operation, operation);

	assert_false(posted->ended);
	posted->ended = true;
	if (operation->tie.book)
		tie_end(member, operation);
	posted->rank->comm->sim->pending--;
	if (!operation->result && posted->output && posted->output->is_device)
		sim_device_check_flushed(posted->output);
	if (operation->result < 0 && posted->output) {
		posted->output_at_end = malloc(posted->output->bytes + 1);
		assert_non_null(posted->output_at_end);
		memcpy(posted->output_at_end, posted->output->words, posted->output->bytes);
	}
}

struct sim_client *sim_client_new(void)
{
	struct sim_client *client = mmap(NULL, sizeof(*client), PROT_READ | PROT_WRITE,
					 MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_true(client != MAP_FAILED);
	pthread_mutex_init(&client->ties.lock, NULL);
	client->ties.page = &client->page;
	return client;
}

void sim_rank_open(struct sim_rank *rank, const struct topology *topology, uint32_t site,
		   uint32_t local, const char *name)
{
	static const struct site_host host = { resolve, wake, ring_daemon };
	struct sim *sim = rank->comm->sim;
	struct topology *own;

	if (!rank->client)
		rank->client = sim_client_new();
	assert_int_equal(topology_new(topology->ranks, topology->site_of, &own), 0);
	assert_int_equal(site_open(&rank->member.site, &host, rank->comm->segments[site].memory,
				   own, site, &rank->comm->tuning, name, local),
			 0);
	assert_int_equal(member_init(&rank->member, SIM_TIMEOUT_NS, ended), 0);
	/* As a thread in a wait does, or else as the helper does. */
	rank->claims = !rank->is_passive && sim_below(sim, 2);
	rank->member.area->claiming = rank->claims;
}

static bool runs(const struct sim_rank *rank)
{
	return !rank->gone && !rank->stopped && !member_is_idle(&rank->member);
}

uint64_t sim_rank_due(const struct sim_rank *rank)
{
	if (!runs(rank))
		return NEVER;
	return rank->awake || rank->client->page.bell != rank->bell_seen ? 0 : rank->watch_ns;
}

void sim_rank_step(struct sim_rank *rank)
{
	struct member *member = &rank->member;
	struct sim *sim = rank->comm->sim;
	_Atomic uint64_t *armed;
	uint32_t busy;

	if (rank->stopped)
		return;
	armed = &member->site.header->armed;
	busy = (uint32_t)__builtin_popcount(member->area->slots_busy);
	sim->most_slots_busy = MAX(sim->most_slots_busy, busy);
	if (sim_rank_due(rank) > sim->now_ns || !sim_below(sim, 3))
		return;
	if (rank->awake || rank->client->page.bell != rank->bell_seen) {
		*armed &= ~BIT(member->site.self);
		rank->awake = true;
		if (member_progress(member, rank->claims) || sim_below(sim, 2))
			return;
		rank->bell_seen = rank->client->page.bell;
		*armed |= BIT(member->site.self);
		rank->awake = member_progress(member, rank->claims);
	}
	/* A timer only watches. It does no work, which would hide a lost wake-up. */
	rank->watch_ns = member_watch(member, sim->now_ns);
}

static void *address_of(const struct sim_buffer *buffer)
{
	if (!buffer)
		return NULL;
	/* NOLINTNEXTLINE(performance-no-int-to-ptr) */
	return (void *)((uintptr_t)buffer->words | (buffer->is_device ? MEMORY_DEVICE_BIT : 0));
}

static struct device_home home_of(const struct sim_buffer *buffer)
{
	const struct sim_rank *rank = buffer->owner;
	bool is_alone = rank->comm->sim->nodes[rank->node].device.has_no_peer_access;

	if (!buffer->is_device)
		return (struct device_home){ 0 };
	return (struct device_home){ .is_device = true,
				     .gpu = buffer->gpu,
				     .reach = is_alone ? BIT(buffer->gpu) : low_bits(SIM_GPUS) };
}

void sim_buffer_command(struct sim_buffer *buffer, enum engine_command_kind kind)
{
	const struct sim_rank *rank = buffer->owner;
	struct engine_command command = { .kind = kind,
					  .site = key_of(rank),
					  .local = rank->member.site.self,
					  .handle = buffer->handle,
					  .memory = address_of(buffer),
					  .home = home_of(buffer),
					  .bytes = buffer->bytes,
					  .token = buffer };
	int r = sim_apply(rank->comm->sim, rank->node, &command);

	assert_true(r == 0 || kind == ENGINE_WITHDRAW);
}

static struct sim_buffer *buffer_new(struct sim_rank *rank, uint64_t bytes, size_t alignment)
{
	struct sim_buffer *buffer = calloc(1, sizeof(*buffer));
	void *memory = NULL;

	assert_non_null(buffer);
	assert_int_equal(posix_memalign(&memory, alignment, MAX(bytes, 1)), 0);
	*buffer = (struct sim_buffer){ .owner = rank, .bytes = bytes, .words = memory };
	list_append(&rank->comm->sim->buffers, &buffer->node);
	return buffer;
}

static struct sim_buffer *expose_as(struct sim_buffer *buffer, uint32_t handle)
{
	struct sim *sim = buffer->owner->comm->sim;

	buffer->handle = handle;
	if (buffer->owner->comm->is_joined && !buffer->is_device) {
		sim->control->expose(buffer);
		return buffer;
	}
	sim->live_regions++;
	buffer->is_region = true;
	sim_buffer_command(buffer, ENGINE_EXPOSE);
	return buffer;
}

static struct sim_buffer *expose(struct sim_buffer *buffer)
{
	return expose_as(buffer, ++buffer->owner->comm->sim->handles);
}

struct sim_buffer *sim_buffer_new(struct sim_rank *rank, uint64_t words, uint32_t salt)
{
	struct sim_buffer *buffer = buffer_new(rank, words * sizeof(uint32_t), sizeof(void *));

	for (uint64_t i = 0; i < words; i++)
		buffer->words[i] = sim_word(salt, i);
	buffer->is_device = rank->on_device;
	buffer->gpu = rank->gpu;
	if (rank->on_device || rank->is_passive)
		return expose(buffer);
	return sim_below(rank->comm->sim, 2) ? buffer : expose(buffer);
}

struct sim_buffer *sim_allocation_new(struct sim_rank *rank, uint64_t bytes)
{
	struct sim_buffer *buffer = buffer_new(rank, bytes, CACHE_LINE);

	memset(buffer->words, 0, bytes);
	return expose(buffer);
}

/* It is large and little used, and MALLOC_PERTURB_ would have all of it written. */
void sim_scratch_new(struct sim_rank *first_member, uint32_t gpu, uint64_t bytes)
{
	struct sim_buffer *buffer = buffer_new(first_member, 0, CACHE_LINE);

	free(buffer->words);
	buffer->words =
		mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	assert_true(buffer->words != MAP_FAILED);
	buffer->bytes = bytes;
	buffer->is_device = true;
	buffer->gpu = (uint8_t)gpu;
	expose_as(buffer, SCRATCH_HANDLE);
}

/* As the library does with an input on a GPU that other data would overwrite. */
static struct sim_buffer *staged_copy(struct sim_buffer *input)
{
	struct sim_buffer *copy = sim_buffer_new(input->owner, input->bytes / sizeof(uint32_t), 0);

	memcpy(copy->words, input->words, input->bytes);
	return copy;
}

struct sim_buffer *sim_buffer_alias(struct sim_rank *rank, const struct sim_buffer *original)
{
	struct sim_buffer *buffer = calloc(1, sizeof(*buffer));

	assert_non_null(buffer);
	*buffer = (struct sim_buffer){
		.owner = rank, .is_alias = true, .bytes = original->bytes, .words = original->words
	};
	list_append(&rank->comm->sim->buffers, &buffer->node);
	return original->handle ? expose(buffer) : buffer;
}

static struct buffer_ref ref_to(const struct sim_buffer *buffer)
{
	if (!buffer || !buffer->handle)
		return (struct buffer_ref){ 0 };
	return (struct buffer_ref){ .handle = buffer->handle,
				    .access = BUFFER_SHARED,
				    .memory_kind =
					    buffer->is_device ? MEMORY_DEVICE : MEMORY_HOST };
}

static struct sim_operation *post(struct sim_rank *rank, struct descriptor descriptor,
				  struct sim_buffer *input, struct sim_buffer *output,
				  const struct block_row *table, const uint32_t *chain)
{
	struct sim_operation *posted = calloc(1, sizeof(*posted));
	struct sim *sim = rank->comm->sim;
	struct operation *operation;

	assert_non_null(posted);
	if (rank->on_device && input && input == output && descriptor.signature.kind == OP_ALLTOALL)
		input = staged_copy(input);
	*posted = (struct sim_operation){ .rank = rank, .input = input, .output = output };
	operation = &posted->operation;
	operation->descriptor = descriptor;
	operation->descriptor.signature.type = ELEMENT_U32;
	operation->input = address_of(input);
	operation->output = address_of(output);
	operation->input_bytes = input ? input->bytes : 0;
	if (table) {
		posted->table = calloc(rank->comm->size, sizeof(*table));
		assert_non_null(posted->table);
		operation->table = memcpy(posted->table, table, rank->comm->size * sizeof(*table));
	}
	operation->small = !chain && descriptor.signature.kind < OP_SEND && !rank->on_device &&
			   operation->input_bytes <= INLINE_BYTES && sim_below(sim, 4);
	if (!operation->small) {
		bool overwritten = descriptor.signature.kind == OP_ALLTOALL && input == output;

		operation->descriptor.input = ref_to(overwritten ? NULL : input);
		operation->descriptor.output = ref_to(output);
	}
	if (chain) {
		tie_begin(&rank->client->ties, operation);
		operation->tie.chain = *chain;
		operation->tie.buffer =
			ref_to(descriptor.signature.kind == OP_SEND ? input : output);
	}
	list_append(&sim->operations, &posted->node);
	sim->pending++;
	rank->awake = true;
	operation->result = member_post(&rank->member, operation, &rank->member.failure);
	if (operation->result < 0)
		ended(&rank->member, operation);
	return posted;
}

struct sim_operation *sim_post(struct sim_rank *rank, struct descriptor descriptor,
			       struct sim_buffer *input, struct sim_buffer *output)
{
	return post(rank, descriptor, input, output, NULL, NULL);
}

struct sim_operation *sim_post_blocks(struct sim_rank *rank, struct descriptor descriptor,
				      struct sim_buffer *input, struct sim_buffer *output,
				      const struct block_row *table)
{
	return post(rank, descriptor, input, output, table, NULL);
}

struct sim_operation *sim_post_after(struct sim_rank *rank, struct descriptor descriptor,
				     struct sim_buffer *input, struct sim_buffer *output,
				     struct sim_operation *const *after, size_t count)
{
	struct tie_book *book = &rank->client->ties;
	struct fault fault;
	uint32_t chain = 0;

	for (size_t i = 0; i < count; i++) {
		struct member *member = &after[i]->rank->member;
		struct operation *awaited = &after[i]->operation;

		if (!after[i]->ended) {
			tie_begin(book, awaited);
			assert_int_equal(tie_await(member, awaited, &chain, &fault), 0);
		} else if (awaited->result < 0) {
			assert_int_equal(tie_await_failed(book, member, awaited, &chain, &fault),
					 0);
		}
	}
	return post(rank, descriptor, input, output, NULL, &chain);
}

struct sim_operation *sim_post_message(struct sim_rank *rank, enum operation_kind kind, int peer,
				       uint64_t tag, struct sim_buffer *buffer)
{
	struct descriptor descriptor = {
		.tag = tag,
		.peer = peer,
		.signature = { .kind = kind, .count = buffer->bytes / sizeof(uint32_t) },
	};

	return sim_post(rank, descriptor, kind == OP_SEND ? buffer : NULL,
			kind == OP_RECV ? buffer : NULL);
}

void sim_check_succeeded(const struct sim_operation *posted)
{
	sim_check(posted->rank->comm->sim, posted->ended && !posted->operation.result,
		  "rank %u: %s", posted->rank->member.rank, posted->rank->member.failure.text);
}

void sim_rank_stop(struct sim_rank *rank)
{
	struct sim *sim = rank->comm->sim;

	if (rank->stopped)
		return;
	rank->stopped = true;
	list_for_each(posted, &sim->operations, struct sim_operation, node)
		sim->pending -= posted->rank == rank && !posted->ended;
}

void sim_rank_exit(struct sim_rank *rank, bool cleanly)
{
	struct engine_command command = { .kind = ENGINE_MEMBER_GONE,
					  .site = key_of(rank),
					  .local = rank->member.site.self };
	struct sim *sim = rank->comm->sim;

	if (rank->gone)
		return;
	sim_rank_stop(rank);
	rank->gone = true;
	if (rank->member.area)
		rank->member.area->leaving = cleanly;
	if (rank->comm->is_joined)
		sim->control->exit(rank, cleanly);
	else
		sim_apply(sim, rank->node, &command);
	list_for_each(buffer, &sim->buffers, struct sim_buffer, node)
		if (buffer->owner == rank && buffer->is_region)
			sim_buffer_command(buffer, ENGINE_WITHDRAW);
}

void sim_ranks_free(struct sim *sim)
{
	list_for_each_safe(posted, &sim->operations, struct sim_operation, node) {
		sim_check(sim,
			  !posted->output_at_end ||
				  memcmp(posted->output_at_end, posted->output->words,
					 posted->output->bytes) == 0,
			  "rank %u's buffer was written after its operation had failed",
			  posted->rank->member.rank);
		if (posted->operation.run)
			plan_clear(&posted->operation.run->plan);
		if (posted->operation.tie.book)
			tie_end(NULL, &posted->operation);
		free(posted->operation.run);
		free(posted->table);
		free(posted->output_at_end);
		free(posted);
	}
	list_for_each_safe(buffer, &sim->buffers, struct sim_buffer, node) {
		if (buffer->is_device && buffer->handle == SCRATCH_HANDLE)
			munmap(buffer->words, buffer->bytes);
		else if (!buffer->is_alias)
			free(buffer->words);
		free(buffer);
	}
	for (uint32_t i = 0; i < sim->comm_count; i++)
		for (uint32_t rank = 0; rank < sim->comms[i].size; rank++)
			member_destroy(&sim->comms[i].ranks[rank].member);
}
