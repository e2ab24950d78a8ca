/* SPDX-License-Identifier: MIT */

#include "child.h"

#include "../common/tool.h"

#include <errno.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    PATIENCE_SECONDS = 60,
    MOMENT_MS = 1000
};

bool child_start(struct child *child)
{
    int ends[2];
    pid_t parent = getpid();
    flush_output();
    if ((child->errors = memfd_create("errors", 0)) < 0 || pipe(ends) != 0 ||
        (child->pid = fork()) < 0)
        fail("cannot start a process: %s", strerror(errno));
    bool is_child = child->pid == 0;
    child->pipe = ends[is_child];
    close(ends[!is_child]);
    if (!is_child)
        return false;
    if (dup2(child->errors, STDERR_FILENO) < 0 || prctl(PR_SET_PDEATHSIG, SIGKILL) != 0 ||
        getppid() != parent)
        exit(1);
    child_extend();
    return true;
}

void child_extend(void)
{
    alarm(PATIENCE_SECONDS);
}

void child_stop(const struct child *child)
{
    struct pollfd hang_up = {.fd = child->pipe};
    if (poll(&hang_up, 1, MOMENT_MS) <= 0)
        kill(child->pid, SIGKILL);
}

bool child_finish(struct child *child, char text[CHILD_TEXT_SIZE])
{
    int status;
    if (waitpid(child->pid, &status, 0) != child->pid)
        fail("cannot wait for a process: %s", strerror(errno));
    ssize_t length = pread(child->errors, text, CHILD_TEXT_SIZE - 64, 0);
    length = length > 0 ? length : 0;
    text[length] = '\0';
    if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
        snprintf(text + length, CHILD_TEXT_SIZE - length, "\n%s",
                 WTERMSIG(status) == SIGALRM ? "It hung for a minute."
                                             : strsignal(WTERMSIG(status)));
    close(child->errors);
    close(child->pipe);
    return WIFEXITED(status) && WEXITSTATUS(status) == 0;
}
