/* Requests on status.sock, with a separator between connections, to a node whose job is stuck. */
#include <jansson.h>
#include <unistd.h>

#include "tests/fuzz/scenes.h"

#define SEPARATOR '|'
#define MOST_READERS 8

static const char *const samples[] = {
	"status\n|\n||topology\r\n|\xef\xbb\xbfMETRICS \n",
	"GET /metrics?a=b HTTP/1.1\r\nHost: n0\r\n\r\n|GET / HTTP/1.0\n\n",
	"events\n|events recent\n|events after 0123456789abcdef 1\n",
	"why\n|why --after=1 --margin=5 --patience=100 -- job\n",
	"trace {\"job\":\"job\"}\n|trace {\"job\":\"job\",\"uid\":0,\"tenant\":\"others\"}\n",
	"set budget.clients=5\n|set tenant.others.rate=1gbit\n|set link.relay=no\n|reload\n",
	"set tenant.all.uid=0-60000\n|set tenant.all.memory=10%\n|set job.job.weight=7\n|status\n",
	"set tenant.all.cgroup=/*\n|status\n|why\n|events\n|drain\n",
	"drain\n|drain show\n|drain cancel\n|upgrade\n|upgrade raild\n",
	"checkup\n|" CHECKUP_OF_N1,
};

static void sow(void)
{
	for (size_t i = 0; i < ARRAY_SIZE(samples); i++)
		seed_add(samples[i], strlen(samples[i]));
}

/* An answer that begins as JSON must be a line of it. */
static void check_answer(int fd)
{
	static char answer[64 * KIB];
	ssize_t got = recv(fd, answer, sizeof(answer), MSG_DONTWAIT);
	const char *end = got > 0 && *answer == '{' ? memchr(answer, '\n', (size_t)got) : NULL;
	json_t *line = end ? json_loadb(answer, (size_t)(end - answer), 0, NULL) : NULL;

	REQUIRE(!end || json_is_integer(json_object_get(line, "version")));
	json_decref(line);
	close(fd);
}

static void run(const uint8_t *input, size_t bytes)
{
	const uint8_t *end = input + bytes;
	int readers[MOST_READERS];
	size_t count = 0;
	struct rank *job;

	nodes_start(2);
	job = job_start("01", "stuck");
	rank_post(job, rank_prepare(job, OP_BARRIER, 0, BUFFER_INLINE));
	for (; input < end && count < MOST_READERS; count++) {
		const uint8_t *next = memchr(input, SEPARATOR, (size_t)(end - input));
		size_t length = (size_t)((next ? next : end) - input);

		readers[count] = node_ask(0, input, length);
		if (!memchr(input, '\n', length))
			shutdown(readers[count], SHUT_WR);
		ranks_run_for(NS_PER_MS);
		input = next ? next + 1 : end;
	}
	ranks_run_for(RANK_TIMEOUT_NS / 4);
	while (count)
		check_answer(readers[--count]);
	ranks_free();
	nodes_require_refunds();
	nodes_stop();
}

const struct target status_target = { .name = "status", .sow = sow, .run = run };
