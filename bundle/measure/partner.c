/* A second process, with a context of its own on the same GPU. */
#include "bundle/measure/partner.h"

#include <poll.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "bundle/measure/rig.h"
#include "ipc/control.h"

static int line = -1;
static pid_t partner;

void partner_start(void (*body)(void))
{
	int ends[2];

	if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) < 0)
		step_fail("cannot make a socket: %m");
	partner = fork();
	if (partner < 0)
		step_fail("cannot start a second process: %m");
	if (!partner)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	line = ends[!partner];
	close(ends[!!partner]);
	rig_open(0);
	if (partner)
		return;
	body();
	for (;;)
		pause();
}

void partner_kill(void)
{
	if (kill(partner, SIGKILL) < 0 || waitpid(partner, NULL, 0) < 0)
		step_fail("cannot end the second process: %m");
}

void partner_tell(uint64_t number, int fd)
{
	const struct control_fds fds = { .count = fd >= 0, .fds = { fd } };

	if (control_send(line, &number, sizeof(number), &fds) < 0)
		step_fail("the other process has gone");
}

uint64_t partner_hear(int *fd)
{
	struct control_fds fds = { 0 };
	uint64_t number = 0;

	poll(&(struct pollfd){ .fd = line, .events = POLLIN }, 1, -1);
	if (control_receive(line, &number, sizeof(number), &fds) <= 0 || (fd && fds.count != 1))
		step_fail("the other process has gone");
	if (fd)
		*fd = fds.fds[0];
	return number;
}
