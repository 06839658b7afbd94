/* What goes into a parcel, in the one order in which it is saved and loaded. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "daemon/config_change.h"
#include "daemon/gpus/gpus.h"
#include "daemon/handover/formats.h"
#include "daemon/handover/parcel.h"
#include "daemon/handover/parts.h"
#include "daemon/handover/state.h"
#include "daemon/io/system.h"
#include "daemon/probe/checkup.h"
#include "daemon/tenants/registry.h"

void cover_keep(struct cover *cover, struct archive root)
{
	char formats[FORMATS_TEXT_BYTES];
	struct fault fault;

	formats_describe(formats);
	archive_text(root, "program", cover->program, sizeof(cover->program));
	archive_fd(root, "program_fd", &cover->program_fd);
	archive_fd(root, "requester", &cover->requester);
	archive_number(root, "paused_ns", &cover->paused_ns);
	archive_text(root, "formats", formats, sizeof(formats));
	if (formats_check(formats, &fault) < 0)
		archive_fail(root, fault.code, "%s", fault.text);
}

static int result_of(struct archive archive, struct fault *fault)
{
	if (archive_failed(archive))
		*fault = archive.file->fault;
	return archive.file->fault.code;
}

/* As bytes, since only the program that saved it ever loads it: the file may have changed into one
 * with which no daemon can start. */
static void save_own_config(const struct daemon *daemon, struct archive root)
{
	struct config *config = malloc(sizeof(*config));

	if (!config) {
		archive_check(root, -ENOMEM, "keep the config");
		return;
	}
	*config = *daemon->config;
	config_take_live(config, &daemon->tenants->loaded);
	archive_bytes(root, "own_config", config, sizeof(*config));
	explicit_bzero(config->key, sizeof(config->key));
	free(config);
}

static void load_own_config(struct config *config, struct archive root)
{
	const struct cabling *cabling = config->cabling;
	char **argv = config->argv;

	archive_bytes(root, "own_config", config, sizeof(*config));
	config->argv = argv;
	config->cabling = cabling;
}

static void keep_settings(struct daemon *daemon, struct archive root)
{
	config_keep((struct config *)daemon->config, archive_enter(root, "config"));
	if (!archive_failed(root))
		service_keep(daemon, archive_enter(root, "service"));
}

static void keep_early(struct daemon *daemon, struct archive root)
{
	books_keep(daemon, archive_enter(root, "books"));
	if (!archive_failed(root))
		peers_keep_identity(daemon, archive_enter(root, "identity"));
}

static void keep_late(struct daemon *daemon, struct archive root)
{
	gpus_keep(daemon, archive_enter(root, "gpus"));
	peers_keep(daemon, archive_enter(root, "peers"));
	if (!archive_failed(root))
		clients_keep(daemon, archive_enter(root, "clients"));
	if (!archive_failed(root))
		joins_keep(daemon, archive_enter(root, "joins"));
	if (!archive_failed(root))
		proxies_keep(&daemon->proxies, root);
}

int handover_load_settings(struct daemon *daemon, struct fault *fault)
{
	struct archive root = daemon->handover->root;

	if (daemon->handover->refusal.code)
		load_own_config((struct config *)daemon->config, root);
	if (archive_exists(root))
		keep_settings(daemon, root);
	return result_of(root, fault);
}

int handover_load_early(struct daemon *daemon, struct fault *fault)
{
	struct archive root = daemon->handover->root;

	if (archive_exists(root))
		keep_early(daemon, root);
	return result_of(root, fault);
}

int handover_load_late(struct daemon *daemon, struct fault *fault)
{
	struct archive root = daemon->handover->root;

	if (archive_exists(root))
		keep_late(daemon, root);
	return result_of(root, fault);
}

static void go_on(struct daemon *daemon)
{
	struct fault fault;

	proxies_unpark(&daemon->proxies);
	if (checkups_start(daemon, &fault) < 0)
		log_warning("%s", fault.text);
}

int contents_pack(struct daemon *daemon, int requester, struct fault *fault)
{
	struct cover cover = { .program_fd = open("/proc/self/exe", O_RDONLY | O_CLOEXEC),
			       .requester = requester,
			       .paused_ns = clock_now_ns() };
	struct archive_file file;
	struct archive root = archive_file_new(&file);
	int parcel;

	snprintf(cover.program, sizeof(cover.program), "%s", daemon->handover->program);
	checkups_stop(daemon);
	traces_end(daemon);
	if (archive_check(root, proxies_park(&daemon->proxies), "fence the links")) {
		cover_keep(&cover, root);
		save_own_config(daemon, root);
		keep_settings(daemon, root);
		keep_early(daemon, root);
		keep_late(daemon, root);
	}
	parcel = parcel_pack(&file);
	if (result_of(root, fault) < 0)
		go_on(daemon);
	else
		clients_announce_handover(daemon, HANDOVER_PATIENCE_NS);
	descriptor_close(&cover.program_fd);
	archive_file_free(&file);
	return parcel;
}

void contents_take_back(struct daemon *daemon, int parcel)
{
	close(parcel);
	clients_announce_handover(daemon, 0);
	go_on(daemon);
}

static int exec_successor(const struct config *config, const char *own_name)
{
	static char way_back[sizeof(PREDECESSOR_VARIABLE) + PATH_MAX + 16];
	int own = open("/proc/self/exe", O_RDONLY), r;

	snprintf(way_back, sizeof(way_back), PREDECESSOR_VARIABLE "=%d %s", own, own_name);
	if (own < 0 || putenv(way_back) == 0)
		execv(config->argv[0], config->argv);
	r = -errno;
	unsetenv(PREDECESSOR_VARIABLE);
	descriptor_close(&own);
	return r;
}

int exec_with_parcel(const struct config *config, const char *program, int program_fd, int parcel)
{
	static char
		variable[sizeof(PARCEL_VARIABLE) + 16]; /* setenv() would keep a copy for good */
	char *own_name = config->argv[0];
	int r;

	snprintf(variable, sizeof(variable), PARCEL_VARIABLE "=%d", parcel);
	if (putenv(variable) != 0)
		return -errno;
	/* A library's descriptor would otherwise stay open, with its hardware, for good. */
	close_range(STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
	fcntl(parcel, F_SETFD, 0);
	config->argv[0] = (char *)program;
	if (program_fd < 0) {
		r = exec_successor(config, own_name);
	} else {
		fexecve(program_fd, config->argv, environ);
		r = -errno;
	}
	config->argv[0] = own_name;
	unsetenv(PARCEL_VARIABLE);
	return r;
}
