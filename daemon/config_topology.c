#include "daemon/config_topology.h"

#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"

#define HOST_ADDRESSES 256

const struct cabling config_no_cabling;

static uint32_t own_end(const struct config *config)
{
	return cabling_find_end(config->cabling, config->node_name, WHOLE_NODE);
}

/* ---- Digests. Sums, so that the file's order does not count. ---- */

static uint64_t digest_end(const struct cabling *cabling, uint32_t end,
			   const struct address *address)
{
	char text[ADDRESS_TEXT_BYTES];

	return cabling_hash(address_format(address, text),
			    cabling_hash(cabling->ends[end].node, cabling->ends[end].gpu));
}

static uint64_t digest_link(const struct cabling *cabling, const struct cabling_link *link)
{
	return cabling_hash("", digest_end(cabling, link->ends[0], &link->addresses[0]) +
					digest_end(cabling, link->ends[1], &link->addresses[1]));
}

static uint64_t digest_tree(const struct cabling *cabling, const struct cabling_tree *tree)
{
	static const struct address none;
	uint64_t sum = tree->share;

	for (uint32_t i = 0; i < tree->link_count; i++)
		sum += digest_link(cabling, &cabling->links[tree->links[i]]);
	for (uint32_t i = 0; i < tree->member_count; i++)
		sum += digest_end(cabling, tree->members[i], &none);
	if (tree->root != NOT_IN_CABLING)
		sum += cabling_hash("root", digest_end(cabling, tree->root, &none));
	return cabling_hash(tree->name, sum);
}

static uint64_t digest_all(const struct cabling *cabling)
{
	uint64_t sum = 0;

	for (uint32_t i = 0; i < cabling->end_count; i++)
		sum += digest_end(cabling, i, &cabling->ends[i].address);
	for (uint32_t i = 0; i < cabling->link_count; i++)
		sum += cabling_hash(cabling->links[i].name,
				    digest_link(cabling, &cabling->links[i]) +
					    cabling->links[i].bits_per_s);
	for (uint32_t i = 0; i < cabling->tree_count; i++)
		sum += digest_tree(cabling, &cabling->trees[i]);
	return sum;
}

void config_find_own_links(struct config *config)
{
	uint32_t own = own_end(config);

	config->own_links_digest = 0;
	if (own != NOT_IN_CABLING)
		cabling_for_each_link(link, config->cabling, own)
			config->own_links_digest += digest_link(config->cabling, link);
}

void config_set_topology(struct config *config, struct cabling *cabling)
{
	struct cabling *old = (struct cabling *)config->cabling;

	if (old && old != &config_no_cabling) {
		cabling_clear(old);
		free(old);
	}
	config->cabling = cabling ? cabling : &config_no_cabling;
	config_find_own_links(config);
}

bool config_swap_topology(struct config *running, struct config *loaded)
{
	const struct cabling *old = running->cabling;

	if (running->own_links_digest != loaded->own_links_digest ||
	    strcmp(running->node_name, loaded->node_name) != 0)
		return false;
	running->cabling = loaded->cabling;
	loaded->cabling = old;
	memcpy(running->topology_file, loaded->topology_file, sizeof(running->topology_file));
	return digest_all(old) != digest_all(running->cabling);
}

/* ---- This node's place ---- */

struct host {
	struct address addresses[HOST_ADDRESSES];
	int count;
};

static bool host_has(const struct host *host, const struct address *address)
{
	for (int i = 0; i < host->count; i++)
		if (addresses_share_host(&host->addresses[i], address))
			return true;
	return false;
}

static bool is_present(const struct host *host, const struct address *address)
{
	return host_has(host, address) || address_is_own(address);
}

/* Leaves the host only those addresses that the file does not give this node. */
static bool take_own_addresses(const struct cabling *cabling, uint32_t own, struct host *host)
{
	bool has_all = true;

	cabling_for_each_link(link, cabling, own)
		has_all = has_all && is_present(host, &link->addresses[cabling_side(link, own)]);
	cabling_for_each_link(link, cabling, own)
		for (int i = 0; i < host->count; i++)
			if (addresses_share_host(&host->addresses[i],
						 &link->addresses[cabling_side(link, own)]))
				host->addresses[i].version = 0;
	return has_all;
}

/* An interface may come up late, and a node may have no links. But if, besides, the host has what
 * the file gives to another node, then a name is wrong or two ends are swapped. */
static int check_identity(const struct config *config, struct fault *fault)
{
	const struct cabling *cabling = config->cabling;
	uint32_t own = own_end(config);
	char text[ADDRESS_TEXT_BYTES];
	struct host host;

	host.count = address_list_external(host.addresses, ARRAY_SIZE(host.addresses));
	if (own != NOT_IN_CABLING && take_own_addresses(cabling, own, &host))
		return 0;
	for (uint32_t i = 0; i < 2 * cabling->link_count; i++) {
		const struct cabling_link *link = &cabling->links[i / 2];
		const struct address *address = &link->addresses[i % 2];

		if (address->version && host_has(&host, address))
			return fault_set(
				fault, -EINVAL,
				"%.200s:%u: [link %s] gives %s to node %s, but that address is on "
				"this host, which is node %s; correct node.name or the link's ends",
				config->topology_file, link->line, link->name,
				address_format(address, text),
				cabling->ends[link->ends[i % 2]].node, config->node_name);
	}
	return 0;
}

static int check_transport(const struct config *config, struct fault *fault)
{
	const struct cabling_link *link;

	if (!config->own_links_digest || !strcmp(config->transport, "auto") ||
	    !strcmp(config->transport, "tcp"))
		return 0;
	link = &config->cabling->links[config->cabling->ends[own_end(config)].first_link];
	return fault_set(fault, -EINVAL,
			 "%.200s:%u: [link %s] carries TCP, as all point-to-point links do, but "
			 "link.transport is %s; set it to auto, which leaves the rails their RDMA",
			 config->topology_file, link->line, link->name, config->transport);
}

int config_load_topology(struct config *config, struct fault *fault)
{
	struct cabling *cabling;
	int r;

	if (!*config->topology_file)
		return 0;
	cabling = calloc(1, sizeof(*cabling));
	if (!cabling)
		return fault_set(fault, -ENOMEM, "there is no memory for the topology");
	r = cabling_read(cabling, config->topology_file, fault);
	config_set_topology(config, cabling);
	if (r == 0)
		r = check_identity(config, fault);
	if (r == 0)
		r = check_transport(config, fault);
	if (r < 0)
		config_release_topology(config);
	return r;
}

void config_warn_of_topology(const struct config *config)
{
	const struct cabling *cabling = config->cabling;
	uint32_t own = own_end(config);
	char text[ADDRESS_TEXT_BYTES];

	if (*config->topology_file && !cabling->end_count)
		log_warning("%s describes no link; check node.topology", config->topology_file);
	if (own == NOT_IN_CABLING) {
		for (uint32_t end = 0; end < cabling->end_count; end++) {
			if (cabling->ends[end].gpu != WHOLE_NODE)
				continue;
			log_warning("%s has no node %s, so this daemon uses only its rails; if it "
				    "has links there, correct node.name",
				    config->topology_file, config->node_name);
			break;
		}
		return;
	}
	cabling_for_each_link(link, cabling, own) {
		const struct address *address = &link->addresses[cabling_side(link, own)];

		if (!address_is_own(address))
			log_warning("%s:%u: %s is not an address of this host, so [link %s] is "
				    "down until it is",
				    config->topology_file, link->line,
				    address_format(address, text), link->name);
	}
}
