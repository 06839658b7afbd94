/* The kernel's facilities, the GPU driver and the cluster key. */
#include <errno.h>
#include <string.h>
#include <sys/stat.h>

#include "gpu/driver.h"
#include "tools/doctor/checks.h"
#include "tools/doctor/key.h"
#include "tools/status/words.h"

static void cure_io_uring(json_t *finding, json_t *facts)
{
	long long code = number_of(facts, "errno");

	if (number_of(facts, "sysctl"))
		finding_cure(finding, "run 'sysctl kernel.io_uring_disabled=0', and restart the "
				      "daemon; engine.io_uring = no accepts it");
	else if (code == ENOMEM)
		finding_cure(finding, "raise the daemon's limit on locked memory");
	else if (code)
		finding_cure(
			finding,
			"use Linux 5.11 or later, and allow the io_uring calls in the daemon's "
			"seccomp profile; engine.io_uring = no accepts it");
	else
		finding_cure(finding, "restart the daemon, with engine.io_uring = auto");
}

void check_io_uring(struct exam *exam)
{
	json_t *facts = json_object_get(exam->facts, "io_uring");
	int code = (int)number_of(facts, "errno");
	const char *io = text_of(json_object_get(exam->status, "node"), "io");

	if (!strcmp(io, "io_uring"))
		finding_add(exam, "io_uring", RESULT_OK, "the daemon uses it");
	else if (!exam->status && !code)
		finding_add(exam, "io_uring", RESULT_OK, "this shell may use it");
	else if (is_set(exam->settings, "io_uring_off"))
		finding_add(exam, "io_uring", RESULT_NONE, "engine.io_uring is no");
	else if (exam_is_second_hand(exam))
		finding_add(exam, "io_uring", RESULT_SKIPPED,
			    "the daemon uses epoll, for a reason that is not known here");
	else
		cure_io_uring(finding_add(exam, "io_uring", RESULT_WARNING,
					  "TCP falls back to epoll: %s could not use io_uring%s%s",
					  exam_subject(exam), code ? ": " : " when it started",
					  code ? strerror(code) : ""),
			      facts);
}

static void check_bpf_in_shell(struct exam *exam)
{
	json_t *facts = json_object_get(exam->facts, "bpf");

	if (!is_set(facts, "library"))
		finding_add(exam, "bpf", RESULT_NONE,
			    "libbpf1 is not installed, so other traffic would not be counted");
	else if (!is_set(facts, "privileged"))
		finding_add(exam, "bpf", RESULT_NONE,
			    "counting other traffic takes CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN, "
			    "which this shell lacks");
	else
		finding_add(exam, "bpf", RESULT_OK, "this shell has libbpf and the capabilities");
}

/* The daemon's reasons give the cause, and then any cure after a semicolon. */
static void add_bpf_trouble(struct exam *exam, const char *reason)
{
	const char *cure = strchrnul(reason, ';');
	json_t *finding = finding_add(
		exam, "bpf",
		is_set(exam->settings, "bypass_required") ? RESULT_FAULT : RESULT_WARNING,
		"other traffic goes uncounted: %.*s", (int)(cure - reason), reason);

	finding_cure(finding, "%s, and restart the daemon; node.bypass = no accepts it",
		     *cure ? cure + strspn(cure, "; ") : "mend that");
}

void check_bpf(struct exam *exam)
{
	json_t *bypass = json_object_get(exam->status, "bypass"), *interface;
	const char *state = text_of(bypass, "state"), *reason = text_of(bypass, "reason");
	size_t i, before = json_array_size(exam->findings);

	if (!exam->status) {
		check_bpf_in_shell(exam);
	} else if (!strcmp(state, "on")) {
		json_array_foreach(json_object_get(bypass, "interfaces"), i, interface)
			if (is_known(interface, "trouble"))
				add_bpf_trouble(exam, text_of(interface, "trouble"));
		if (json_array_size(exam->findings) == before)
			finding_add(exam, "bpf", RESULT_OK,
				    "other traffic on the rails is counted");
	} else if (strcmp(state, "off") != 0) {
		finding_add(exam, "bpf", RESULT_SKIPPED, "the daemon is still loading its program");
	} else if (strstr(reason, "node.bypass") || strstr(reason, "no rail is on") ||
		   (strstr(reason, "built without") &&
		    !is_set(exam->settings, "bypass_required"))) {
		finding_add(exam, "bpf", RESULT_NONE, "%s", reason);
	} else {
		add_bpf_trouble(exam, reason);
	}
}

static const char *cuda_cure(json_t *gpus)
{
	CUresult result = (CUresult)number_of(gpus, "result");

	if (result == CUDA_ERROR_STUB_LIBRARY || result == CUDA_ERROR_SYSTEM_NOT_READY ||
	    result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH)
		return gpu_result_cure(result);
	if (number_of(gpus, "file_errno") == ENOENT)
		return "run 'nvidia-modprobe -u -c 0', and pass /dev/nvidia* into any container";
	if (number_of(gpus, "file_errno"))
		return "let it open /dev/nvidia*: see their modes, and DeviceAllow= "
		       "in " EDIT_SERVICE;
	if (result == CUDA_ERROR_NO_DEVICE)
		return gpu_result_cure(result);
	return "see what nvidia-smi and the kernel's log say, and load the module nvidia-uvm";
}

/* Never a fault: jobs on host memory need no GPU. */
void check_cuda(struct exam *exam)
{
	json_t *gpus = json_object_get(exam->facts, "cuda");
	long long version = number_of(gpus, "version"), usable = number_of(gpus, "usable");
	const char *who = exam_subject(exam);

	if (!is_set(gpus, "present"))
		finding_add(exam, "cuda", RESULT_NONE, "there is no NVIDIA GPU");
	else if (!is_known(gpus, "result"))
		finding_cure(finding_add(exam, "cuda", RESULT_WARNING,
					 "there is a GPU, but %s cannot load libcuda.so.1", who),
			     "install NVIDIA's driver, or mount its libraries into the container");
	else if (!usable)
		finding_cure(
			finding_add(exam, "cuda", RESULT_WARNING,
				    "there is a GPU, but CUDA does not start for %s (error %lld)",
				    who, number_of(gpus, "result")),
			"%s", cuda_cure(gpus));
	else if (version < GPU_OLDEST_DRIVER)
		finding_cure(finding_add(exam, "cuda", RESULT_WARNING,
					 "the NVIDIA driver supports only CUDA %lld.%lld, so jobs "
					 "cannot use GPU memory",
					 version / 1000, version % 1000 / 10),
			     "upgrade it to one for CUDA %d.%d or later", GPU_OLDEST_DRIVER / 1000,
			     GPU_OLDEST_DRIVER % 1000 / 10);
	else
		finding_add(exam, "cuda", RESULT_OK, "%s reaches %lld GPU%s, with CUDA %lld.%lld%s",
			    who, usable, usable == 1 ? "" : "s", version / 1000,
			    version % 1000 / 10,
			    is_set(gpus, "unbuilt")
				    ? ", but was built without CUDA and carries host memory only"
				    : "");
}

static void check_unreadable_key(struct exam *exam, const char *path, int code)
{
	json_t *finding;

	if (code == ESPIPE) {
		finding_add(exam, "key", RESULT_SKIPPED, "%s is not a plain file", path);
		return;
	}
	if (code == EACCES && !exam->settings && !strcmp(path, SYSTEM_KEY_FILE)) {
		finding_add(exam, "key", RESULT_SKIPPED, "only an operator may read %s", path);
		return;
	}
	finding =
		finding_add(exam, "key", RESULT_FAULT, "%s cannot read %s (%s), so %s",
			    exam_subject(exam), path, strerror(code),
			    exam->settings ? "it would not start again" : "no daemon would start");
	finding_cure(finding, "%s",
		     code == EACCES ? "give it to the daemon's group, with mode 640"
				    : "copy the key there from another node, or make the cluster's "
				      "first with 'railctl keygen'");
}

static void check_key_file(struct exam *exam, json_t *key)
{
	const char *path = text_of(key, "path"), *fingerprint = text_of(key, "fingerprint");
	unsigned mode = (unsigned)number_of(key, "mode");
	json_t *finding;

	if (mode & (S_IROTH | S_IWOTH | S_IWGRP)) {
		finding = finding_add(exam, "key", RESULT_FAULT,
				      "%s has mode %03o, so other users can pose as a daemon", path,
				      mode);
		finding_cure(finding,
			     "run 'chmod g-w,o= %s'; if others may have read it, make a new key",
			     path);
	} else if (number_of(key, "errno") == EILSEQ) {
		finding = finding_add(exam, "key", RESULT_FAULT, "%s is UTF-16", path);
		finding_cure(finding, "save it as UTF-8 text");
	} else if (number_of(key, "errno") && number_of(key, "errno") != EINVAL) {
		check_unreadable_key(exam, path, (int)number_of(key, "errno"));
	} else if (number_of(key, "bytes") < CLUSTER_KEY_BYTES) {
		finding = finding_add(exam, "key", RESULT_FAULT, "%s has %lld bytes, and needs %d",
				      path, number_of(key, "bytes"), CLUSTER_KEY_BYTES);
		finding_cure(finding, "copy it again, or run 'railctl keygen --force %s'", path);
	} else if (!exam->settings && !strcmp(path, SYSTEM_KEY_FILE) &&
		   !is_set(key, "service_may_read")) {
		finding = finding_add(exam, "key", RESULT_FAULT,
				      "the service's user may not read %s", path);
		finding_cure(finding, "run 'chgrp " SERVICE_USER " %s && chmod 640 %s'", path,
			     path);
	} else if (exam->settings && strcmp(fingerprint, text_of(exam->settings, "key")) != 0) {
		finding = finding_add(exam, "key", RESULT_WARNING,
				      "the daemon holds key %s, but %s now has key %s",
				      text_of(exam->settings, "key"), path, fingerprint);
		finding_cure(
			finding,
			"put the old file back, or drain and restart the daemons once every node "
			"has the new one");
	} else {
		finding = finding_add(exam, "key", RESULT_OK,
				      "%s has fingerprint %s, as it must on every node", path,
				      fingerprint);
		json_object_set_new(finding, "fingerprint", json_string(fingerprint));
	}
}

void check_key(struct exam *exam)
{
	if (exam_is_second_hand(exam))
		finding_add(exam, "key", RESULT_SKIPPED, "the daemon's key is not known here");
	else if (is_known(exam->facts, "key"))
		check_key_file(exam, json_object_get(exam->facts, "key"));
	else
		finding_add(
			exam, "key", RESULT_NONE,
			"no cluster key is in use, so jobs stay on this node; 'railctl keygen' "
			"makes one, and a daemon that starts afresh takes it from node.key_file");
}
