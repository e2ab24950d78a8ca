/*
 * Every descriptor that the library opens is recorded, so that a forked child can close them all:
 * its copy of a socket would otherwise hide the parent's death from the peer.
 */
#ifndef SN_BASE_FD_H
#define SN_BASE_FD_H

#include "base/basics.h"

/*
 * Brackets a call that makes descriptors, so that no fork falls between making and recording.
 * sn_fd_record passes a negative `fd` through, and turns a failure of its own into one.
 */
void sn_fd_lock(void);
int sn_fd_record(int fd);
void sn_fd_unlock(void);

int sn_fd_record_and_unlock(int fd);
#define SN_FD_OPEN(call) (sn_fd_lock(), sn_fd_record_and_unlock(call))

/* Harmless for -1. Sets *fd to -1 and keeps errno. */
void sn_fd_close(int *fd);

/* With the lock held, for a recorded descriptor that another library is about to close. */
void sn_fd_forget(int fd);

/* Gives up after a moment, since at exit the holder may be a call that a signal has interrupted. */
bool sn_fd_try_lock(void);

/* With the lock held: the lowest recorded descriptor above this one, or -1. */
int sn_fd_next(int fd);

void sn_fd_close_all_in_child(void);

/* Makes an eventfd readable, and not readable. */
void sn_fd_signal(int fd);
void sn_fd_drain(int fd);

/* Reads a file of /proc or /sys as a string, which is empty on failure. Returns its length. */
size_t sn_read_small_file(const char *path, char *text, size_t capacity);

#endif
