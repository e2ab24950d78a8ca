/* What the kernel has seen of a link's round trip. */
#include "transport/tcp/tcp.h"

#include <linux/tcp.h>
#include <netinet/in.h>

static uint64_t least_round_trip(struct sn_link *link, uint32_t enough_segments)
{
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(sn_tcp_link_of(link)->socket.fd, IPPROTO_TCP, TCP_INFO, &info, &size) < 0 ||
        info.tcpi_min_rtt == UINT32_MAX || info.tcpi_delivered < enough_segments)
        return 0;
    return info.tcpi_min_rtt * SN_MICROSECOND;
}

uint64_t sn_tcp_least_round_trip(struct sn_link *link)
{
    return least_round_trip(link, 2);
}

/* To compare paths by: the first few, with their cold caches and address look-ups, say little. */
uint64_t sn_tcp_settled_round_trip(struct sn_link *link)
{
    return least_round_trip(link, 16);
}
