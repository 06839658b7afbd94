#include "tests/fuzz/links.h"

#include <sys/socket.h>
#include <sys/stat.h>

#include "proxy/link/link.h"
#include "proxy/transport/tcp.h"
#include "tests/fuzz/target.h"

void (*links_tap)(void (*deliver)(void *owner, const void *data, size_t bytes), void *owner,
		  const void *data, size_t bytes);

/* A scene's connections all have the same operations, and all links the same upcalls. */
static const struct transport_ops *real_ops;
static const struct transport_upcalls *real_upcalls;
static struct transport_ops ops;
static struct transport_upcalls upcalls;
static int latest_fd;
static ino_t latest_inode;

static void on_frame(void *owner, const void *data, size_t bytes)
{
	if (links_tap)
		links_tap(real_upcalls->frame, owner, data, bytes);
	else
		real_upcalls->frame(owner, data, bytes);
}

static void start(struct transport_conn *conn)
{
	real_upcalls = conn->upcalls;
	upcalls = *real_upcalls;
	upcalls.frame = on_frame;
	conn->upcalls = &upcalls;
	real_ops->start(conn);
}

static ino_t inode_of(int fd)
{
	struct stat status;

	return fstat(fd, &status) == 0 ? status.st_ino : 0;
}

WRAP(tcp_adopt, int)(struct tcp *tcp, int read_fd, int write_fd, struct transport_conn **conn)
{
	int r = REAL(tcp_adopt)(tcp, read_fd, write_fd, conn);

	if (r < 0)
		return r;
	latest_fd = read_fd;
	latest_inode = inode_of(read_fd);
	return r;
}

WRAP(link_attach, void)
(struct link *link, uint32_t rail, struct transport_conn *conn, uint32_t epoch)
{
	real_ops = conn->ops;
	ops = *real_ops;
	ops.start = start;
	conn->ops = &ops;
	REAL(link_attach)(link, rail, conn, epoch);
}

void links_cut(void)
{
	if (inode_of(latest_fd) == latest_inode)
		shutdown(latest_fd, SHUT_RDWR);
}
