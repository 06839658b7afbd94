#include "tests/handover/support.h"

#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "ipc/control.h"

const char raild_next[] = RAILD_NEXT_PATH;

int request_send(int node, const char *line)
{
	int request = control_connect(node_dir(node), STATUS_SOCKET_NAME, SOCK_STREAM);

	CHECK(request >= 0 && dprintf(request, "%s\n", line) > 0);
	return request;
}

json_t *request_finish(int request)
{
	json_t *answer;

	while (poll(&(struct pollfd){ request, POLLIN, 0 }, 1, 0) == 0)
		watchdog_nap();
	answer = json_loadfd(request, JSON_DISABLE_EOF_CHECK, NULL);
	close(request);
	CHECK_THAT(answer, "the daemon hung up without an answer");
	return answer;
}

const char *refusal_of(const json_t *answer)
{
	const char *text =
		json_string_value(json_object_get(json_object_get(answer, "error"), "message"));

	return text ? text_of("%s", text) : NULL;
}

static json_t *granted(int request)
{
	json_t *answer = request_finish(request);

	CHECK_THAT(!refusal_of(answer), "refused: %s", refusal_of(answer));
	return answer;
}

void request_grant(int node, const char *line)
{
	json_decref(granted(request_send(node, line)));
}

uint64_t upgrade_finish(int request)
{
	json_t *answer = granted(request);
	json_int_t pause_ns = json_integer_value(json_object_get(answer, "pause_ns"));

	CHECK(json_is_true(json_object_get(answer, "upgraded")));
	json_decref(answer);
	return (uint64_t)pause_ns;
}

uint64_t upgrade(int node, const char *program)
{
	return upgrade_finish(request_send(node, text_of("upgrade %s", program)));
}

const char *upgrade_refused(int node, const char *program)
{
	json_t *answer = request_finish(request_send(node, text_of("upgrade %s", program)));
	const char *reason = refusal_of(answer);

	json_decref(answer);
	CHECK_THAT(reason, "%s took over", program);
	return reason;
}

void give_order(int node, const char *order)
{
	CHECK_EQUAL(file_write(text_of("%s/" ORDERS_NAME, node_dir(node)), order), 0);
}

static bool has_stopped(pid_t pid)
{
	siginfo_t news = { 0 };

	return waitid(P_PID, (id_t)pid, &news, WSTOPPED | WNOHANG) == 0 && news.si_pid == pid;
}

int upgrade_stall(int node, const char *order)
{
	struct process *daemon = node_process(node);
	int request;

	give_order(node, order);
	request = request_send(node, text_of("upgrade %s", raild_next));
	while (!has_stopped(daemon->pid))
		watchdog_nap();
	daemon->frozen = true;
	give_order(node, "");
	return request;
}

void upgrade_go_on(int node, int request)
{
	process_thaw(node_process(node));
	upgrade_finish(request);
}

void exchange(const struct rank *self, size_t bytes, enum memory memory, uint64_t seed)
{
	int to = (self->rank + 1) % self->size, from = (self->rank + self->size - 1) % self->size;
	struct buffer out = buffer_of(self, memory, bytes, seed + (uint64_t)self->rank);
	struct buffer in = buffer_new(self, memory, bytes);
	rail_request *request;

	CHECK_OK(rail_recv(self->comm, in.data, bytes, RAIL_U8, from, 0, NULL, &request));
	CHECK_OK(rail_send(self->comm, out.data, bytes, RAIL_U8, to, 0, NULL, NULL));
	CHECK_OK(rail_wait(request));
	pattern_check(in.data, bytes, seed + (uint64_t)from);
	buffer_free(&out);
	buffer_free(&in);
}

static void run_round(const struct rank *self, uint64_t round)
{
	static const uint64_t counts[] = { 3, 2001, 30011, 100003 };
	uint64_t draw = hash_of(round, 1);

	check_context("round %lu", round);
	trial_run((struct trial){ .kind = round % COLLECTIVES,
				  .type = RAIL_U32,
				  .count = counts[draw % ARRAY_SIZE(counts)],
				  .root = (int)(round % (uint64_t)self->size),
				  .memory = (draw >> 8) % MEMORIES,
				  .seed = round },
		  self);
	exchange(self, 8 * counts[(draw >> 16) % ARRAY_SIZE(counts)], (draw >> 24) % MEMORIES,
		 draw);
}

void traffic_until_stopped(struct rank *self)
{
	struct job *job = self->job;
	int stop = 0;

	for (uint64_t round = 0; !stop; round++) {
		uint64_t start_ns = clock_now_ns(), took_ns;

		run_round(self, round);
		stop = job->stages[STAGE_STOP] > 0;
		CHECK_OK(rail_allreduce(self->comm, &stop, &stop, 1, RAIL_I32, RAIL_MAX, NULL,
					NULL));
		took_ns = clock_now_ns() - start_ns;
		if (self->rank)
			continue;
		if (took_ns > job->notes[0])
			job->notes[0] = took_ns;
		stage_reach(job, STAGE_READY);
	}
}

void traffic_await_progress(struct job *job)
{
	stage_await(job, STAGE_READY, (int)job->stages[STAGE_READY] + 2);
}

void traffic_stop(struct job *job)
{
	traffic_await_progress(job);
	stage_reach(job, STAGE_STOP);
	job_wait(job);
}
