#include "daemon/gpus/nearness.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct pci_place {
	char path[PATH_MAX];
	const char *bridges; /* the end of the path, from its root complex on; or empty */
	long numa_node;	     /* negative if unknown */
};

static long read_numa_node(const char *device)
{
	char path[PATH_MAX + 16], text[16] = "-1";
	FILE *file;

	snprintf(path, sizeof(path), "%s/numa_node", device);
	file = fopen(path, "re");
	if (!file)
		return -1;
	if (!fgets(text, sizeof(text), file))
		strcpy(text, "-1");
	fclose(file);
	return strtol(text, NULL, 10);
}

static void find_place(struct pci_place *place, const char *link)
{
	const char *devices = realpath(link, place->path) ? strstr(place->path, "/devices/") : NULL;
	const char *complex = devices ? strstr(devices, "/pci") : NULL;

	place->bridges = complex ? complex : "";
	place->numa_node = devices ? read_numa_node(place->path) : -1;
}

static uint32_t closeness(const struct pci_place *one, const struct pci_place *other)
{
	uint32_t shared = 0;

	for (size_t i = 0; one->bridges[i] && one->bridges[i] == other->bridges[i]; i++)
		shared += i && one->bridges[i] == '/';
	return 2 * shared + (one->numa_node >= 0 && one->numa_node == other->numa_node);
}

uint32_t nearest_nics(const char *root, const char *pci_address, const char *const *nics,
		      uint32_t count)
{
	uint32_t nearest = 0, best = 0;
	struct pci_place gpu, nic;
	char link[PATH_MAX];

	snprintf(link, sizeof(link), "%s/bus/pci/devices/%s", root, pci_address);
	find_place(&gpu, link);
	for (uint32_t i = 0; i < count; i++) {
		uint32_t score;

		if (!nics[i])
			continue;
		snprintf(link, sizeof(link), "%s/class/infiniband/%s/device", root, nics[i]);
		find_place(&nic, link);
		score = closeness(&gpu, &nic);
		if (score > best)
			nearest = 0;
		best = MAX(best, score);
		nearest |= score == best ? 1U << i : 0;
	}
	return nearest;
}
