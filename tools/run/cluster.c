#include "tools/run/cluster.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <stdlib.h>
#include <string.h>
#include <sys/random.h>
#include <unistd.h>

#include "ipc/control.h"
#include "tools/run/process.h"
#include "tools/status/query.h"

#define KEY_BYTES 32

/* The temporary directory's name leaves room for these suffixes. */
static void node_path(const struct cluster *cluster, uint32_t node, const char *suffix,
		      char path[PATH_MAX])
{
	snprintf(path, PATH_MAX, "%s/n%u%s", cluster->dir, node, suffix);
}

void cluster_node_dir(const struct cluster *cluster, uint32_t node, char dir[PATH_MAX])
{
	if (cluster->launch->shared_dir)
		snprintf(dir, PATH_MAX, "%s", cluster->dir);
	else
		node_path(cluster, node, "", dir);
}

static const char *find_daemon(char path[PATH_MAX])
{
	static const char *const nearby[] = { "raild", "../daemon/raild" };
	const char *chosen = getenv("RAIL_DAEMON");
	char self[PATH_MAX] = "";
	const char *slash;

	if (chosen && *chosen)
		return chosen;
	slash = readlink("/proc/self/exe", self, sizeof(self) - 1) > 0 ? strrchr(self, '/') : NULL;
	for (size_t i = 0; slash && i < ARRAY_SIZE(nearby); i++) {
		int length =
			snprintf(path, PATH_MAX, "%.*s/%s", (int)(slash - self), self, nearby[i]);

		if (length < PATH_MAX && access(path, X_OK) == 0)
			return path;
	}
	return "raild";
}

static const char *loopback_to_listen_on(void)
{
	const struct sockaddr_in ipv4 = { .sin_family = AF_INET,
					  .sin_addr.s_addr = htonl(INADDR_LOOPBACK) };
	int probe = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
	bool has_ipv4 =
		probe >= 0 && bind(probe, (const struct sockaddr *)&ipv4, sizeof(ipv4)) == 0;

	if (probe >= 0)
		close(probe);
	return has_ipv4 ? "127.0.0.1:0" : "[::1]:0";
}

static int create_file(const char *path, struct fault *fault)
{
	int file = open(path, O_WRONLY | O_CREAT | O_EXCL | O_APPEND | O_CLOEXEC, 0600);

	if (file < 0)
		return fault_set(fault, -EIO, "cannot create %s: %s", path, strerror(errno));
	return file;
}

static int write_key(const char *path, struct fault *fault)
{
	int file = create_file(path, fault), r = 0;
	uint8_t key[KEY_BYTES];

	if (file < 0)
		return file;
	if (getrandom(key, KEY_BYTES, 0) != KEY_BYTES || write(file, key, KEY_BYTES) != KEY_BYTES)
		r = fault_set(fault, -EIO, "cannot write the key %s: %s", path, strerror(errno));
	close(file);
	return r;
}

static pid_t start_daemon(const struct cluster *cluster, uint32_t node, const char *key_path,
			  const cpu_set_t *cpus, struct fault *fault)
{
	char program[PATH_MAX], dir[PATH_MAX], log_path[PATH_MAX], name[32];
	const char *argv[16 + 2 * LAUNCH_MAX_SETTINGS] = {
		find_daemon(program), "--dir",	dir,	 "--listen", loopback_to_listen_on(),
		"--key-file",	      key_path, "--set", name,
	};
	/* In a group of its own, a daemon misses the terminal's Ctrl-C and outlasts its ranks. */
	struct process_spec spec = { .argv = (char *const *)argv, .cpus = cpus };
	size_t count = 0;
	pid_t pid;

	snprintf(name, sizeof(name), "node.name=n%u", node);
	node_path(cluster, node, "", dir);
	node_path(cluster, node, ".log", log_path);
	while (argv[count])
		count++;
	for (uint32_t i = 0; i < cluster->launch->setting_count; i++) {
		argv[count++] = "--set";
		argv[count++] = cluster->launch->settings[i];
	}
	spec.output = create_file(log_path, fault);
	if (spec.output < 0)
		return spec.output;
	pid = process_start(&spec, fault);
	close(spec.output);
	if (pid == -ENOENT)
		fault_append(fault, "; set RAIL_DAEMON to the path of raild");
	return pid;
}

int cluster_start(struct cluster *cluster, const struct cpu_list *cpus, struct fault *fault)
{
	uint32_t nodes = cluster->launch->nodes;
	char key_path[PATH_MAX];
	int r;

	snprintf(key_path, sizeof(key_path), "%s/key", cluster->dir);
	r = write_key(key_path, fault);
	if (r < 0)
		return r;
	for (uint32_t node = 0; node < nodes; node++) {
		cpu_set_t share;
		pid_t pid;

		if (cpus)
			share = placement_node_cpus(cpus, nodes, node);
		pid = start_daemon(cluster, node, key_path, cpus ? &share : NULL, fault);
		if (pid < 0)
			return pid;
		cluster->daemons[node] = pid;
	}
	return 0;
}

bool cluster_is_ready(const struct cluster *cluster)
{
	char path[PATH_MAX];

	for (uint32_t node = 0; node < cluster->launch->nodes; node++) {
		node_path(cluster, node, "/" CLIENT_SOCKET_NAME, path);
		if (access(path, F_OK) < 0)
			return false;
	}
	return true;
}

/* A daemon that listens on every address is reached on loopback: all ranks are on this host. */
static int reachable_address(const char *listen, char text[ADDRESS_TEXT_BYTES], struct fault *fault)
{
	struct address address;
	int r = address_resolve(listen, &address, 1, fault);

	if (r < 0)
		return r;
	if (!address_is_wildcard(&address))
		address_format(&address, text);
	else
		snprintf(text, ADDRESS_TEXT_BYTES, "%s:%u",
			 address.version == 4 ? "127.0.0.1" : "[::1]", address.port);
	return 0;
}

int cluster_root(const struct cluster *cluster, char root[ADDRESS_TEXT_BYTES], struct fault *fault)
{
	const char *listen;
	char dir[PATH_MAX];
	json_t *status;
	int r;

	cluster_node_dir(cluster, 0, dir);
	r = status_query(dir, STATUS_TIMEOUT_S, &status, fault);
	if (r < 0)
		return r;
	root[0] = '\0';
	if (json_unpack(status, "{s{s[s]}}", "node", "listen", &listen) == 0)
		r = reachable_address(listen, root, fault);
	json_decref(status);
	return r;
}

static void show_log(struct cluster *cluster, uint32_t node)
{
	char path[PATH_MAX], line[2048];
	FILE *log;

	node_path(cluster, node, ".log", path);
	log = fopen(path, "re");
	if (!log)
		return;
	fseeko(log, cluster->log_shown[node], SEEK_SET);
	while (fgets(line, sizeof(line), log)) {
		line[strcspn(line, "\n")] = '\0';
		text_make_printable(line);
		fprintf(stderr, "[n%u] %s\n", node, line);
	}
	cluster->log_shown[node] = ftello(log);
	fclose(log);
}

void cluster_show_logs(struct cluster *cluster)
{
	if (cluster->launch->shared_dir)
		return;
	for (uint32_t node = 0; node < cluster->launch->nodes; node++)
		show_log(cluster, node);
}
