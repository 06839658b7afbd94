#include "tools/doctor/key.h"

#include <errno.h>
#include <pwd.h>
#include <sodium.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/util.h"
#include "tools/doctor/facts.h"

int key_fingerprint(const char *path, struct fingerprint *fingerprint)
{
	uint8_t key[CLUSTER_KEY_BYTES] = { 0 }, hash[crypto_generichash_BYTES];
	FILE *file = fopen(path, "re");
	struct fault fault;
	int r;

	if (!file)
		return -errno;
	r = key_file_read(file, key, &fault);
	fclose(file);
	crypto_generichash(hash, sizeof(hash), key, sizeof(key), NULL, 0);
	sodium_bin2hex(fingerprint->text, sizeof(fingerprint->text), hash, KEY_FINGERPRINT_BYTES);
	sodium_memzero(key, sizeof(key));
	return r;
}

/* By its owner and mode alone. True where there is no such user. */
static bool service_may_read(const struct stat *status)
{
	const struct passwd *user = getpwnam(SERVICE_USER);

	if (!user)
		return true;
	return status->st_mode & (status->st_uid == user->pw_uid   ? S_IRUSR
				  : status->st_gid == user->pw_gid ? S_IRGRP
								   : S_IROTH);
}

json_t *key_describe(const char *path)
{
	struct fingerprint fingerprint;
	struct stat status;
	int r;

	if (stat(path, &status) < 0) {
		r = errno;
		return json_pack("{so si}", "path", printable(path), "errno", r);
	}
	/* Reading a pipe would take the key from whoever it was meant for. */
	if (!S_ISREG(status.st_mode))
		return json_pack("{so si}", "path", printable(path), "errno",
				 S_ISDIR(status.st_mode) ? EISDIR : ESPIPE);
	r = key_fingerprint(path, &fingerprint);
	return json_pack("{so si si sI sb ss?}", "path", printable(path), "errno", -r, "mode",
			 (int)(status.st_mode & ALLPERMS), "bytes", (json_int_t)status.st_size,
			 "service_may_read", service_may_read(&status), "fingerprint",
			 r < 0 ? NULL : fingerprint.text);
}
