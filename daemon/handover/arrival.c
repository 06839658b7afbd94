/* The successor's side: it finds a parcel, and then either takes over or gives it back. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/handover/formats.h"
#include "daemon/handover/parcel.h"
#include "daemon/handover/parts.h"
#include "daemon/handover/state.h"
#include "daemon/io/system.h"
#include "daemon/service/service.h"
#include "daemon/status/journal.h"
#include "daemon/status/reader.h"
#include "gpu/device.h"

/* As after a driver's package is upgraded: running processes go on, and no other can start CUDA. */
static int check_cuda(struct fault *fault)
{
	struct fault cause;

	if (gpu_count(&cause) >= 0)
		return 0;
	return fault_set(fault, cause.code, "jobs would lose their device memory: %s", cause.text);
}

bool handover_is_only_asked(int *result, struct fault *fault)
{
	const char *formats = getenv(CHECK_VARIABLE);

	if (!formats)
		return false;
	*result = formats_check(formats, fault);
	if (*result == 0 && getenv(GPUS_VARIABLE))
		*result = check_cuda(fault);
	if (*result == 0)
		fputs(ACCEPTANCE, stdout);
	fflush(stdout); /* a driver can take long to exit */
	return true;
}

bool handover_is_coming_back(void)
{
	return getenv(REFUSAL_VARIABLE) && getenv(PARCEL_VARIABLE);
}

/* By the name that it was started with, which may be a link that a new release moves. */
static void find_own_program(struct handover *handover)
{
	const char *name = handover->daemon->config->argv[0];

	if (strchr(name, '/') || !realpath("/proc/self/exe", handover->program))
		snprintf(handover->program, sizeof(handover->program), "%s", name);
}

/* What the environment said of the predecessor, until the cover has said it too. */
static struct {
	int parcel, program_fd;
	char program[PATH_MAX];
} way_back = { -1, -1, "" };

static void find_way_back(void)
{
	const char *parcel = getenv(PARCEL_VARIABLE), *predecessor = getenv(PREDECESSOR_VARIABLE);
	char *name;

	if (!parcel || !predecessor)
		return;
	way_back.parcel = (int)strtol(parcel, NULL, 10);
	way_back.program_fd = (int)strtol(predecessor, &name, 10);
	text_copy(way_back.program, sizeof(way_back.program), name + (*name == ' '));
	unsetenv(PREDECESSOR_VARIABLE);
}

static void bring_back(const struct config *config, const struct fault *fault, const char *program,
		       int program_fd, int parcel)
{
	struct fault refusal;

	fault_set(&refusal, fault->code, "%s could not take over, so the old daemon goes on: %s",
		  config->argv[0], fault->text);
	if (program_fd >= 0 && setenv(REFUSAL_VARIABLE, refusal.text, 1) == 0)
		exec_with_parcel(config, program, program_fd, parcel);
}

void handover_retreat(const struct config *config, const struct fault *fault)
{
	find_way_back();
	bring_back(config, fault, way_back.program, way_back.program_fd, way_back.parcel);
}

static int take_parcel(struct handover *handover)
{
	const char *number = getenv(PARCEL_VARIABLE), *refusal = getenv(REFUSAL_VARIABLE);
	int parcel = number ? (int)strtol(number, NULL, 10) : service_take_parcel(handover->daemon);

	if (refusal) {
		fault_set(&handover->refusal, -ECANCELED, "%s", refusal);
		prctl(PR_SET_NAME, "raild"); /* it was started by a descriptor's number */
	}
	find_way_back();
	unsetenv(PARCEL_VARIABLE);
	unsetenv(REFUSAL_VARIABLE);
	return fcntl(parcel, F_SETFD, FD_CLOEXEC) < 0 ? -1 : parcel;
}

static void discard_parcel(struct handover *handover)
{
	if (handover->parcel >= 0)
		service_drop_parcel(handover->daemon);
	descriptor_close(&handover->parcel);
	descriptor_close(&handover->cover.program_fd);
	descriptor_close(&way_back.program_fd);
	descriptor_close(&handover->cover.requester);
	archive_file_free(&handover->file);
	handover->root = (struct archive){ &handover->file, NULL };
}

int handover_start(struct daemon *daemon, struct fault *fault)
{
	struct handover *handover = calloc(1, sizeof(*handover));

	if (!handover)
		return system_fault(fault, -ENOMEM, "start");
	daemon->handover = handover;
	handover->daemon = daemon;
	handover->root.file = &handover->file;
	handover->cover = (struct cover){ .program_fd = -1, .requester = -1 };
	find_own_program(handover);
	handover->parcel = take_parcel(handover);
	if (handover->parcel < 0)
		return 0;
	handover->root = parcel_open(handover->parcel, &handover->file);
	cover_keep(&handover->cover, handover->root);
	if (handover->cover.program_fd >= 0)
		descriptor_close(&way_back.program_fd);
	/* A program that has been brought back has no config to start afresh with. */
	if (!handover->refusal.code && handover->cover.paused_ns &&
	    clock_now_ns() - handover->cover.paused_ns > HANDOVER_PATIENCE_NS) {
		log_warning("the last daemon's jobs have stopped waiting for this one; starting "
			    "afresh");
		discard_parcel(handover);
	}
	if (archive_failed(handover->root))
		*fault = handover->file.fault;
	return handover->file.fault.code;
}

struct archive handover_state(const struct daemon *daemon)
{
	return daemon->handover->root;
}

static void tell_requester(const struct handover *handover, uint64_t pause_ns)
{
	size_t bytes;
	char *line = handover->refusal.code
			     ? protocol_refusal(&handover->refusal, &bytes)
			     : protocol_line(json_pack("{sb sI ss}", "upgraded", true, "pause_ns",
						       (json_int_t)pause_ns, "release",
						       RAILYARD_VERSION),
					     &bytes);

	if (line && handover->cover.requester >= 0)
		send(handover->cover.requester, line, bytes, MSG_DONTWAIT | MSG_NOSIGNAL);
	free(line);
}

void handover_accept(struct daemon *daemon)
{
	struct handover *handover = daemon->handover;
	uint64_t pause_ns = clock_now_ns() - handover->cover.paused_ns;
	struct journal_entry entry = { .kind = "upgraded" };

	if (!archive_exists(handover->root))
		return;
	clients_resume(daemon);
	proxies_unpark(&daemon->proxies);
	if (handover->refusal.code) {
		entry = (struct journal_entry){ .kind = "upgrade_refused",
						.what = handover->refusal };
		log_error("%s", entry.what.text);
	} else {
		fault_set(&entry.what, 0, "release %s has taken over, after %.1f ms",
			  RAILYARD_VERSION, (double)pause_ns / NS_PER_MS);
		log_info("%s", entry.what.text);
	}
	journal_record(daemon, &entry);
	tell_requester(handover, pause_ns);
	discard_parcel(handover);
}

void handover_decline(struct daemon *daemon, const struct fault *fault)
{
	struct handover *handover = daemon->handover;

	if (!handover || handover->parcel < 0)
		return;
	if (!handover->refusal.code) {
		bring_back(daemon->config, fault, handover->cover.program,
			   handover->cover.program_fd, handover->parcel);
		handover_retreat(daemon->config, fault);
	}
	/* Half-loaded state is not fit for a teardown. The jobs see their daemon die. */
	log_error("cannot take over the last daemon's jobs: %s", fault->text);
	handover->refusal = *fault;
	tell_requester(handover, 0);
	service_drop_parcel(daemon);
	_exit(EXIT_FAILURE);
}

void handover_stop(struct daemon *daemon)
{
	if (!daemon->handover)
		return;
	audition_cancel(&daemon->handover->audition);
	free(daemon->handover);
	daemon->handover = NULL;
}
