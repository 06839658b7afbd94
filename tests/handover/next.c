/*
 * What makes raild-next another release: its state has a field more and a field fewer than raild's.
 * It also follows the test's orders. The linker sends the daemon's own calls here.
 */
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/daemon.h"

#include "daemon/handover/parts.h"
#include "daemon/handover/state.h"
#include "daemon/service/service.h"
#include "tests/handover/orders.h"

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names. */
__typeof__(service_find_systemd) __real_service_find_systemd, __wrap_service_find_systemd;
__typeof__(daemon_run) __real_daemon_run, __wrap_daemon_run;
__typeof__(clients_keep) __real_clients_keep, __wrap_clients_keep;
__typeof__(clients_announce_handover) __real_clients_announce_handover,
	__wrap_clients_announce_handover;

/* What follows the word, or NULL if that is not the order. */
static const char *ordered(const struct config *config, const char *word)
{
	static char order[64];
	char path[PATH_MAX + sizeof(ORDERS_NAME)];
	bool is_ordered;
	FILE *file;

	snprintf(path, sizeof(path), "%s/" ORDERS_NAME, config->dir);
	file = fopen(path, "re");
	if (!file)
		return NULL;
	is_ordered = fgets(order, sizeof(order), file) && !strncmp(order, word, strlen(word));
	fclose(file);
	return is_ordered ? order + strlen(word) : NULL;
}

/* No order can be found before the config is read, so the program's name gives this one. */
int __wrap_service_find_systemd(struct fault *fault)
{
	if (!getenv(CHECK_VARIABLE) && !strcmp(program_invocation_short_name, "raild-stillborn"))
		return fault_set(fault, -ENOSYS, "cannot talk to systemd");
	return __real_service_find_systemd(fault);
}

int __wrap_daemon_run(const struct config *config, struct fault *fault)
{
	bool is_asked = getenv(CHECK_VARIABLE);

	if (is_asked && ordered(config, ORDER_REFUSE))
		setenv(CHECK_VARIABLE, "state=1000000", 1);
	if (!is_asked && (ordered(config, ORDER_STALL) || ordered(config, ORDER_RUSH)))
		raise(SIGSTOP);
	return __real_daemon_run(config, fault);
}

/* Counts `left` down, over the named values, and is true if it ran out. */
static bool spoil(json_t *tree, long *left) /* NOLINT(misc-no-recursion) */
{
	const char *key;
	json_t *value;
	size_t index;

	json_array_foreach(tree, index, value)
		if (spoil(value, left))
			return true;
	json_object_foreach(tree, key, value) {
		if (!(*left)--)
			return json_object_set_new(tree, key, json_true()) == 0;
		if (spoil(value, left))
			return true;
	}
	return false;
}

static void hoard(const struct daemon *daemon)
{
	list_for_each(client, &daemon->clients.attached, struct client, node)
		if (control_send(STDIN_FILENO, "", 1,
				 &(struct control_fds){ 1, { client->socket.fd } }) < 0)
			abort();
}

void __wrap_clients_keep(struct daemon *daemon, struct archive archive)
{
	const char *number = ordered(daemon->config, ORDER_SPOIL);
	long left = number ? strtol(number, NULL, 10) : 0;
	bool spoils = number && archive_is_loading(archive);
	bool has_spoilt = spoils && spoil(archive.object, &left);
	uint64_t novelty = 1;

	archive_number(archive_enter(archive, "novelty"), "value", &novelty);
	__real_clients_keep(daemon, archive);
	if (ordered(daemon->config, ORDER_HOARD))
		hoard(daemon);
	if (spoils && !has_spoilt)
		archive_fail(archive, -ERANGE, NOTHING_TO_SPOIL);
	if (!archive_is_loading(archive))
		json_object_del(archive.object, "yields");
}

void __wrap_clients_announce_handover(struct daemon *daemon, uint64_t patience_ns)
{
	if (ordered(daemon->config, ORDER_RUSH))
		patience_ns = MIN(patience_ns, RUSHED_PATIENCE_MS * NS_PER_MS);
	__real_clients_announce_handover(daemon, patience_ns);
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
