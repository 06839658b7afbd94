/* Address text, name look-ups and this host's interfaces. Any thread that may block. */
#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include <linux/ethtool.h>
#include <linux/if.h>
#include <linux/sockios.h>

#include "base/address_host.h"

#define HOST_BYTES 256
#define DIGITS "0123456789"
#define NAME_ADDRESSES 32
#define FORMS "write HOST, HOST:PORT, IPV6 or [IPV6]:PORT"

/* Address text taken apart. */
struct endpoint {
	char host[HOST_BYTES];
	bool bracketed;
	bool port_given;
	uint16_t port;
};

/* Such an address means nothing without an interface index, which differs from host to host. */
static bool needs_scope(const struct address *address)
{
	return address->version == 6 && is_link_local(address);
}

/* ---- Text and names ---- */

static bool consists_of(const char *text, const char *characters)
{
	return *text && !text[strspn(text, characters)];
}

static int endpoint_parse(const char *text, struct endpoint *endpoint, struct fault *fault)
{
	const char *host = text, *end = strchrnul(text, ':'), *rest;

	*endpoint = (struct endpoint){ .bracketed = *text == '[', .port = DEFAULT_PORT };
	if (endpoint->bracketed)
		end = strchr(++host, ']');
	else if (*end && strchr(end + 1, ':'))
		end += strlen(end);
	rest = end && endpoint->bracketed ? end + 1 : end;
	if (!end || end == host || end - host >= HOST_BYTES || (*rest && *rest != ':') ||
	    strpbrk(text, " \t,/"))
		return fault_set(fault, -EINVAL, "\"%.100s\" is not an address; " FORMS, text);
	memcpy(endpoint->host, host, (size_t)(end - host));

	if (*rest++ == ':') {
		unsigned long port = strtoul(rest, NULL, 10);

		if (!consists_of(rest, DIGITS) || port > UINT16_MAX)
			return fault_set(fault, -EINVAL,
					 "the port in \"%.100s\" is not a number from 0 to 65535",
					 text);
		endpoint->port = (uint16_t)port;
		endpoint->port_given = true;
	}
	return 0;
}

static struct address endpoint_at(const struct endpoint *endpoint, struct address address)
{
	address.port = endpoint->port;
	address.port_given = endpoint->port_given;
	return address;
}

/* Meant as a number, even if a bad one: such text is never sent to a name server. */
static bool looks_numeric(const struct endpoint *endpoint)
{
	struct in_addr unused;

	return endpoint->bracketed || strchr(endpoint->host, ':') ||
	       consists_of(endpoint->host, DIGITS ".") || inet_aton(endpoint->host, &unused);
}

static int refuse_link_local(const char *host, struct fault *fault)
{
	return fault_set(fault, -EINVAL,
			 "%s is link-local, and other hosts cannot use such an IPv6 address as it "
			 "is; use a global or unique local (fd00::/8) one",
			 host);
}

/* Stricter than getaddrinfo(), which reads "7477" and "10.1" as IPv4 addresses. */
static int parse_numeric(const struct endpoint *endpoint, struct address *address,
			 struct fault *fault)
{
	struct sockaddr_in6 v6 = { .sin6_family = AF_INET6 };
	struct address parsed = { .version = 4 };
	char host[HOST_BYTES];
	bool valid;

	memcpy(host, endpoint->host, sizeof(host));
	*strchrnul(host, '%') = '\0';
	if (inet_pton(AF_INET6, host, &v6.sin6_addr) == 1) {
		parsed = address_from_socket((struct sockaddr *)&v6);
		if (needs_scope(&parsed))
			return refuse_link_local(endpoint->host, fault);
		valid = !strchr(endpoint->host, '%');
	} else {
		valid = inet_pton(AF_INET, endpoint->host, parsed.bytes) == 1;
	}
	if (!valid)
		return fault_set(fault, -EINVAL, "\"%s\" is not an IPv4 or IPv6 address; " FORMS,
				 endpoint->host);
	*address = endpoint_at(endpoint, parsed);
	return 1;
}

static bool contains(const struct address *addresses, size_t count, const struct address *address)
{
	for (size_t i = 0; i < count; i++)
		if (same_host(&addresses[i], address))
			return true;
	return false;
}

/* Without AI_ADDRCONFIG, which hides localhost where loopback is the only interface. The resolver
 * already sorts addresses with no route last. */
static int look_up(const struct endpoint *endpoint, struct address *addresses, size_t max,
		   struct fault *fault)
{
	struct addrinfo hints = { .ai_socktype = SOCK_STREAM }, *results;
	int r = getaddrinfo(endpoint->host, NULL, &hints, &results);
	size_t count = 0;

	if (r)
		return fault_set(fault, -ENXIO, "cannot look up \"%s\": %s", endpoint->host,
				 r == EAI_SYSTEM ? strerror(errno) : gai_strerror(r));
	for (const struct addrinfo *at = results; at && count < max; at = at->ai_next) {
		struct address address = address_from_socket(at->ai_addr);

		if (!needs_scope(&address) && !contains(addresses, count, &address))
			addresses[count++] = endpoint_at(endpoint, address);
	}
	freeaddrinfo(results);
	return count ? (int)count : refuse_link_local(endpoint->host, fault);
}

int address_resolve(const char *text, struct address *addresses, size_t max, struct fault *fault)
{
	struct endpoint endpoint;
	int r = endpoint_parse(text, &endpoint, fault);

	if (r < 0)
		return r;
	if (looks_numeric(&endpoint))
		return parse_numeric(&endpoint, addresses, fault);
	return look_up(&endpoint, addresses, max, fault);
}

/* ---- Interfaces ---- */

static struct address entry_address(const struct ifaddrs *entry)
{
	return entry->ifa_addr ? address_from_socket(entry->ifa_addr) : (struct address){ 0 };
}

/* Why the interface cannot carry traffic, or NULL. IFF_RUNNING alone lags behind a new carrier. */
static const char *entry_trouble(const struct ifaddrs *entry)
{
	if (!(entry->ifa_flags & IFF_UP))
		return "is down";
	return entry->ifa_flags & (IFF_RUNNING | IFF_LOWER_UP) ? NULL : "is down (no carrier)";
}

static const struct ifaddrs *find_name(const struct ifaddrs *entry, const char *name)
{
	while (entry && strcmp(entry->ifa_name, name) != 0)
		entry = entry->ifa_next;
	return entry;
}

static const struct ifaddrs *find_address(const struct ifaddrs *entry,
					  const struct address *address)
{
	for (; entry; entry = entry->ifa_next) {
		struct address assigned = entry_address(entry);

		if (assigned.version && same_host(&assigned, address))
			break;
	}
	return entry;
}

/* The first IPv4 address, else the first usable IPv6 one, else a link-local one, else none. */
static struct address interface_address(const struct ifaddrs *entry, const char *name)
{
	struct address best = { 0 };

	for (; (entry = find_name(entry, name)); entry = entry->ifa_next) {
		struct address address = entry_address(entry);

		if (address.version == 4 && !is_link_local(&address))
			return address;
		if (address.version && (!best.version || needs_scope(&best)))
			best = address;
	}
	return best;
}

/* Those that work come first, because a long list is cut. */
static int append_interfaces(const struct ifaddrs *entries, struct fault *fault)
{
	const char *separator = "; the interfaces here are ";

	for (int working = 1; working >= 0; working--) {
		for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
			struct address address = interface_address(entries, entry->ifa_name);
			char host[INET6_ADDRSTRLEN];
			const char *state = entry_trouble(entry)    ? "down"
					    : !address.version	    ? "no address"
					    : needs_scope(&address) ? "link-local only"
								    : NULL;

			if (find_name(entries, entry->ifa_name) != entry || working != !state)
				continue;
			fault_append(fault, "%s%s (%s)", separator, entry->ifa_name,
				     state ? state : format_host(&address, host));
			separator = ", ";
		}
	}
	return fault->code;
}

static int use_interface(const struct ifaddrs *entries, const struct endpoint *endpoint,
			 struct address *address, struct fault *fault)
{
	struct address found = interface_address(entries, endpoint->host);
	const char *trouble = entry_trouble(find_name(entries, endpoint->host));
	int code = trouble ? -ENETDOWN : -EADDRNOTAVAIL;

	if (!trouble && !found.version)
		trouble = "has no address";
	if (!trouble && needs_scope(&found))
		trouble = "has no address but a link-local IPv6 one, which other hosts cannot use";
	if (trouble) {
		fault_set(fault, code, "interface %s %s", endpoint->host, trouble);
		return append_interfaces(entries, fault);
	}
	*address = endpoint_at(endpoint, found);
	return 0;
}

static int use_host(const struct ifaddrs *entries, const struct endpoint *endpoint,
		    struct address *address, struct fault *fault)
{
	struct address found[NAME_ADDRESSES] = { 0 };
	bool numeric = looks_numeric(endpoint);
	/* Many hosts map their own name to 127.0.1.1, where no peer would ever arrive. */
	bool wants_loopback = numeric || strcasestr(endpoint->host, "localhost");
	int count = numeric ? parse_numeric(endpoint, found, fault)
			    : look_up(endpoint, found, ARRAY_SIZE(found), fault);

	if (count == -ENXIO) {
		fault_set(fault, -ENODEV, "\"%s\" is neither an interface nor a known host name",
			  endpoint->host);
		return append_interfaces(entries, fault);
	}
	if (count < 0)
		return count;

	fault_set(fault, -EADDRNOTAVAIL, "%s is not an address of this host", endpoint->host);
	for (int i = 0; i < count; i++) {
		const struct ifaddrs *entry = find_address(entries, &found[i]);
		bool loopback = address_is_loopback(&found[i]);

		if (loopback && !wants_loopback) {
			fault_set(fault, -EADDRNOTAVAIL,
				  "%s stands for a loopback address, which other hosts cannot "
				  "reach; name an interface or its address",
				  endpoint->host);
		} else if (entry && entry_trouble(entry)) {
			fault_set(fault, -ENETDOWN, "%s belongs to interface %s, which %s",
				  endpoint->host, entry->ifa_name, entry_trouble(entry));
		} else if (entry || address_is_wildcard(&found[i]) ||
			   (loopback && found[i].version == 4)) {
			*address = found[i];
			*fault = (struct fault){ 0 };
			return 0;
		}
	}
	return append_interfaces(entries, fault);
}

int address_resolve_local(const char *text, struct address *address, struct fault *fault)
{
	struct endpoint endpoint;
	struct ifaddrs *entries;
	int r = endpoint_parse(text, &endpoint, fault);

	if (r < 0)
		return r;
	if (getifaddrs(&entries) < 0)
		return fault_set(fault, -errno, "cannot list this host's interfaces: %m");
	if (find_name(entries, endpoint.host))
		r = use_interface(entries, &endpoint, address, fault);
	else
		r = use_host(entries, &endpoint, address, fault);
	freeifaddrs(entries);
	return r;
}

/* Asks the driver, because /sys may show another network namespace. */
static bool is_bridge(int probe, const char *name)
{
	struct ethtool_drvinfo info = { .cmd = ETHTOOL_GDRVINFO };
	struct ifreq request = { .ifr_data = (char *)&info };

	snprintf(request.ifr_name, sizeof(request.ifr_name), "%s", name);
	return ioctl(probe, SIOCETHTOOL, &request) == 0 && !strcmp(info.driver, "bridge");
}

int address_list_external(struct address *addresses, size_t max)
{
	static const struct {
		bool bridge;
		uint8_t version;
	} order[] = { { false, 4 }, { false, 6 }, { true, 4 }, { true, 6 } };
	struct ifaddrs *entries;
	size_t count = 0;
	int probe;

	if (getifaddrs(&entries) < 0)
		return 0;
	probe = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
	for (size_t i = 0; i < ARRAY_SIZE(order); i++) {
		for (const struct ifaddrs *at = entries; at && count < max; at = at->ifa_next) {
			struct address address = entry_address(at);

			if (address.version == order[i].version && !entry_trouble(at) &&
			    !address_is_loopback(&address) && !is_link_local(&address) &&
			    !contains(addresses, count, &address) &&
			    is_bridge(probe, at->ifa_name) == order[i].bridge)
				addresses[count++] = address;
		}
	}
	if (probe >= 0)
		close(probe);
	freeifaddrs(entries);
	return (int)count;
}

bool address_is_own(const struct address *address)
{
	struct ifaddrs *entries;
	bool own;

	if (address_is_loopback(address))
		return true;
	if (getifaddrs(&entries) < 0)
		return false;
	own = find_address(entries, address) != NULL;
	freeifaddrs(entries);
	return own;
}
