/* The facts about RDMA devices and GPUs. Any attribute may be missing or fail to read. */
#include <arpa/inet.h>
#include <ctype.h>
#include <dlfcn.h>
#include <errno.h>
#include <glob.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "gpu/driver.h"
#include "tools/doctor/facts.h"

#define AMAZON_VENDOR "0x1d0f"
#define NVIDIA_VENDOR "0x10de"
#define DISPLAY_CLASS "0x03"
#define MOST_PORTS 128

/* The caller frees it with globfree(). */
static PRINTF_LIKE(1, 2) glob_t find(const char *format, ...)
{
	char pattern[PATH_MAX];
	glob_t found = { 0 };
	va_list arguments;

	va_start(arguments, format);
	vsnprintf(pattern, sizeof(pattern), format, arguments);
	va_end(arguments);
	glob(pattern, 0, NULL, &found);
	return found;
}

static const char *last_name(const char *path)
{
	return strrchr(path, '/') + 1;
}

/* The table has holes, which read as zeros or not at all. */
static json_t *describe_gids(const char *port)
{
	glob_t entries = find("%s/gids/*", port);
	int valid = 0, routable = 0;

	for (size_t i = 0; i < entries.gl_pathc; i++) {
		const char *path = entries.gl_pathv[i];
		char text[ATTRIBUTE_BYTES];
		struct in6_addr gid;

		if (inet_pton(AF_INET6, attribute(text, "%s", path), &gid) != 1 ||
		    !(gid.s6_addr32[2] | gid.s6_addr32[3]))
			continue;
		valid++;
		attribute(text, "%s/gid_attrs/types/%s", port, last_name(path));
		routable += !IN6_IS_ADDR_LINKLOCAL(&gid) && !strcmp(text, "RoCE v2");
	}
	globfree(&entries);
	return json_pack("{si si}", "valid", valid, "routable", routable);
}

static void add_device_file(json_t *port, const char *sysfs, const char *device)
{
	glob_t all = find("%s/class/infiniband_verbs/uverbs*", sysfs);
	char text[ATTRIBUTE_BYTES], path[PATH_MAX];

	for (size_t i = 0; i < all.gl_pathc; i++) {
		if (strcmp(attribute(text, "%s/ibdev", all.gl_pathv[i]), device) != 0)
			continue;
		snprintf(path, sizeof(path), "/dev/infiniband/%s", last_name(all.gl_pathv[i]));
		json_object_set_new(port, "file", printable(path));
		json_object_set_new(port, "file_errno", json_integer(device_errno(path)));
	}
	globfree(&all);
}

static const char *kind_of(const char *device, const char *port)
{
	char text[ATTRIBUTE_BYTES];

	if (!strcmp(attribute(text, "%s/device/vendor", device), AMAZON_VENDOR))
		return "efa";
	if (strtol(attribute(text, "%s/node_type", device), NULL, 10) != 1)
		return "other";
	attribute(text, "%s/link_layer", port);
	return !strcmp(text, "InfiniBand") ? "infiniband"
	       : !strcmp(text, "Ethernet") ? "roce"
					   : "other";
}

static json_t *describe_port(const char *sysfs, const char *device, const char *path)
{
	json_t *port = json_pack("{so si ss so}", "device", printable(last_name(device)), "port",
				 (int)strtol(last_name(path), NULL, 10), "kind",
				 kind_of(device, path), "gids", describe_gids(path));
	char text[ATTRIBUTE_BYTES], *state = attribute(text, "%s/state", path); /* "4: ACTIVE" */

	state += strspn(state, "0123456789: ");
	for (char *at = state; *at; at++)
		*at = (char)tolower((unsigned char)*at);
	json_object_set_new(port, "state", printable(*state ? state : "unknown"));
	json_object_set_new(port, "lid",
			    json_integer(strtol(attribute(text, "%s/lid", path), NULL, 0)));
	add_device_file(port, sysfs, last_name(device));
	return port;
}

json_t *facts_of_rdma(const char *sysfs)
{
	glob_t devices = find("%s/class/infiniband/*", sysfs);
	json_t *ports = json_array();
	bool any;

	for (size_t i = 0; i < devices.gl_pathc; i++) {
		const char *device = devices.gl_pathv[i];
		glob_t numbers = find("%s/ports/*", device);

		for (size_t j = 0; j < numbers.gl_pathc && json_array_size(ports) < MOST_PORTS; j++)
			json_array_append_new(ports,
					      describe_port(sysfs, device, numbers.gl_pathv[j]));
		globfree(&numbers);
	}
	globfree(&devices);
	any = json_array_size(ports) > 0;
	return json_pack("{so sb}", "ports", ports, "library",
			 any && has_library("libibverbs.so.1"));
}

static int count_gpus(const char *sysfs)
{
	glob_t devices = find("%s/bus/pci/devices/*", sysfs);
	char text[ATTRIBUTE_BYTES];
	int count = 0;

	for (size_t i = 0; i < devices.gl_pathc; i++)
		count +=
			!strcmp(attribute(text, "%s/vendor", devices.gl_pathv[i]), NVIDIA_VENDOR) &&
			!strncmp(attribute(text, "%s/class", devices.gl_pathv[i]), DISPLAY_CLASS,
				 strlen(DISPLAY_CLASS));
	globfree(&devices);
	return count;
}

/* It makes no context, and so takes no GPU memory or time from jobs. */
static void ask_driver(json_t *gpus)
{
	struct gpu_driver_report report;

	if (gpu_driver_examine(&report))
		json_object_update_new(gpus, json_pack("{si si si sb}", "result", report.result,
						       "version", report.version, "usable",
						       report.devices, "unbuilt", !gpu_is_built()));
}

/* A sandbox may show a GPU's device files and no PCI bus. */
json_t *facts_of_cuda(const char *sysfs)
{
	int code = device_errno("/dev/nvidiactl");
	bool is_present = count_gpus(sysfs) || code != ENOENT;
	json_t *gpus = json_pack("{sb si}", "present", is_present, "file_errno", code);

	if (is_present)
		ask_driver(gpus);
	return gpus;
}
