/* nearest SYSFS PCI_ADDRESS NIC...: prints the nearest of the NICs. */
#include <stdio.h>

#include "daemon/gpus/nearness.h"

int main(int argc, char **argv)
{
	const char *const *nics = (const char *const *)argv + 3;
	const char *separator = "";

	if (argc < 4)
		return 2;
	for_each_bit(nic, nearest_nics(argv[1], argv[2], nics, (uint32_t)argc - 3)) {
		printf("%s%s", separator, nics[nic]);
		separator = " ";
	}
	return 0;
}
