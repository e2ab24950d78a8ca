#include "transport/shm/notice.h"

#include "base/fd.h"

#include <errno.h>
#include <sys/socket.h>

union control {
    struct cmsghdr aligned;
    char bytes[CMSG_SPACE(SN_NOTICE_FDS * sizeof(int))];
};

bool sn_notice_send(int socket, struct sn_notice notice, const int *fds, unsigned fd_count)
{
    union control control;
    struct iovec piece = {&notice, sizeof notice};
    struct msghdr message = {.msg_iov = &piece, .msg_iovlen = 1};
    if (fd_count > 0) {
        memset(&control, 0, sizeof control);
        message.msg_control = &control;
        message.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
        control.aligned.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
        control.aligned.cmsg_level = SOL_SOCKET;
        control.aligned.cmsg_type = SCM_RIGHTS;
        memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
    }
    return sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT) == sizeof notice;
}

static void take_descriptors(struct msghdr *message, int fds[SN_NOTICE_FDS])
{
    struct cmsghdr *header = CMSG_FIRSTHDR(message);
    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return;
    size_t count = sn_min((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), SN_NOTICE_FDS);
    memcpy(fds, CMSG_DATA(header), count * sizeof(int));
    for (size_t i = 0; i < count; i++)
        fds[i] = sn_fd_record(fds[i]);
}

enum sn_notice_result sn_notice_receive(int socket, struct sn_notice *notice,
                                        int fds[SN_NOTICE_FDS])
{
    union control control;
    struct iovec piece = {notice, sizeof *notice};
    struct msghdr message = {.msg_iov = &piece,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    fds[0] = fds[1] = -1;

    sn_fd_lock();
    ssize_t size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    /* A reset is reported once, ahead of the packets that came before it. */
    if (size < 0 && errno == ECONNRESET)
        size = recvmsg(socket, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    if (size >= 0)
        take_descriptors(&message, fds);
    sn_fd_unlock();

    if (size < 0 && (errno == EAGAIN || errno == EINTR))
        return SN_NOTICE_NONE;
    if (size != sizeof *notice)
        *notice = (struct sn_notice){0};
    return size > 0 ? SN_NOTICE_READ : SN_NOTICE_HANG_UP;
}
