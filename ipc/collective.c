#include "ipc/collective.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/copy.h"
#include "ipc/plan_store.h"

int collective_init(struct collective *collective, const struct site *site)
{
	*collective = (struct collective){ .sequence = 1 };
	collective->run.parties = calloc(site->member_count, sizeof(struct run_party));
	return collective->run.parties ? 0 : -ENOMEM;
}

void collective_destroy(struct collective *collective)
{
	for (size_t i = 0; i < PLAN_CACHE_SIZE && collective->cache[i]; i++) {
		plan_clear(&collective->cache[i]->plan);
		free(collective->cache[i]);
	}
	free(collective->run.parties);
}

void collective_fail_mismatch(struct site *site, uint64_t sequence, const struct signature *a,
			      uint32_t rank_a, const struct signature *b, uint32_t rank_b)
{
	struct fault fault;

	site_describe_collective(site, &fault, FAULT_MISMATCH, (rank_a < rank_b ? a : b)->kind,
				 sequence);
	fault_append(&fault, " does not match: ");
	if (rank_a < rank_b)
		signature_append_difference(&fault, a, rank_a, b, rank_b);
	else
		signature_append_difference(&fault, b, rank_b, a, rank_a);
	site_fail(site, &fault);
}

void collective_fail_counts(struct site *site, uint64_t sequence, const struct signature *signature,
			    const struct count_conflict *conflict)
{
	unsigned size = element_bytes(signature->type);
	struct fault fault;

	site_describe_collective(site, &fault, FAULT_MISMATCH, signature->kind, sequence);
	fault_append(&fault,
		     " does not match: the count of the block from rank %u is %" PRIu64
		     " on rank %u but %" PRIu64 " on rank %u",
		     conflict->sender, conflict->bytes / size, conflict->rank,
		     conflict->other_bytes / size, conflict->other_rank);
	site_fail(site, &fault);
}

/* Pairs with the store of each stamp: the entry is whole. */
static bool all_posted(struct collective *collective, const struct site *site)
{
	for (; collective->seen < site->member_count; collective->seen++) {
		const struct ring_entry *entry =
			site_ring_entry(site, collective->seen, collective->sequence);

		/* Its other line is written just before, and would otherwise be a second miss. */
		__builtin_prefetch(&entry->descriptor);
		if (stamp_sequence(atomic_load(&entry->stamp)) != collective->sequence)
			return false;
	}
	return true;
}

/*
 * The daemon may be reading an operation that the ranks have finished without it, while they write
 * over its entries. They do that only once all of them are done, so what looks wrong is believed
 * only if the first member is not.
 */
static bool is_stale(const struct collective *collective, const struct site *site)
{
	atomic_thread_fence(memory_order_acquire);
	return site->self == SITE_DAEMON && (site_is_alone(site) || collective->may_be_over) &&
	       atomic_load(&site->members[0].collectives_done) >= collective->sequence;
}

struct reading {
	struct plan_request request;
	uint64_t inlined;
	uint64_t device_inputs, device_outputs;
	uint32_t odd_member; /* the first that disagrees with member 0, if not zero */
	bool supported;
};

static void read_entry(struct collective *collective, const struct site *site, uint32_t member,
		       struct reading *reading)
{
	struct ring_entry *entry = site_ring_entry(site, member, collective->sequence);
	struct run_party *party = &collective->run.parties[member];
	struct descriptor descriptor;

	*party = (struct run_party){ .marks = &entry->marks, .member = member };
	if (stamp_is_inline(atomic_load_explicit(&entry->stamp, memory_order_relaxed))) {
		/* The stamp's cache line says all there is to know, but for a factor. */
		descriptor.signature = *(volatile struct signature *)&entry->descriptor.signature;
		party->input.access = BUFFER_INLINE;
		party->input_at = entry->payload;
		if (descriptor.signature.op == REDUCE_PREMUL_SUM)
			party->scalar = entry->descriptor.scalar;
		reading->inlined |= BIT(member);
	} else {
		read_once(&descriptor, &entry->descriptor, sizeof(descriptor));
		reading->supported &= descriptor_supported(&descriptor);
		party->input = descriptor.input;
		party->output = descriptor.output;
		party->scalar = descriptor.scalar;
		if (party->input.access != BUFFER_SHARED)
			reading->request.private_inputs |= BIT(member);
		reading->device_inputs |= buffer_is_on_device(&party->input) ? BIT(member) : 0;
		reading->device_outputs |= buffer_is_on_device(&party->output) ? BIT(member) : 0;
	}
	if (party->output.access != BUFFER_SHARED)
		reading->request.private_outputs |= BIT(member);
	if (!member) {
		reading->request.signature = descriptor.signature;
	} else if (!reading->odd_member &&
		   !signature_equal(&descriptor.signature, &reading->request.signature)) {
		reading->odd_member = member;
	}
}

static bool serves(const struct cached_plan *cached, const struct plan_request *request)
{
	return cached->reusable && signature_equal(&cached->plan.signature, &request->signature) &&
	       cached->private_inputs == request->private_inputs &&
	       cached->private_outputs == request->private_outputs &&
	       cached->all_small == request->all_small &&
	       cached->has_spare_output == request->has_spare_output &&
	       cached->plan.on_device == request->on_device;
}

/* Moves the plan for this request, or else the entry to rebuild, to the front of the cache. */
static struct cached_plan *promote(struct collective *collective,
				   const struct plan_request *request)
{
	struct cached_plan **cache = collective->cache, *found;
	size_t at = 0;

	while (at < PLAN_CACHE_SIZE - 1 && cache[at] && cache[at]->reusable &&
	       !serves(cache[at], request))
		at++;
	found = cache[at] ? cache[at] : calloc(1, sizeof(*found));
	for (; found && at; at--)
		cache[at] = cache[at - 1];
	if (found)
		cache[0] = found;
	return found;
}

static int build(struct cached_plan *cached, const struct site *site, uint64_t sequence,
		 struct plan_request request, struct count_conflict *conflict)
{
	const struct block_row *tables[SITE_MAX_RANKS];
	struct fault ignored;
	int r;

	cached->reusable = false;
	if (request.signature.kind >= OP_SEND ||
	    signature_check(&request.signature, site->topology->ranks, &ignored) < 0)
		return -EINVAL;
	for (uint32_t member = 0; member < site->member_count; member++)
		tables[member] = site_table(site, member, sequence);
	request.tables = tables;
	r = plan_collective(&cached->plan, site->topology, site->index, &site->tuning, &request,
			    conflict);
	cached->private_inputs = request.private_inputs;
	cached->private_outputs = request.private_outputs;
	cached->all_small = request.all_small;
	cached->has_spare_output = request.has_spare_output;
	cached->reusable = r >= 0 && !operation_has_table(request.signature.kind);
	return r;
}

static int find_plan(struct collective *collective, struct site *site,
		     const struct reading *reading, struct count_conflict *conflict)
{
	struct cached_plan *stored =
		site->plans ? plan_store_collective(site->plans, site, collective->sequence,
						    &reading->request)
			    : NULL;
	struct cached_plan *cached = stored ? stored : promote(collective, &reading->request);
	int r = cached ? 0 : -ENOMEM;

	collective->current = cached;
	if (cached && !serves(cached, &reading->request)) {
		r = build(cached, site, collective->sequence, reading->request, conflict);
		cached->reusable |= stored && r >= 0;
		site->plans_made++;
	}
	for_each_bit(member, r < 0 ? 0 : reading->inlined)
		if (cached->plan.input_extent[member] > INLINE_BYTES)
			return -EINVAL;
	return r;
}

/* A buffer that the operation does not use may be of either kind. */
static uint64_t members_on_host(const struct plan *plan, const struct reading *reading)
{
	uint64_t members = 0;

	for_each_bit(member, plan->members)
		if ((plan->input_extent[member] && !(reading->device_inputs & BIT(member))) ||
		    (plan->output_extent[member] && !(reading->device_outputs & BIT(member))))
			members |= BIT(member);
	return members;
}

static bool kinds_agree(const struct collective *collective, struct site *site,
			const struct reading *reading)
{
	uint64_t on_host = members_on_host(&collective->current->plan, reading);
	uint64_t on_device = reading->device_inputs | reading->device_outputs;
	struct fault fault;

	if (!on_host)
		return true;
	site_describe_collective(site, &fault, FAULT_MISMATCH, reading->request.signature.kind,
				 collective->sequence);
	fault_append(&fault,
		     " does not match: rank %u gave device memory but rank %u host memory; the "
		     "ranks of one node must use one kind",
		     site_rank(site, (uint32_t)__builtin_ctzll(on_device)),
		     site_rank(site, (uint32_t)__builtin_ctzll(on_host)));
	site_fail(site, &fault);
	return false;
}

/* Buffers that overlap in part have been refused. */
static bool is_out_of_place(const struct run_party *party)
{
	return party->input.access == BUFFER_SHARED && party->output.access == BUFFER_SHARED &&
	       (party->input.handle != party->output.handle ||
		party->input.offset != party->output.offset);
}

static bool open_posted(struct collective *collective, struct site *site, const void *input,
			void *output)
{
	struct reading reading = { .supported = true };
	const struct signature *signature = &reading.request.signature;
	uint64_t sequence = collective->sequence;
	struct count_conflict conflict;
	int r = -EINVAL;

	for (uint32_t member = 0; member < site->member_count; member++)
		read_entry(collective, site, member, &reading);
	reading.request.all_small = reading.inlined == site->everyone;
	reading.request.on_device = reading.device_inputs | reading.device_outputs;
	if (reading.request.on_device)
		reading.request.private_inputs = reading.request.private_outputs = 0;
	reading.request.has_spare_output = signature->kind == OP_ALLREDUCE &&
					   !site_is_alone(site) &&
					   is_out_of_place(&collective->run.parties[0]);
	if (!reading.odd_member && reading.supported)
		r = find_plan(collective, site, &reading, &conflict);
	if (is_stale(collective, site))
		return false;

	if (reading.odd_member)
		collective_fail_mismatch(
			site, sequence, signature, site_rank(site, 0),
			&site_ring_entry(site, reading.odd_member, sequence)->descriptor.signature,
			site_rank(site, reading.odd_member));
	else if (r == FAULT_MISMATCH)
		collective_fail_counts(site, sequence, signature, &conflict);
	else if (r == -ENOMEM)
		site_fail_as(site, r, "out of memory for a plan");
	else if (r == FAULT_LIMIT)
		site_fail_as(
			site, r,
			"this %s is too large for %u ranks: it needs over 2^31 rounds; split it",
			operation_name(signature->kind), site->topology->ranks);
	else if (r < 0)
		site_fail_corrupt(site, "a collective with impossible arguments");
	if (r < 0 || (reading.request.on_device && !kinds_agree(collective, site, &reading)))
		return false;

	if (site->self != SITE_DAEMON) {
		struct run_party *me = &collective->run.parties[site->self];

		/* An inline input is read from the ring, since in place the original is
		 * overwritten. */
		me->input_at = me->input_at ? me->input_at : (char *)input;
		me->output_at = output;
	}
	collective->self_served = reading.request.all_small && site_is_alone(site);
	run_begin(&collective->run, &collective->current->plan,
		  &site_ring_entry(site, 0, sequence)->board, (uint32_t)sequence, site->scratch,
		  site->everyone, site->self == SITE_DAEMON ? 0 : BIT(site->self));
	return true;
}

bool collective_open(struct collective *collective, struct site *site, const void *input,
		     void *output)
{
	return all_posted(collective, site) && open_posted(collective, site, input, output);
}

const struct plan *collective_find_self_served(const struct collective *collective,
					       const struct signature *signature)
{
	for (size_t at = 0; at < PLAN_CACHE_SIZE && collective->cache[at]; at++) {
		const struct cached_plan *cached = collective->cache[at];

		if (cached->reusable && cached->all_small &&
		    signature_equal(&cached->plan.signature, signature))
			return &cached->plan;
	}
	return NULL;
}

/* Such a plan has only stores, from inputs to one output, so a step's rounds can run as one. */
void collective_serve_self(const struct plan *plan, struct site *site, uint64_t sequence,
			   const void *input, void *output)
{
	const struct step_list *steps = &plan->steps[PHASE_STORE];
	enum operation_kind kind = plan->signature.kind;

	/* The copy in its own ring may have left this core for a reader's, and so is used only
	 * where one step would overwrite what another reads. */
	if (input == output && (kind == OP_ALLTOALL || kind == OP_ALLTOALLV))
		input = site_ring_entry(site, site->self, sequence)->payload;
	for (uint32_t at = 0; at < steps->count; at++) {
		const struct step *step = &steps->items[at];
		const struct operand *operands = plan->operands.items + step->operands;
		struct fold_source *sources = site->fold_sources;
		void *target;

		if (step->owner != site->self || !step->bytes)
			continue;
		for (uint32_t i = 0; i < step->sources; i++) {
			uint32_t member = operands[i].data.member;
			const struct ring_entry *entry = site_ring_entry(site, member, sequence);
			const char *data = member == site->self ? input : entry->payload;

			sources[i] = (struct fold_source){
				data + operands[i].data.offset,
				operands[i].factor.place ? &entry->descriptor.scalar : NULL,
				operands[i].weight,
			};
		}
		target = (char *)output + operands[step->sources].data.offset;
		if (step->kind == STEP_COPY && target == sources->data)
			continue;
		if (step->kind == STEP_COPY)
			copy_bytes(target, sources->data, step->bytes);
		else
			fold_run(&(struct fold){
				.type = plan->signature.type,
				.op = plan->signature.op,
				.source_count = step->sources,
				.target_count = 1,
				.sources = sources,
				.targets = &target,
				.count = step->bytes >>
					 __builtin_ctz(element_bytes(plan->signature.type)),
			});
	}
}
