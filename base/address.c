/* Addresses as plain data. Any thread. */
#include "base/address.h"

#include <stdio.h>
#include <string.h>

#include "base/address_host.h"

bool address_is_loopback(const struct address *address)
{
	if (address->version == 4)
		return address->bytes[0] == IN_LOOPBACKNET;
	return address->version == 6 && !memcmp(address->bytes, &in6addr_loopback, 16);
}

bool address_is_wildcard(const struct address *address)
{
	return address->version &&
	       same_host(address, &(struct address){ .version = address->version });
}

const char *address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES])
{
	char host[INET6_ADDRSTRLEN];

	if (address->version == 4 || address->version == 6)
		snprintf(text, ADDRESS_TEXT_BYTES, address->version == 4 ? "%s:%u" : "[%s]:%u",
			 format_host(address, host), address->port);
	else
		snprintf(text, ADDRESS_TEXT_BYTES, "none");
	return text;
}

socklen_t address_to_socket(const struct address *address, struct sockaddr_storage *socket)
{
	struct sockaddr_in v4 = { .sin_family = AF_INET, .sin_port = htons(address->port) };
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6, .sin6_port = htons(address->port) };

	memset(socket, 0, sizeof(*socket));
	if (address->version == 4) {
		memcpy(&v4.sin_addr, address->bytes, sizeof(v4.sin_addr));
		memcpy(socket, &v4, sizeof(v4));
		return sizeof(v4);
	}
	if (address->version == 6) {
		memcpy(&v6.sin6_addr, address->bytes, sizeof(v6.sin6_addr));
		memcpy(socket, &v6, sizeof(v6));
		return sizeof(v6);
	}
	return 0;
}

struct address address_from_socket(const struct sockaddr *socket)
{
	struct address address = { 0 };

	if (socket->sa_family == AF_INET) {
		struct sockaddr_in v4;

		memcpy(&v4, socket, sizeof(v4));
		address.version = 4;
		address.port = ntohs(v4.sin_port);
		memcpy(address.bytes, &v4.sin_addr, 4);
	} else if (socket->sa_family == AF_INET6) {
		struct sockaddr_in6 v6;

		memcpy(&v6, socket, sizeof(v6));
		address.version = IN6_IS_ADDR_V4MAPPED(&v6.sin6_addr) ? 4 : 6;
		address.port = ntohs(v6.sin6_port);
		if (address.version == 4)
			memcpy(address.bytes, &v6.sin6_addr.s6_addr[12], 4);
		else
			memcpy(address.bytes, &v6.sin6_addr, 16);
	}
	return address;
}
