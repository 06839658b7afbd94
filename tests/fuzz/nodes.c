#include "tests/fuzz/nodes.h"

#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "daemon/config_topology.h"
#include "daemon/gpus/gpus.h"
#include "daemon/handover/handover.h"
#include "tests/fuzz/hardware.h"
#include "tests/fuzz/target.h"

#define FIRST_PORT 7000

struct node nodes[MOST_NODES];
uint32_t node_count;

static _Thread_local struct node *own;
static size_t descriptors_at_start;

struct address node_address(uint32_t index)
{
	return (struct address){ 4, true, (uint16_t)(FIRST_PORT + index), { 127, 0, 0, 1 } };
}

static size_t count_descriptors(void)
{
	DIR *dir = opendir("/proc/self/fd");
	size_t count = 0;

	REQUIRE(dir);
	while (readdir(dir))
		count++;
	closedir(dir);
	return count;
}

static void write_topology(void)
{
	FILE *file = fopen("cables", "we");

	REQUIRE(file);
	for (uint32_t a = 0; a < node_count; a++)
		for (uint32_t b = a + 1; b < node_count; b++)
			fprintf(file,
				"[link l%u%u]\nends = n%u 127.0.0.1:%u, n%u 127.0.0.1:%u\n"
				"rate = %umbit\n",
				a, b, a, FIRST_PORT + a, b, FIRST_PORT + b, 100 * b);
	fclose(file);
}

static void write_config(const char *path, uint32_t index)
{
	FILE *file = fopen(path, "we");

	REQUIRE(file);
	fprintf(file, "[node]\nname = n%u\nkey_file = cluster.key\nlisten = 127.0.0.1:%u", index,
		FIRST_PORT + index);
	if (node_count > 2)
		fputs("\ntopology = cables", file);
	else
		fprintf(file, ", 127.0.0.1:%u", FIRST_PORT + MOST_NODES + index);
	fprintf(file,
		"\nsysfs = /nowhere\nbypass = no\n%stimeout = 1s\n[engine]\nio_uring = no\n"
		"slots = 2\n[budget]\nmemory = 1G\npinned = 1G\n[tenant others]\nuid = 60001\n"
		"weight = 50\n",
		hardware_settings());
	fclose(file);
}

void node_serve(struct node *node)
{
	char path[16], *arguments[] = { "raild", "--dir", node->name, "--config", path, NULL };
	struct fault fault = { 0 };
	struct config config;

	own = node;
	snprintf(path, sizeof(path), "%s.conf", node->name);
	write_config(path, (uint32_t)(node - nodes));
	if (config_load(&config, ARRAY_SIZE(arguments) - 1, arguments, &fault) < 0 ||
	    daemon_run(&config, &fault) < 0)
		give_up(__FILE__, __LINE__, fault.text);
	config_release_topology(&config);
	node->daemon = NULL;
}

static void *serve(void *node)
{
	node_serve(node);
	return NULL;
}

WRAP(handover_accept, void)(struct daemon *daemon)
{
	if (own->loaded)
		own->loaded();
	own->daemon = daemon;
	REAL(handover_accept)(daemon);
}

/* Every client is this process, so only its socket can tell that it has gone. */
WRAP(identity_open_process, int)(UNUSED int socket, UNUSED uint32_t pid)
{
	return -ENOSYS;
}

WRAP(handover_settle, void)(struct daemon *daemon)
{
	void (*chore)(struct node * node) = own->chore;

	own->chore = NULL;
	if (chore)
		chore(own);
	REAL(handover_settle)(daemon);
}

void nodes_start(uint32_t count)
{
	static const char key[] = "a cluster key that strangers do not have";

	descriptors_at_start = count_descriptors();
	turns_begin();
	node_count = count;
	file_write("cluster.key", key, sizeof(key));
	write_topology();
	for (uint32_t i = 0; i < count; i++) {
		nodes[i] = (struct node){ .name = { 'n', (char)('0' + i) } };
		REQUIRE(pthread_create(&nodes[i].thread, NULL, serve, &nodes[i]) == 0);
		turns_pass(0);
		REQUIRE(nodes[i].daemon);
	}
}

void node_stop(struct node *node)
{
	if (!node->daemon)
		return;
	node->daemon->stopping = true;
	turns_rouse(node->thread);
	pthread_join(node->thread, NULL);
}

void nodes_stop(void)
{
	for (uint32_t i = 0; i < node_count; i++)
		node_stop(&nodes[i]);
	turns_end();
	REQUIRE(count_descriptors() == descriptors_at_start);
}

void nodes_require_refunds(void)
{
	for (const struct node *node = nodes; node < nodes + node_count; node++) {
		const struct daemon *daemon = node->daemon;

		for (int i = 0; daemon && i < 100 && !daemon_is_idle(daemon); i++)
			turns_pass(LINK_TIMEOUT_NS / 8);
		if (!daemon)
			continue;
		REQUIRE(!daemon->ledger.clients.used && !daemon->ledger.communicators.used);
		REQUIRE(!daemon->ledger.memory.used && !daemon->ledger.signals.used);
		REQUIRE(!daemon->ledger.relay_memory.used && !gpus_are_in_use(daemon->gpus));
	}
}

int node_ask(uint32_t index, const void *request, size_t bytes)
{
	int fd = control_connect(nodes[index].name, STATUS_SOCKET_NAME, SOCK_STREAM);

	REQUIRE(fd >= 0);
	send(fd, request, bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
	return fd;
}

size_t drain_socket(int fd)
{
	static char ignored[64 * KIB];
	size_t bytes = 0;

	for (ssize_t got; (got = recv(fd, ignored, sizeof(ignored), MSG_DONTWAIT)) > 0;)
		bytes += (size_t)got;
	return bytes;
}
