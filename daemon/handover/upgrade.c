/*
 * The predecessor's side. A would-be successor is first run beside it and asked, so that a wrong
 * program or a bad config costs the jobs nothing, not even a pause.
 */
#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/bpf/bypass.h"
#include "daemon/gpus/gpus.h"
#include "daemon/handover/formats.h"
#include "daemon/handover/state.h"
#include "daemon/service/service.h"
#include "daemon/status/journal.h"
#include "daemon/status/request.h"

#define AUDITION_S 10

static void end_process(struct audition *audition)
{
	if (!audition->pid)
		return;
	watch_close(&audition->output);
	timer_cancel(&audition->deadline);
	kill(-audition->pid, SIGKILL);
	waitpid(audition->pid, NULL, 0);
	audition->pid = 0;
}

void audition_cancel(struct audition *audition)
{
	static const struct fault stopping = { FAULT_DAEMON_LOST, "the daemon is stopping" };

	end_process(audition);
	if (audition->request)
		request_refuse(audition->request, &stopping);
	audition->request = NULL;
}

static void refuse(struct handover *handover, int code, const char *reason)
{
	struct audition *audition = &handover->audition;
	struct journal_entry entry = { .kind = "upgrade_refused" };
	struct fault fault;

	end_process(audition);
	fault_set(&fault, code, "%s cannot take over, so the old daemon goes on: %s",
		  audition->program, reason);
	fault_import(&entry.what, &fault);
	log_warning("%s", entry.what.text);
	journal_record(handover->daemon, &entry);
	request_refuse(audition->request, &entry.what);
	audition->request = NULL;
	audition->has_passed = false;
}

static void on_output(struct watch *watch)
{
	struct handover *handover = CONTAINER_OF(watch, struct handover, audition.output);
	struct audition *audition = &handover->audition;
	ssize_t got = read(watch->fd, audition->said + audition->said_bytes,
			   sizeof(audition->said) - 1 - audition->said_bytes);

	if (got < 0 && errno == EAGAIN)
		return;
	audition->said_bytes += (size_t)MAX(got, 0);
	audition->said[audition->said_bytes] = '\0';
	if (strstr(audition->said, ACCEPTANCE)) {
		end_process(audition);
		audition->has_passed = true;
	} else if (got <= 0 || audition->said_bytes == sizeof(audition->said) - 1) {
		audition->said[strcspn(audition->said, "\n")] = '\0';
		refuse(handover, -EPROTO,
		       audition->said[0] ? audition->said : "it does not answer as raild does");
	}
}

static void on_deadline(struct timer *timer)
{
	refuse(CONTAINER_OF(timer, struct handover, audition.deadline), -ETIMEDOUT,
	       "it has not said whether it would");
}

/* The environment is changed in a copy, since other threads may be reading it. */
static int spawn(const struct daemon *daemon, struct audition *audition, int output)
{
	char question[sizeof(CHECK_VARIABLE "=") + FORMATS_TEXT_BYTES] = CHECK_VARIABLE "=";
	posix_spawn_file_actions_t actions;
	posix_spawnattr_t attributes;
	size_t count = 0;
	char **variables;
	int r;

	while (environ[count])
		count++;
	variables = calloc(count + 3, sizeof(*variables));
	if (!variables)
		return -ENOMEM;
	formats_describe(question + strlen(question));
	variables[0] = question;
	memcpy(variables + 1, environ, count * sizeof(*variables));
	if (gpus_are_in_use(daemon->gpus))
		variables[count + 1] = (char *)GPUS_VARIABLE "=1";
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
	posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
	posix_spawn_file_actions_adddup2(&actions, output, STDERR_FILENO);
	posix_spawnattr_init(&attributes);
	posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
	r = -posix_spawn(&audition->pid, audition->program, &actions, &attributes,
			 daemon->config->argv, variables);
	posix_spawnattr_destroy(&attributes);
	posix_spawn_file_actions_destroy(&actions);
	free(variables);
	if (r < 0)
		audition->pid = 0;
	return r;
}

static int begin(struct daemon *daemon, struct audition *audition)
{
	int ends[2], r;

	if (pipe2(ends, O_CLOEXEC) < 0)
		return -errno;
	r = spawn(daemon, audition, ends[1]);
	close(ends[1]);
	if (r < 0) {
		close(ends[0]);
		return r;
	}
	timer_init(&audition->deadline, &daemon->loop, on_deadline);
	timer_set_after(&audition->deadline, AUDITION_S * NS_PER_S);
	fcntl(ends[0], F_SETFL, O_NONBLOCK);
	return watch_start(&audition->output, &daemon->loop, ends[0], EPOLLIN, on_output);
}

void handover_serve_upgrade(struct daemon *daemon, struct status_request *request,
			    const char *program)
{
	struct handover *handover = daemon->handover;
	struct audition *audition = &handover->audition;
	struct fault fault;
	int r;

	if (audition->request) {
		fault_set(&fault, -EBUSY, "an upgrade to %s is under way; wait for it",
			  audition->program);
		request_refuse(request, &fault);
		return;
	}
	*audition = (struct audition){ .request = request };
	snprintf(audition->program, sizeof(audition->program), "%s",
		 *program ? program : handover->program);
	r = begin(daemon, audition);
	if (r < 0)
		refuse(handover, r, strerror(-r));
}

void handover_settle(struct daemon *daemon)
{
	struct audition *audition = &daemon->handover->audition;
	struct fault fault;
	int parcel, r;

	if (!audition->has_passed)
		return;
	if (request_socket(audition->request) < 0) {
		refuse(daemon->handover, -ECANCELED, "whoever asked for it has stopped waiting");
		return;
	}
	parcel = contents_pack(daemon, request_socket(audition->request), &fault);
	if (parcel < 0) {
		refuse(daemon->handover, parcel, fault.text);
		return;
	}
	r = exec_with_parcel(daemon->config, audition->program, -1, parcel);
	contents_take_back(daemon, parcel);
	refuse(daemon->handover, r, strerror(-r));
}

int handover_to_store(struct daemon *daemon, struct fault *fault)
{
	struct fault cause;
	int parcel = contents_pack(daemon, -1, &cause), r;

	if (parcel < 0)
		return fault_set(fault, parcel, "cannot leave the jobs for the next daemon: %s",
				 cause.text);
	r = service_store_parcel(daemon, parcel);
	if (r < 0) {
		contents_take_back(daemon, parcel);
		return fault_set(fault, r, "systemd does not take the jobs for the next daemon: %s",
				 strerror(-r));
	}
	/* There may be no next daemon to replace the filters. */
	bypass_stop(daemon);
	_exit(EXIT_SUCCESS);
}
