/* IPv4 and IPv6 endpoints as plain data, fit for ids and the wire. */
#pragma once

#include <sys/socket.h>

#include "base/fault.h"

/* Where daemons listen, and joins from the environment meet, unless told otherwise. */
#define DEFAULT_PORT 7477
#define ADDRESS_TEXT_BYTES 72

struct address {
	uint8_t version;    /* 4 or 6; zero for none */
	uint8_t port_given; /* the text that it came from had a port */
	uint16_t port;
	uint8_t bytes[16];
};

/*
 * Reads HOST, HOST:PORT, IPV6 or [IPV6]:PORT, and returns how many addresses it stored, at least
 * one. Without a port they get DEFAULT_PORT. A name is looked up, which blocks.
 */
int address_resolve(const char *text, struct address *addresses, size_t max, struct fault *fault);
/* The same for a place to listen, where HOST may also be an interface that is up. */
int address_resolve_local(const char *text, struct address *address, struct fault *fault);
/* This host's addresses that other hosts may reach, likeliest first: no loopback, no link-local,
 * no interface that is down, and bridges last. Returns how many it stored, with port zero. */
int address_list_external(struct address *addresses, size_t max);

bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
/* Loopback, or assigned to one of this host's interfaces. */
bool address_is_own(const struct address *address);

/* "10.0.0.1:7477" or "[::1]:7477". Returns `text`. */
const char *address_format(const struct address *address, char text[ADDRESS_TEXT_BYTES]);
socklen_t address_to_socket(const struct address *address, struct sockaddr_storage *socket);
/* An IPv4 address that a dual-stack socket shows as IPv6 comes out as IPv4. */
struct address address_from_socket(const struct sockaddr *socket);
