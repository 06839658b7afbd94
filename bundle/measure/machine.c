/* Says which GPUs and which driver the other steps will find. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/utsname.h>

#include "base/text.h"
#include "bundle/lines.h"
#include "bundle/measure/rig.h"

/* The first word of the form 570.86.15, where the kernel module says what it is. */
static json_t *driver_release(void)
{
	FILE *file = driver_is_stand_in() ? NULL : fopen("/proc/driver/nvidia/version", "re");
	json_t *release = NULL;
	char word[64];

	while (file && !release && fscanf(file, "%63s", word) == 1)
		if (strchr(word, '.') && !word[strspn(word, "0123456789.")])
			release = json_string(word);
	if (file)
		fclose(file);
	return release ? release : json_string("unknown");
}

static json_t *describe_gpu(int ordinal)
{
	struct gpu_info info;

	must(gpu_describe(ordinal, &info, &step_fault));
	text_make_printable(info.name);
	return json_pack("{s:s,s:s,s:i,s:i,s:I,s:b,s:b,s:b,s:b,s:b,s:b,s:i}", "name", info.name,
			 "pci_address", info.pci_address, "architecture", info.architecture,
			 "multiprocessors", info.multiprocessors, "memory_bytes",
			 (json_int_t)info.memory_bytes, "exclusive", info.is_exclusive, "vmm",
			 info.has_vmm, "dmabuf", info.has_dmabuf, "rdma", info.has_rdma,
			 "host_atomics", info.has_host_atomics, "reaches_gpu_0",
			 gpu_can_reach(ordinal, 0), "rdma_ordering", info.rdma_ordering);
}

void describe_machine(void)
{
	const int count = must(gpu_count(&step_fault));
	json_t *gpus = json_array(), *machine;
	struct utsname system;
	int version;

	for (int ordinal = 0; ordinal < count; ordinal++)
		json_array_append_new(gpus, describe_gpu(ordinal));
	CUDA(cuDriverGetVersion, &version);
	uname(&system);
	text_make_printable(system.release);
	machine = json_pack("{s:b,s:o,s:o,s:s,s:o}", "stand_in", driver_is_stand_in(), "driver",
			    driver_release(), "cuda",
			    json_sprintf("%d.%d", version / 1000, version % 1000 / 10), "linux",
			    system.release, "gpus", gpus);
	fputs(MACHINE_PREFIX, stdout);
	json_dumpf(machine, stdout, JSON_COMPACT);
	putchar('\n');
	json_decref(machine);
}
