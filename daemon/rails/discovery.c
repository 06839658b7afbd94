/* Any attribute may be missing or fail to read, and then what it tells is unknown. */
#include "daemon/rails/discovery.h"

#include <ctype.h>
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <net/if.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "ini/values.h"

#define ATTRIBUTE_BYTES 4096
#define AMAZON_VENDOR 0x1d0f
#define NODE_TYPE_CA 1
#define DEVICE "%s/class/infiniband/%s"
#define PORT DEVICE "/ports/%u"
#define INTERFACE "%s/class/net/%s"

/* Returns the first line, inside `text`; empty if there is none. */
static PRINTF_LIKE(2, 3) char *attribute(char text[ATTRIBUTE_BYTES], const char *format, ...)
{
	char path[PATH_MAX];
	va_list arguments;
	ssize_t length = 0;
	int fd;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	fd = open(path, O_RDONLY | O_CLOEXEC);
	if (fd >= 0) {
		length = read(fd, text, ATTRIBUTE_BYTES - 1);
		close(fd);
	}
	text[MAX(length, 0)] = '\0';
	*strchrnul(text, '\n') = '\0';
	return text;
}

static long number_or(const char *text, long unknown)
{
	char *end;
	long number = strtol(text, &end, 0);

	return end == text ? unknown : number;
}

static int is_visible(const struct dirent *entry)
{
	return entry->d_name[0] != '.';
}

struct listing {
	struct dirent **entries;
	int count;
};

/* In the order that people count in: mlx5_2 before mlx5_10. */
static PRINTF_LIKE(1, 2) struct listing list_directory(const char *format, ...)
{
	struct listing listing = { 0 };
	char path[PATH_MAX];
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(path, sizeof(path), format, arguments);
	va_end(arguments);
	listing.count = scandir(path, &listing.entries, is_visible, versionsort);
	return listing;
}

static void listing_free(struct listing *listing)
{
	for (int i = 0; i < listing->count; i++)
		free(listing->entries[i]);
	free(listing->entries);
}

/* From a number in `unit`, which ends at a space: "2.5 Gb/sec (1X SDR)", or "-1" for unknown. */
static uint64_t parse_rate(const char *text, const char *unit)
{
	static const struct config_range range = { QUANTITY_BITS_PER_S, 1000, BIT(50), NULL };
	struct fault unused;
	uint64_t rate = 0;
	char spelt[48];

	snprintf(spelt, sizeof(spelt), "%.*s%s", (int)MIN(strcspn(text, " "), 32), text, unit);
	config_parse_number(spelt, &range, &rate, &unused);
	return rate;
}

static void set_state(struct nic_port *port, const char *word)
{
	text_copy(port->state, sizeof(port->state), *word ? word : "unknown");
	for (char *at = port->state; *at; at++)
		*at = (char)tolower((unsigned char)*at);
}

static void refresh_rdma(struct nic_port *port, const char *root)
{
	char text[ATTRIBUTE_BYTES];

	attribute(text, PORT "/state", root, port->device, port->number); /* "4: ACTIVE" */
	set_state(port, text + strspn(text, "0123456789: "));
	attribute(text, PORT "/rate", root, port->device, port->number);
	/* A port that is down shows a made-up rate. */
	port->bits_per_s = strcmp(port->state, "down") ? parse_rate(text, "gbit") : 0;
}

/* sysfs shows the network namespace of whoever mounted it, which may not be ours. */
static bool is_our_interface(const char *root, const char *name)
{
	char text[ATTRIBUTE_BYTES];
	long ours = if_nametoindex(name);

	return number_or(attribute(text, INTERFACE "/ifindex", root, name), ours) == ours;
}

static void refresh_interface(struct nic_port *port, const char *root)
{
	char text[ATTRIBUTE_BYTES];

	port->bits_per_s = 0;
	set_state(port, "");
	if (!is_our_interface(root, port->device))
		return;
	set_state(port, attribute(text, INTERFACE "/operstate", root, port->device));
	/* Loopback and tunnels have a carrier, and never a known state. */
	if (!strcmp(port->state, "up") ||
	    (!strcmp(port->state, "unknown") &&
	     number_or(attribute(text, INTERFACE "/carrier", root, port->device), 0) == 1))
		set_state(port, "active");
	port->bits_per_s =
		parse_rate(attribute(text, INTERFACE "/speed", root, port->device), "mbit");
}

void nic_port_refresh(struct nic_port *port, const char *root)
{
	if (port->kind == NIC_INTERFACE)
		refresh_interface(port, root);
	else
		refresh_rdma(port, root);
}

/* Returns whether it found the bus device at class/CLASS/NAME/`device`. */
static bool locate(struct nic_port *port, const char *root, const char *class, const char *name,
		   const char *device)
{
	char text[ATTRIBUTE_BYTES];
	bool found = *attribute(text, "%s/class/%s/%s/%s/numa_node", root, class, name, device);

	port->numa_node = (int)CLAMP(number_or(text, NUMA_UNKNOWN), NUMA_UNKNOWN, INT_MAX);
	if (!*attribute(text, "%s/class/%s/%s/%s/local_cpulist", root, class, name, device))
		attribute(text, "%s/devices/system/node/node%d/cpulist", root, port->numa_node);
	if (!config_parse_cpus(text, &port->near_cpus))
		CPU_ZERO(&port->near_cpus);
	return found;
}

/* A virtio interface's device sits one level below the PCI function. */
static void locate_interface(struct nic_port *port, const char *root, const char *name)
{
	port->numa_node = NUMA_UNKNOWN;
	if (is_our_interface(root, name) && !locate(port, root, "net", name, "device"))
		locate(port, root, "net", name, "device/..");
}

void discover_interface(struct nic_port *port, const char *root, const char *name)
{
	*port = (struct nic_port){ .kind = NIC_INTERFACE };
	text_copy(port->device, sizeof(port->device), name);
	refresh_interface(port, root);
	locate_interface(port, root, name);
}

static enum nic_kind classify(const struct nic_port *port, const char *root)
{
	char text[ATTRIBUTE_BYTES];

	/* udev renames devices, so the name tells nothing. */
	if (number_or(attribute(text, DEVICE "/device/vendor", root, port->device), 0) ==
	    AMAZON_VENDOR)
		return NIC_EFA;
	if (number_or(attribute(text, DEVICE "/node_type", root, port->device), 0) != NODE_TYPE_CA)
		return NIC_OTHER;
	attribute(text, PORT "/link_layer", root, port->device, port->number);
	return !strcmp(text, "InfiniBand") ? NIC_INFINIBAND
	       : !strcmp(text, "Ethernet") ? NIC_ROCE
					   : NIC_OTHER;
}

static void discover_port(struct nic_port *port, const char *root, const char *device,
			  uint32_t number)
{
	char parent[ATTRIBUTE_BYTES];

	*port = (struct nic_port){ .number = number };
	text_copy(port->device, sizeof(port->device), device);
	port->kind = classify(port, root);
	refresh_rdma(port, root);
	/* A software device is wherever its interface is. */
	if (!locate(port, root, "infiniband", device, "device") &&
	    *attribute(parent, DEVICE "/parent", root, device))
		locate_interface(port, root, parent);
}

void discover_rdma(struct inventory *inventory, const char *root)
{
	struct listing devices = list_directory("%s/class/infiniband", root);

	inventory->root = root;
	inventory->count = 0;
	for (int i = 0; i < devices.count; i++) {
		const char *device = devices.entries[i]->d_name;
		struct listing ports = list_directory(DEVICE "/ports", root, device);

		for (int j = 0; j < ports.count && inventory->count < MAX_NIC_PORTS; j++) {
			long number = number_or(ports.entries[j]->d_name, 0);

			if (number > 0 && number <= UINT8_MAX)
				discover_port(&inventory->ports[inventory->count++], root, device,
					      (uint32_t)number);
		}
		listing_free(&ports);
	}
	listing_free(&devices);
}

/* The GID table covers VLANs and bonds too. It has holes, which fail to read. */
static bool has_gid_on(const struct nic_port *port, const char *root, const char *interface)
{
	struct listing gids =
		list_directory(PORT "/gid_attrs/ndevs", root, port->device, port->number);
	char text[ATTRIBUTE_BYTES];
	bool found = false;

	for (int i = 0; i < gids.count && !found; i++)
		found = !strcmp(attribute(text, PORT "/gid_attrs/ndevs/%s", root, port->device,
					  port->number, gids.entries[i]->d_name),
				interface);
	listing_free(&gids);
	return found;
}

bool nic_port_carries(const struct nic_port *port, const char *root, const char *interface)
{
	char text[ATTRIBUTE_BYTES];

	if (!*interface)
		return false;
	attribute(text, DEVICE "/device/net/%s/dev_port", root, port->device, interface);
	return number_or(text, -1) + 1 == port->number ||
	       !strcmp(attribute(text, DEVICE "/parent", root, port->device), interface) ||
	       has_gid_on(port, root, interface);
}

bool nic_port_is_active(const struct nic_port *port)
{
	return !strcmp(port->state, "active");
}

const char *nic_kind_name(enum nic_kind kind)
{
	static const char *const names[] = {
		[NIC_INTERFACE] = "interface", [NIC_INFINIBAND] = "infiniband",
		[NIC_ROCE] = "roce",	       [NIC_EFA] = "efa",
		[NIC_OTHER] = "other",
	};

	return names[kind];
}
