#include "tests/fuzz/ranks.h"

#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#define PATIENCE_NS (4 * RANK_TIMEOUT_NS)
#define LONGEST_PAUSE_NS (100 * NS_PER_MS)

struct rank ranks[MOST_RANKS];
uint32_t rank_count;
struct rank_hooks rank_hooks;

static void *map(int fd, uint64_t bytes)
{
	void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE,
			    fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED, fd, 0);

	REQUIRE(memory != MAP_FAILED);
	return memory;
}

static uint64_t lengthen(uint64_t pause_ns)
{
	return MIN(4 * pause_ns + 50 * NS_PER_US, LONGEST_PAUSE_NS);
}

/* ---- Requests ---- */

struct rank *rank_new(uint32_t node)
{
	struct rank *rank = &ranks[rank_count++];

	REQUIRE(rank_count <= MOST_RANKS);
	*rank = (struct rank){ .node = node, .doorbell = -1, .lifeline = -1 };
	rank->socket = control_connect(nodes[node].name, CLIENT_SOCKET_NAME, SOCK_SEQPACKET);
	REQUIRE(rank->socket >= 0);
	return rank;
}

void rank_send(struct rank *rank, struct control_request *request, int fd)
{
	struct control_fds fds = { fd >= 0, { fd } };

	request->serial = ++rank->serial;
	if (rank_hooks.send)
		rank_hooks.send(rank->socket, request, &fds);
	else
		control_send(rank->socket, request, sizeof(*request), &fds);
}

int rank_receive(struct rank *rank, struct control_answer *answer, struct control_fds *fds)
{
	uint64_t limit_ns = clock_now_ns() + PATIENCE_NS, pause_ns = 0;

	for (; clock_now_ns() < limit_ns; pause_ns = lengthen(pause_ns)) {
		struct control_fds got;
		int r;

		turns_pass(pause_ns);
		r = control_receive(rank->socket, answer, sizeof(*answer), &got);
		if (r == -EAGAIN)
			continue;
		if (r <= 0)
			return -EPIPE;
		/* An edit elsewhere may have blanked the words of another daemon. */
		if (answer->fault.code && (*answer->fault.text || rank_hooks.send))
			require_explained(&answer->fault);
		if (fds && answer->serial == rank->serial)
			*fds = got;
		else
			control_fds_close(&got);
		if (answer->serial == rank->serial)
			return answer->fault.code;
	}
	return -ETIMEDOUT;
}

int rank_call(struct rank *rank, enum control_kind kind, struct control_domain about)
{
	struct control_request request = { .kind = kind, .domain = about };
	struct control_answer answer;

	request.object.site = rank->joined.site;
	request.object.local = rank->joined.local;
	rank_send(rank, &request, -1);
	return rank_receive(rank, &answer, NULL);
}

void rank_attach(struct rank *rank)
{
	struct control_request request = {
		.kind = CONTROL_ATTACH,
		.attach = { CONTROL_VERSION, LAYOUT_VERSION, .job = "job" },
	};
	struct control_fds fds = { 0 };
	struct control_answer answer;

	rank_send(rank, &request, -1);
	EXPECT(rank_receive(rank, &answer, &fds) == 0);
	if (fds.count == 3) {
		rank->page = map(fds.fds[0], sizeof(*rank->page));
		rank->doorbell = dup(fds.fds[1]);
		rank->lifeline = dup(fds.fds[2]);
		rank->place = answer.place;
		rank->book = map(-1, sizeof(*rank->book));
		rank->book->page = rank->page;
	}
	control_fds_close(&fds);
}

void rank_allocate(struct rank *rank, struct memory *memory, uint64_t bytes)
{
	struct control_request request = { .kind = CONTROL_REGISTER, .object.bytes = bytes };
	int fd = sealed_memfd_create("fuzz", bytes);
	struct control_answer answer = { 0 };

	*memory = (struct memory){ .base = map(fd, bytes), .bytes = bytes };
	rank_send(rank, &request, fd);
	close(fd);
	EXPECT(rank_receive(rank, &answer, NULL) == 0);
	memory->handle = answer.object.handle;
	EXPECT(!rank_call(rank, CONTROL_EXPOSE,
			  (struct control_domain){ .object.handle = memory->handle }));
}

/* Ranks take the GPUs in turn. */
static void allocate_on_gpu(struct rank *rank)
{
	const struct gpu *gpu = hardware_gpus[(rank - ranks) % HARDWARE_GPU_COUNT];
	struct control_request request = { .kind = CONTROL_REGISTER_DEVICE };
	struct control_answer answer = { 0 };
	struct fault fault;
	int fd;

	REQUIRE(gpu_memory_create(gpu, 2 * BUFFER_BYTES, &rank->on_gpu, &fault) == 0);
	fd = gpu_memory_export(&rank->on_gpu, &fault);
	REQUIRE(fd >= 0);
	request.device_memory.object.bytes = rank->on_gpu.bytes;
	memcpy(request.device_memory.gpu, gpu->info.uuid.bytes, sizeof(gpu->info.uuid.bytes));
	rank_send(rank, &request, fd);
	close(fd);
	EXPECT(rank_receive(rank, &answer, NULL) == 0);
	rank->shared =
		(struct memory){ rank->on_gpu.address, rank->on_gpu.bytes, answer.object.handle };
	EXPECT(!rank_call(rank, CONTROL_EXPOSE,
			  (struct control_domain){ .object.handle = rank->shared.handle }));
}

/* ---- Members ---- */

static struct rank *rank_of(struct site *site)
{
	return CONTAINER_OF(site, struct rank, member.site);
}

static int resolve(struct site *site, uint32_t member, const struct buffer_ref *ref, uint64_t bytes,
		   char **address)
{
	for (const struct rank *owner = ranks; owner < ranks + rank_count; owner++) {
		if (owner->joined.site != rank_of(site)->joined.site ||
		    owner->joined.local != member || owner->buffer.handle != ref->handle ||
		    !range_fits(ref->offset, bytes, owner->buffer.bytes))
			continue;
		*address = owner->buffer.base + ref->offset;
		return 0;
	}
	return -EFAULT;
}

/* These ranks never sleep. */
static void wake(UNUSED struct site *site, UNUSED uint32_t member, UNUSED uint32_t whom)
{
}

static void ring_daemon(struct site *site)
{
	struct rank *rank = rank_of(site);

	call_log_write(&rank->page->calls, rank->joined.site);
	eventfd_write(rank->doorbell, 1);
}

static void ended(struct member *member, struct operation *operation)
{
	struct rank *rank = rank_of(&member->site);

	if (operation->tie.book)
		tie_end(member, operation);
	operation->run = NULL;
	rank->pending--;
	rank->failed += operation->result < 0;
}

static void take_seat(struct rank *rank)
{
	static const struct site_host host = { resolve, wake, ring_daemon };
	const struct segment_header *header;
	struct control_fds fds = { 0 };
	struct control_answer answer;
	struct topology *topology;

	EXPECT(rank_receive(rank, &answer, &fds) == 0);
	if (fds.count == 1 && rank->page && answer.object.bytes > sizeof(*rank->page)) {
		rank->joined = answer.object;
		header = rank->segment = map(fds.fds[0], answer.object.bytes);
		REQUIRE(topology_new(header->ranks, segment_site_of(header), &topology) == 0);
		REQUIRE(site_open(&rank->member.site, &host, rank->segment, topology, header->site,
				  &header->tuning, header->name, answer.object.local) == 0);
		REQUIRE(member_init(&rank->member, RANK_TIMEOUT_NS, ended) == 0);
		rank->is_member = true;
	}
	control_fds_close(&fds);
}

struct rank *job_start(const char *placement, const char *name)
{
	struct rank *job = &ranks[rank_count];
	uint32_t size = (uint32_t)strlen(placement);

	for (uint32_t i = 0; i < size; i++)
		rank_attach(rank_new((uint32_t)(placement[i] - '0')));
	for (uint32_t i = 0; i < size; i++) {
		struct control_request request = {
			.kind = CONTROL_JOIN,
			.join = { job->place, .rank = i, .size = size, .timeout_ns = NS_PER_S },
		};

		text_copy(request.join.name, sizeof(request.join.name), name);
		text_copy(request.join.launch, sizeof(request.join.launch), name);
		rank_send(&job[i], &request, -1);
	}
	for (uint32_t i = 0; i < size; i++) {
		take_seat(&job[i]);
		/* Scenes count on the size. */
		job[i].is_frozen = job[i].is_member && job[i].member.site.topology->ranks != size;
		rank_allocate(&job[i], &job[i].buffer, 2 * BUFFER_BYTES);
		job[i].shared = job[i].buffer;
		if (hardware == HARDWARE_GPUS)
			allocate_on_gpu(&job[i]);
	}
	return job;
}

struct operation *rank_prepare(struct rank *rank, enum operation_kind kind, uint64_t count,
			       enum buffer_access access)
{
	struct operation *operation = &rank->operations[rank->posted++];
	struct descriptor *descriptor = &operation->descriptor;
	struct block_counts blocks = { kind == OP_SEND, kind == OP_RECV };
	/* As in librail, what may be sent eagerly is in host memory. */
	bool is_on_gpu = rank->on_gpu.bytes &&
			 (kind < OP_SEND || count * sizeof(uint32_t) > MESSAGE_EAGER_BYTES);
	struct buffer_ref ref = { 0 };

	REQUIRE(rank->posted <= MOST_OPERATIONS);
	if (kind < OP_SEND && rank->is_member)
		blocks = operation_blocks(kind, rank->member.site.topology->ranks,
					  !rank->member.rank);
	if (access == BUFFER_SHARED)
		ref = (struct buffer_ref){
			.handle = is_on_gpu ? rank->shared.handle : rank->buffer.handle,
			.access = BUFFER_SHARED,
			.memory_kind = is_on_gpu ? MEMORY_DEVICE : MEMORY_HOST,
		};
	descriptor->signature =
		(struct signature){ .count = count, .kind = kind, .type = ELEMENT_U32 };
	operation->small = access == BUFFER_INLINE;
	operation->input_bytes = blocks.input * count * sizeof(uint32_t);
	operation->tie.buffer = ref;
	if (kind != OP_RECV) {
		operation->input = rank->buffer.base;
		descriptor->input = ref;
	}
	if (kind != OP_SEND) {
		operation->output = rank->buffer.base + BUFFER_BYTES;
		ref.offset = ref.handle ? BUFFER_BYTES : 0;
		descriptor->output = ref;
	}
	return operation;
}

void rank_post(struct rank *rank, struct operation *operation)
{
	struct fault fault;

	if (!rank_runs(rank))
		return;
	rank->pending++;
	operation->result = member_post(&rank->member, operation, &fault);
	if (operation->result < 0)
		ended(&rank->member, operation);
}

static bool step_ranks(void)
{
	bool moved = false;

	for (struct rank *rank = ranks; rank < ranks + rank_count; rank++) {
		if (!rank_runs(rank))
			continue;
		if (member_progress(&rank->member, false))
			moved = true;
		else
			member_watch(&rank->member, clock_now_ns());
	}
	return moved;
}

static bool is_any_pending(void)
{
	for (const struct rank *rank = ranks; rank < ranks + rank_count; rank++)
		if (rank_runs(rank) && rank->pending)
			return true;
	return false;
}

static void run_ranks(uint64_t duration_ns, bool stops_when_idle)
{
	uint64_t limit_ns = clock_now_ns() + duration_ns, pause_ns = 0;

	do {
		if (rank_hooks.pausing)
			rank_hooks.pausing();
		turns_pass(pause_ns);
		pause_ns = step_ranks() ? 0 : lengthen(pause_ns);
	} while (clock_now_ns() < limit_ns && (!stops_when_idle || is_any_pending()));
}

void ranks_run_for(uint64_t duration_ns)
{
	run_ranks(duration_ns, false);
}

void ranks_finish(void)
{
	run_ranks(PATIENCE_NS, true);
	EXPECT(!is_any_pending());
}

/* ---- Leaving ---- */

void rank_close(struct rank *rank)
{
	struct control_fds fds = { 3, { rank->socket, rank->doorbell, rank->lifeline } };

	control_fds_close(&fds);
	rank->socket = rank->doorbell = rank->lifeline = -1;
	rank->is_frozen = true;
}

static void unmap(void *memory, uint64_t bytes)
{
	if (memory)
		munmap(memory, bytes);
}

static void rank_free(struct rank *rank)
{
	rank_close(rank);
	for (struct operation *at = rank->operations; at < rank->operations + rank->posted; at++) {
		if (at->run)
			plan_clear(&at->run->plan);
		free(at->run);
	}
	for (uint32_t mark = 0; rank->book && mark < rank->book->marks_used; mark++)
		if (rank->book->marks[mark].references)
			free(rank->book->marks[mark].cause);
	lane_destroy(&rank->lane);
	if (rank->is_member)
		member_destroy(&rank->member);
	unmap(rank->book, sizeof(*rank->book));
	unmap(rank->page, sizeof(*rank->page));
	unmap(rank->segment, rank->joined.bytes);
	unmap(rank->buffer.base, rank->buffer.bytes);
	unmap(rank->area.base, rank->area.bytes);
	gpu_memory_free(&rank->on_gpu);
}

void ranks_free(void)
{
	while (rank_count)
		rank_free(&ranks[--rank_count]);
	turns_pass(0);
}
