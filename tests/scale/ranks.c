/*
 * Ranks that leave all the work to their daemons. So that thousands fit in memory, rank r's input
 * is one pattern from its r-th word on, and a node's ranks share their output where they get the
 * same.
 */
#include <sys/mman.h>

#include "tests/scale/cluster.h"

#define OPERATION_TIMEOUT_NS (60 * NS_PER_S)

enum {
	HANDLE_INPUT = 1,
	HANDLE_OUTPUT
};

static struct rank *rank_of(struct site *site)
{
	return CONTAINER_OF(site, struct rank, member.site);
}

static void set_waiting(struct rank *rank, bool is_waiting)
{
	rank->node->cluster->pending += is_waiting - rank->is_waiting;
	rank->is_waiting = is_waiting;
}

void rank_start(struct rank *rank, struct node *node, uint32_t number)
{
	rank->node = node;
	rank->number = number;
	rank->page = mmap(NULL, sizeof(*rank->page), PROT_READ | PROT_WRITE,
			  MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	require(rank->page != MAP_FAILED, "no memory for a client's page");
}

void rank_stop(struct rank *rank)
{
	set_waiting(rank, false);
	if (rank->is_member)
		member_destroy(&rank->member);
	rank->is_member = false;
}

static int resolve(UNUSED struct site *site, UNUSED uint32_t member,
		   UNUSED const struct buffer_ref *buffer, UNUSED uint64_t bytes,
		   UNUSED char **address)
{
	return -EFAULT;
}

static void wake(struct site *site, uint32_t member, uint32_t whom)
{
	struct node *node = rank_of(site)->node;

	client_page_wake(node->ranks[member].page, whom);
	thread_wake(&node->proxy, timeline_now_ns());
}

static void ring_daemon(struct site *site)
{
	struct rank *rank = rank_of(site);

	call_log_write(&rank->page->calls, rank->node->key);
	engine_doorbell(rank->node->engine, site->self + 1);
	thread_wake(&rank->node->proxy, timeline_now_ns());
}

static void on_ended(struct member *member, UNUSED struct operation *operation)
{
	set_waiting(rank_of(&member->site), false);
}

static void open_member(struct rank *rank)
{
	static const struct site_host host = { resolve, wake, ring_daemon };
	const struct segment_header *header = rank->node->segment;
	struct topology *topology;

	require(!topology_new(header->ranks, segment_site_of(header), &topology) &&
			!site_open(&rank->member.site, &host, rank->node->segment, topology,
				   header->site, &header->tuning, header->name,
				   topology->local_of[rank->number]) &&
			!member_init(&rank->member, OPERATION_TIMEOUT_NS, on_ended),
		"rank %u cannot open its site", rank->number);
	rank->is_member = true;
}

void rank_on_verdict(UNUSED void *context, struct applicant *applicant, const struct fault *fault)
{
	struct rank *rank = CONTAINER_OF(applicant, struct rank, applicant);
	int64_t *heap = heap_count_in(NULL);

	if (fault)
		rank->fault = *fault;
	else
		open_member(rank);
	set_waiting(rank, false);
	heap_count_in(heap);
}

static void on_found(struct seeker *seeker, const struct node_card *gatherer,
		     const struct fault *fault)
{
	struct rank *rank = CONTAINER_OF(seeker, struct rank, seeker);

	if (fault)
		rank_on_verdict(NULL, &rank->applicant, fault);
	else
		require(!membership_apply(&rank->node->membership, &rank->applicant, gatherer,
					  rank->deadline_ns, clock_now_ns()),
			"no memory to apply");
}

void ranks_apply(struct cluster *cluster, uint64_t timeout_ns)
{
	struct meeting_place place;

	peers_describe_place(&cluster->nodes[0].peers, &place);
	for (struct rank *rank = cluster->ranks; rank < cluster->ranks + cluster->size; rank++) {
		rank->applicant.application = (struct application){
			.name = "world", .rank = rank->number, .size = cluster->size, .by_id = true
		};
		rank->deadline_ns = timeline_turn_ns() + timeout_ns;
		set_waiting(rank, true);
		sockets_enter(rank->node);
		heap_count_in(&rank->node->heap_bytes);
		seeker_start(&rank->seeker, &rank->node->peers, &place, rank->deadline_ns,
			     on_found);
		heap_count_in(NULL);
		thread_wake(&rank->node->control, 0);
	}
}

static void command(struct rank *rank, struct engine_command command)
{
	command.site = rank->node->key;
	command.local = rank->member.site.self;
	require(!node_command(rank->node, &command), "the engine refused rank %u", rank->number);
	timeline_step(0);
}

static uint32_t pattern_word(uint64_t index)
{
	return (uint32_t)((index + 1) * (index + 0x9e3779b1));
}

void ranks_allocate(struct cluster *cluster, uint64_t input_bytes, uint64_t output_bytes)
{
	uint64_t words = input_bytes / sizeof(uint32_t) + cluster->size;

	cluster->pattern = own_alloc(words * sizeof(uint32_t));
	for (uint64_t i = 0; i < words; i++)
		cluster->pattern[i] = pattern_word(i);
	for (uint32_t i = 0; i < cluster->node_count; i++)
		cluster->nodes[i].output = own_alloc(output_bytes);
	for (struct rank *rank = cluster->ranks; rank < cluster->ranks + cluster->size; rank++) {
		command(rank, (struct engine_command){ .kind = ENGINE_EXPOSE,
						       .handle = HANDLE_INPUT,
						       .memory = cluster->pattern + rank->number,
						       .bytes = input_bytes });
		command(rank, (struct engine_command){ .kind = ENGINE_EXPOSE,
						       .handle = HANDLE_OUTPUT,
						       .memory = rank->node->output,
						       .bytes = output_bytes });
	}
}

static uint64_t output_words(const struct cluster *cluster, enum operation_kind kind,
			     uint64_t count)
{
	return kind == OP_ALLGATHER || kind == OP_ALLTOALL ? count * cluster->size : count;
}

static bool results_differ(enum operation_kind kind)
{
	return kind == OP_ALLTOALL || kind == OP_REDUCE_SCATTER;
}

static uint32_t *output_of(const struct rank *rank, enum operation_kind kind, uint64_t count)
{
	const struct node *node = rank->node;

	return node->output + (results_differ(kind) ? rank - node->ranks : 0) *
				      output_words(node->cluster, kind, count);
}

void rank_post(struct rank *rank, enum operation_kind kind, uint64_t bytes)
{
	uint64_t count = bytes / sizeof(uint32_t);
	struct operation *operation = &rank->operation;
	struct descriptor *descriptor = &operation->descriptor;
	uint32_t *output = output_of(rank, kind, count);

	*operation = (struct operation){ .input = rank->node->cluster->pattern + rank->number,
					 .output = output };
	descriptor->signature =
		(struct signature){ .kind = kind, .type = ELEMENT_U32, .count = count };
	if (bytes) {
		descriptor->input =
			(struct buffer_ref){ .handle = HANDLE_INPUT, .access = BUFFER_SHARED };
		descriptor->output = (struct buffer_ref){
			.handle = HANDLE_OUTPUT,
			.access = BUFFER_SHARED,
			.offset = (uint64_t)(output - rank->node->output) * sizeof(uint32_t),
		};
	}
	set_waiting(rank, true);
	rank->is_awake = true;
	require(member_post(&rank->member, operation, &rank->fault) >= 0, "%s", rank->fault.text);
	thread_wake(&rank->node->proxy, 0);
}

/* The sums of `size` words of the pattern, from each of `count` places on. */
static uint32_t *sliding_sums(uint64_t count, uint32_t size)
{
	uint32_t *sums = own_alloc((count + 1) * sizeof(*sums));

	for (uint32_t rank = 0; rank < size; rank++)
		sums[0] += pattern_word(rank);
	for (uint64_t i = 0; i < count; i++)
		sums[i + 1] = sums[i] - pattern_word(i) + pattern_word(i + size);
	return sums;
}

static bool has_right_result(const struct rank *rank, enum operation_kind kind, uint64_t count,
			     const uint32_t *sums)
{
	const struct cluster *cluster = rank->node->cluster;
	const uint32_t *output = output_of(rank, kind, count);
	uint64_t own_block = results_differ(kind) ? rank->number * count : 0;
	uint64_t blocks = output_words(cluster, kind, 1);

	for (uint64_t from = 0; from < blocks; from++)
		if (memcmp(output + from * count,
			   (sums ? sums : cluster->pattern + from) + own_block,
			   count * sizeof(uint32_t)) != 0)
			return false;
	return true;
}

static void check_results(const struct cluster *cluster, enum operation_kind kind, uint64_t count)
{
	uint32_t *sums = operation_reduces(kind)
				 ? sliding_sums(count * (results_differ(kind) ? cluster->size : 1),
						cluster->size)
				 : NULL;

	for (struct rank *rank = cluster->ranks; rank < cluster->ranks + cluster->size; rank++) {
		require(!rank->operation.result, "%s", rank->member.failure.text);
		if (results_differ(kind) || rank == rank->node->ranks)
			require(has_right_result(rank, kind, count, sums),
				"rank %u has a wrong result", rank->number);
	}
	own_free(sums);
}

uint64_t ranks_run(struct cluster *cluster, enum operation_kind kind, uint64_t bytes)
{
	uint64_t count = bytes / sizeof(uint32_t), took_ns;

	for (struct rank *rank = cluster->ranks; rank < cluster->ranks + cluster->size; rank++)
		if (results_differ(kind) || rank == rank->node->ranks)
			memset(output_of(rank, kind, count), 0,
			       output_words(cluster, kind, count) * sizeof(uint32_t));
	for (uint32_t i = 0; i < cluster->size; i++)
		rank_post(&cluster->ranks[i], kind, bytes);
	took_ns = cluster_run(cluster);
	check_results(cluster, kind, count);
	return took_ns;
}

void rank_die(struct rank *rank)
{
	command(rank, (struct engine_command){ .kind = ENGINE_MEMBER_GONE });
	rank_stop(rank);
}

void rank_leave(struct rank *rank)
{
	rank->member.area->leaving = true;
	rank_die(rank);
}

uint64_t rank_step(struct rank *rank)
{
	struct member *member = &rank->member;

	if (!rank->is_member || !rank->is_waiting)
		return NEVER;
	if (rank->is_awake || rank->page->bell != rank->bell_seen) {
		rank->bell_seen = rank->page->bell;
		member->site.header->armed |= BIT(member->site.self);
		rank->is_awake = member_progress(member, false);
	} else if (timeline_turn_ns() < rank->watch_ns) {
		return rank->watch_ns;
	}
	rank->watch_ns = member_watch(member, timeline_turn_ns());
	return rank->is_awake ? 0 : rank->watch_ns;
}
