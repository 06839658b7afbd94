/* The private daemons of this user's running "railctl run" commands. */
#pragma once

/* Prints, on standard error, the command that shows each one. */
void private_daemons_list(void);
