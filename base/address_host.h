/* The host part of an address. Private to base/address*.c. */
#pragma once

#include <arpa/inet.h>
#include <string.h>

#include "base/address.h"

static inline bool same_host(const struct address *a, const struct address *b)
{
	return a->version == b->version && !memcmp(a->bytes, b->bytes, a->version == 4 ? 4 : 16);
}

static inline bool is_link_local(const struct address *address)
{
	if (address->version == 4)
		return address->bytes[0] == 169 && address->bytes[1] == 254;
	return address->bytes[0] == 0xfe && (address->bytes[1] & 0xc0) == 0x80;
}

static inline const char *format_host(const struct address *address, char text[INET6_ADDRSTRLEN])
{
	return inet_ntop(address->version == 4 ? AF_INET : AF_INET6, address->bytes, text,
			 INET6_ADDRSTRLEN);
}
