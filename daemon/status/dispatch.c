/* What each request means, and who serves it. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/daemon.h"
#include "daemon/handover/handover.h"
#include "daemon/probe/checkup.h"
#include "daemon/service/drain.h"
#include "daemon/status/events.h"
#include "daemon/status/metrics.h"
#include "daemon/status/reader.h"
#include "daemon/status/report.h"
#include "daemon/tenants/tenants.h"
#include "daemon/topology/report.h"
#include "daemon/why/why.h"
#include "proxy/json.h"

#define BLANKS " \t"
#define HTTP_GET "GET "
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static void serve_status(struct daemon *daemon, struct status_request *request,
			 UNUSED const char *argument)
{
	request_answer(request, status_report(daemon, request_viewer(request)));
}

static char *metrics_for(struct status_request *reader, size_t *bytes)
{
	json_t *status = status_report(reader->daemon, request_viewer(reader));
	char *text = status && json_shortfalls() == reader->shortfalls
			     ? metrics_format(status, bytes)
			     : NULL;

	json_decref(status);
	return text;
}

static void serve_metrics(UNUSED struct daemon *daemon, struct status_request *request,
			  UNUSED const char *argument)
{
	size_t bytes = 0;
	char *text = metrics_for(request, &bytes);

	reader_send(request, text, bytes);
}

static void send_http(struct status_request *reader, const char *status, const char *body)
{
	char *text;
	int bytes = asprintf(&text,
			     "HTTP/1.1 %s\r\n"
			     "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
			     "Content-Length: %zu\r\n"
			     "Connection: close\r\n\r\n%s",
			     status, strlen(body), body);

	reader_send(reader, bytes < 0 ? NULL : text, (size_t)MAX(bytes, 0));
}

/* All the HTTP that a scraper needs. */
static void serve_http(struct status_request *reader, char *target)
{
	size_t bytes;
	char *metrics;

	target[strcspn(target, "? ")] = '\0';
	if (strcmp(target, "/metrics") != 0) {
		reader->daemon->ledger.strays++;
		send_http(reader, "404 Not Found", "Only /metrics is served over HTTP.\n");
		return;
	}
	metrics = metrics_for(reader, &bytes);
	if (metrics)
		send_http(reader, "200 OK", metrics);
	else
		send_http(reader, "503 Service Unavailable", "The daemon is out of memory.\n");
	free(metrics);
}

static const struct verb {
	const char *name;
	void (*serve)(struct daemon *daemon, struct status_request *request, const char *argument);
	bool takes_argument, is_for_operators;
} verbs[] = {
	{ "status", .serve = serve_status },
	{ "topology", .serve = topology_serve },
	{ "why", why_serve, .takes_argument = true },
	{ "trace", trace_serve, .takes_argument = true },
	{ "events", events_serve, .takes_argument = true },
	{ "set", settings_serve_set, .takes_argument = true },
	{ "reload", settings_serve_reload, .takes_argument = true },
	{ "metrics", .serve = serve_metrics },
	{ "checkup", checkup_serve, .takes_argument = true },
	{ "upgrade", handover_serve_upgrade, .takes_argument = true, .is_for_operators = true },
	{ "drain", drain_serve, .takes_argument = true, .is_for_operators = true },
};

bool dispatch_is_complete(const struct status_request *reader)
{
	if (!strncmp(reader->line, HTTP_GET, strlen(HTTP_GET)))
		return strstr(reader->line, "\n\r\n") || strstr(reader->line, "\n\n");
	return memchr(reader->line, '\n', reader->line_bytes) != NULL;
}

/* The first line, as it would be had a program typed it. NULL if it is not text. */
static char *clean_line(struct status_request *reader)
{
	char *line = reader->line, *end = line + strcspn(line, "\n");

	if (*end != '\n' && end != line + reader->line_bytes)
		return NULL;
	while (end > line && isspace((unsigned char)end[-1]))
		end--;
	*end = '\0';
	if (!strncmp(line, BYTE_ORDER_MARK, strlen(BYTE_ORDER_MARK)))
		line += strlen(BYTE_ORDER_MARK);
	return line + strspn(line, BLANKS);
}

static void refuse_unknown(struct status_request *reader, const char *word)
{
	struct fault fault;

	reader->daemon->ledger.strays++;
	fault_set(&fault, -EOPNOTSUPP, "there is no request '%.40s'; send one of", word);
	for (size_t i = 0; i < ARRAY_SIZE(verbs); i++)
		fault_append(&fault, "%s %s", i ? "," : "", verbs[i].name);
	request_refuse(reader, &fault);
}

void dispatch(struct status_request *reader)
{
	char *word = clean_line(reader), *argument;
	struct fault fault;

	reader->shortfalls = json_shortfalls();
	if (!word) {
		refuse_unknown(reader, "?");
		return;
	}
	if (!strncmp(word, HTTP_GET, strlen(HTTP_GET))) {
		serve_http(reader, word + strlen(HTTP_GET));
		return;
	}
	argument = word + strcspn(word, BLANKS);
	if (*argument)
		*argument++ = '\0';
	argument += strspn(argument, BLANKS);
	for (const struct verb *verb = verbs; verb < verbs + ARRAY_SIZE(verbs); verb++) {
		if (strcasecmp(*word ? word : "status", verb->name) != 0)
			continue;
		if (*argument && !verb->takes_argument) {
			fault_set(&fault, -EINVAL, "nothing may follow '%s'", verb->name);
			request_refuse(reader, &fault);
		} else if (verb->is_for_operators && !request_viewer(reader)->is_operator) {
			fault_set(&fault, -EPERM,
				  "only an operator may %s the daemon: root or the daemon's user, "
				  "outside any cgroup that a tenant matches",
				  verb->name);
			request_refuse(reader, &fault);
		} else {
			verb->serve(reader->daemon, reader, argument);
		}
		return;
	}
	refuse_unknown(reader, word);
}
