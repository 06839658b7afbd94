/* The topology file's [link] and [node] sections. */
#include <ctype.h>
#include <stdlib.h>

#include "ini/values.h"
#include "topology/file.h"

#define BLANKS " \t"
#define ENDS_FORM "write \"ends = n0 10.0.1.1, n1 10.0.1.2\", or \"ends = n0 gpu0, n0 gpu1\""

struct end_text {
	const char *node;
	const char *place; /* an address, or NULL */
	uint32_t gpu;
};

static int read_gpu(const char *text, uint32_t *gpu, struct fault *fault)
{
	const char *digits = text + strspn(text, BLANKS);
	char *rest;
	unsigned long number = strtoul(digits, &rest, 10);

	if (!isdigit((unsigned char)*digits) || *rest || number >= CABLING_MAX_GPUS)
		return fault_set(fault, -EINVAL, "gpu%.40s is not a GPU; they are gpu0 to gpu%d",
				 text, CABLING_MAX_GPUS - 1);
	*gpu = (uint32_t)number;
	return 0;
}

static int split_end(char *text, struct end_text *end, struct fault *fault)
{
	char *rest = config_unquote(text);

	*end = (struct end_text){ .node = "", .gpu = WHOLE_NODE };
	if (!rest)
		return fault_set(fault, -EINVAL, "a quote is not closed; " ENDS_FORM);
	end->node = strsep(&rest, BLANKS);
	if (parser_check_name(end->node, fault) < 0)
		return fault->code;
	rest = rest ? config_trim(rest) : NULL;
	if (rest && !strncasecmp(rest, "gpu", strlen("gpu")))
		return read_gpu(rest + strlen("gpu"), &end->gpu, fault);
	end->place = rest;
	return 0;
}

int parser_find_end(const struct parser *parser, char *text, struct fault *fault)
{
	struct end_text end;
	uint32_t index;

	if (split_end(text, &end, fault) < 0)
		return fault->code;
	if (end.place)
		return fault_set(fault, -EINVAL,
				 "%.60s follows %s; write a node's name alone, or a GPU as in \"n0 "
				 "gpu1\", with commas between",
				 end.place, end.node);
	index = cabling_find_end(parser->cabling, end.node, end.gpu);
	if (index == NOT_IN_CABLING)
		return fault_set(fault, -EINVAL, "no link ends at %s%s; check the name",
				 end.gpu == WHOLE_NODE ? "" : "that GPU of ", end.node);
	return (int)index;
}

/* A name would be looked up by every node, and need not mean the same to each. */
static int read_address(const char *text, struct address *address, struct fault *fault)
{
	bool is_ipv6 = strchr(text, ':') != strrchr(text, ':');
	bool is_numeric = is_ipv6 || !text[strspn(text, "0123456789.:/")];

	if (is_numeric && strchr(text, '/'))
		return fault_set(fault, -EINVAL,
				 "%.100s has a prefix length; write the address alone", text);
	if (!is_numeric || address_resolve(text, address, 1, fault) < 0)
		return fault_set(fault, -EINVAL,
				 "\"%.100s\" is not an IP address; write 10.0.1.1, 10.0.1.1:PORT, "
				 "fd00::1 or [fd00::1]:PORT, with a PORT up to 65535",
				 text);
	if (address_is_wildcard(address) || !address->port)
		return fault_set(fault, -EINVAL,
				 "no node can dial %.100s; give the interface's own address, and a "
				 "port other than 0",
				 text);
	return 0;
}

static int add_end(struct parser *parser, const char *node, uint32_t gpu, struct fault *fault)
{
	int index;

	if (gpu == WHOLE_NODE && !strcmp(node, EVERY_NODE))
		return fault_set(fault, -EINVAL,
				 "* stands only before a GPU, as in \"* gpu0\"; name the node");
	index = cabling_add_end(parser->cabling, node, gpu);
	return index < 0 ? parser_refuse_addition(index, "nodes and GPUs", CABLING_MAX_ENDS, fault)
			 : index;
}

static int read_end(struct parser *parser, char *text, struct cabling_link *link, unsigned side,
		    struct fault *fault)
{
	struct end_text end;
	int index;

	if (split_end(text, &end, fault) < 0)
		return fault->code;
	if (end.gpu == WHOLE_NODE && !end.place)
		return fault_set(fault, -EINVAL,
				 "the end %s needs both a node's name and its address; " ENDS_FORM,
				 end.node);
	if (end.place && read_address(end.place, &link->addresses[side], fault) < 0)
		return fault->code;
	index = add_end(parser, end.node, end.gpu, fault);
	link->ends[side] = (uint32_t)index;
	return MIN(index, 0);
}

/* Among a node and its neighbours, an address and port must mean one daemon. */
static int claim_address(struct parser *parser, uint32_t viewer, uint32_t owner,
			 const struct address *address, struct fault *fault)
{
	char text[ADDRESS_TEXT_BYTES];
	uint64_t key = cabling_hash(address_format(address, text), viewer);
	uint32_t earlier = cabling_index_get(&parser->owner_by_address, key);
	const struct cabling_end *ends = parser->cabling->ends;

	if (earlier != NOT_IN_CABLING && earlier != owner)
		return fault_set(fault, -EINVAL,
				 "%s is given to both %s and %s; each needs an address, or a port, "
				 "of its own",
				 text, ends[earlier].node, ends[owner].node);
	if (cabling_index_put(&parser->owner_by_address, key, owner) < 0)
		return parser_refuse_addition(-ENOMEM, NULL, 0, fault);
	return 0;
}

static int check_addresses(struct parser *parser, const struct cabling_link *link,
			   struct fault *fault)
{
	const struct address *addresses = link->addresses;

	if (addresses[0].version != addresses[1].version)
		return fault_set(fault, -EINVAL,
				 "one end is IPv4 and the other IPv6; give both the same kind");
	if (address_is_loopback(&addresses[0]) != address_is_loopback(&addresses[1]))
		return fault_set(fault, -EINVAL,
				 "only one end is a loopback address, which the other cannot "
				 "reach; give the interface's own");
	for (unsigned viewer = 0; viewer < 2; viewer++)
		for (unsigned side = 0; side < 2; side++)
			if (claim_address(parser, link->ends[viewer], link->ends[side],
					  &addresses[side], fault) < 0)
				return fault->code;
	return 0;
}

static int check_ends(struct parser *parser, const struct cabling_link *link, struct fault *fault)
{
	const struct cabling *cabling = parser->cabling;
	const struct cabling_end *one = &cabling->ends[link->ends[0]];
	const struct cabling_end *other = &cabling->ends[link->ends[1]];
	const struct cabling_link *twin =
		cabling_link_at(cabling, cabling_find_link(cabling, link->ends[0], link->ends[1]));
	bool joins_nodes = one->gpu == WHOLE_NODE && other->gpu == WHOLE_NODE;
	char first[END_TEXT_BYTES], second[END_TEXT_BYTES];

	cabling_end_text(cabling, link->ends[0], first);
	cabling_end_text(cabling, link->ends[1], second);
	if (one == other)
		return fault_set(fault, -EINVAL,
				 "both ends are %s; a link joins two different ones", first);
	if (!joins_nodes &&
	    (MAX(one->gpu, other->gpu) == WHOLE_NODE || strcasecmp(one->node, other->node) != 0))
		return fault_set(fault, -EINVAL,
				 "%s and %s cannot be linked: a link joins two nodes, or two GPUs "
				 "of one node",
				 first, second);
	if (twin)
		return fault_set(fault, -EINVAL,
				 "%s and %s are already joined by [link %s] on line %u; %swrite "
				 "parallel links as one, with the sum of their rates",
				 first, second, twin->name, twin->line,
				 joins_nodes ? "bond the interfaces, and " : "");
	return joins_nodes ? check_addresses(parser, link, fault) : 0;
}

int parser_add_link(struct parser *parser, const struct section *section, struct fault *fault)
{
	static const struct config_range rates = { QUANTITY_BITS_PER_S, 1000, MAX_BITS_PER_S,
						   NULL };
	struct cabling_link link = { .line = (uint32_t)section->line };
	char *second = parser_value(parser, section, LINK_ENDS), *first = strsep(&second, ",");
	const char *rate;
	struct fault cause;
	int r;

	if (!second || strchr(second, ','))
		return fault_set(fault, -EINVAL,
				 "a link has two ends, with a comma between; " ENDS_FORM);
	if (read_end(parser, first, &link, 0, fault) < 0 ||
	    read_end(parser, second, &link, 1, fault) < 0 || check_ends(parser, &link, fault) < 0)
		return fault->code;
	rate = parser_value(parser, section, LINK_RATE);
	if (config_parse_number(rate, &rates, &link.bits_per_s, &cause) < 0)
		return fault_set(fault, cause.code, "rate = %.60s: %s", *rate ? rate : "(empty)",
				 cause.text);
	parser->file.line = section->line;
	text_copy(link.name, sizeof(link.name), section->name);
	r = cabling_add_link(parser->cabling, &link);
	if (r >= 0)
		r = cabling_index_put(&parser->link_by_name, cabling_hash(link.name, 0),
				      (uint32_t)r);
	return r < 0 ? parser_refuse_addition(r, "links", CABLING_MAX_LINKS, fault) : 0;
}

int parser_add_node(struct parser *parser, const struct section *section, struct fault *fault)
{
	int index;

	parser->file.line = section->line;
	index = add_end(parser, section->name, WHOLE_NODE, fault);
	if (index < 0)
		return index;
	return read_address(parser_value(parser, section, NODE_ADDRESS),
			    &parser->cabling->ends[index].address, fault);
}
