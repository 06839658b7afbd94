/*
 * Runs whole daemons in this process, repeatably: their threads take turns, the clock is simulated
 * and random numbers are seeded. A thread keeps its turn until it would block. The fuzzer's own
 * thread runs only when no other can.
 */
#pragma once

#include <pthread.h>

#include "base/clock.h"

/* Threads that are started between these two take turns. All must have been joined by the end. */
void turns_begin(void);
void turns_end(void);

/* Lets the others run until all are idle and so much time has passed. */
void turns_pass(uint64_t duration_ns);
/* Ends that thread's sleep in epoll_wait(). */
void turns_rouse(pthread_t thread);
/* After a fork, which leaves only this thread. */
void turns_forget_others(void);
/* Calls `act` as the others are about to poll for the Nth time. */
void turns_at_poll(uint64_t n, void (*act)(void));
uint64_t turns_polls(void);
