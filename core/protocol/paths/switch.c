/*
 * Moves the frames that must stay in order to the path with the least latency. Each direction
 * decides for itself, and no send ever waits for it: a ping goes along the old path, and the move
 * is made only if nothing has followed the ping by the time that it is acked.
 */
#include "protocol/paths/internal.h"

#include "protocol/flow/flow.h"

#define FIRST_PAUSE (50 * SN_MILLISECOND)
#define LONGEST_PAUSE SN_SECOND
#define LEAST_GAIN (25 * SN_MICROSECOND)

struct move {
    struct sn_request request;
    struct sn_path *to;
    /* The ordered bytes of the old path, up to and with the ping. */
    uint64_t mark;
};

static uint64_t ordered_bytes(struct sn_paths *paths)
{
    const struct sn_link *link = paths->endpoint->link;
    return link->taken - sn_path_on(paths, link)->unordered;
}

static bool may_move(const struct sn_paths *paths)
{
    return paths->status == SENNIT_OK && !paths->endpoint->closing;
}

/* The two sides pause for different times, or each one's ack could always spoil the other's try. */
static void review_after(struct sn_paths *paths, uint64_t pause)
{
    paths->review_pause = sn_min(pause, LONGEST_PAUSE);
    sn_reactor_start_timer(sn_paths_reactor(paths), &paths->review,
                           sn_now() + paths->review_pause *
                                          (paths->endpoint->connect.dialled ? 2 : 3) / 2);
}

/* A put that is half sent has its state at the target with the old path. */
static bool is_drained(struct sn_paths *paths, uint64_t mark)
{
    const struct sn_endpoint *ep = paths->endpoint;
    return ordered_bytes(paths) == mark && sn_endpoint_lane_free(ep, SN_LANE_ONE_SIDED) &&
           sn_list_empty(&ep->lanes[SN_LANE_LONG_ONE_SIDED]) && sn_list_empty(&ep->handing_over);
}

static int32_t acked(struct sn_request *request, int32_t status, uint64_t value)
{
    const struct move *move = (struct move *)request;
    struct sn_paths *paths = request->endpoint->paths;
    (void)value;
    paths->switching = false;
    if (may_move(paths) && is_drained(paths, move->mark)) {
        paths->endpoint->link = move->to->link;
        paths->endpoint->promised = 0;
    } else if (may_move(paths)) {
        review_after(paths, 2 * paths->review_pause);
    }
    sn_request_finish(request, status);
    return SENNIT_OK;
}

static bool try_to_move(struct sn_paths *paths, struct sn_path *to)
{
    static const struct sn_request_ops ops = {.abort = sn_request_abort, .acked = acked};
    struct sn_endpoint *ep = paths->endpoint;
    struct move *move = sn_request_create_zeroed(ep->worker, &ops, NULL, NULL);
    if (!move)
        return false;
    if (!sn_control_try(paths->endpoint, SN_FRAME_PING, 0,
                        (struct sn_control){{move->request.item.id}})) {
        sn_request_free(&move->request);
        return false;
    }
    sn_request_attach(&move->request, ep, false);
    move->to = to;
    move->mark = ordered_bytes(paths);
    paths->switching = true;
    return true;
}

/* NULL unless one is clearly quicker. Streams would move too, so it must not be far narrower. */
static struct sn_path *find_lower_latency(struct sn_paths *paths)
{
    struct sn_link *current = paths->endpoint->link;
    const struct sn_path_ops *ops = current->port->transport->paths;
    uint64_t bar = ops->round_trip(current);
    uint64_t least_rate = sn_rate_per_second(sn_path_rate(paths, sn_path_on(paths, current))) / 2;
    struct sn_path *best = NULL;
    bar = sn_excess(bar, sn_max(bar / 4, LEAST_GAIN));
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        uint64_t time = path->link == current ? 0 : ops->round_trip(path->link);
        uint64_t rate = sn_rate_per_second(sn_path_rate(paths, path));
        if (time != 0 && time < bar && rate > least_rate) {
            best = path;
            bar = time;
        }
    }
    return best;
}

static void review(struct sn_timer *timer)
{
    struct sn_paths *paths = SN_CONTAINER(timer, struct sn_paths, review);
    struct sn_path *better = may_move(paths) ? find_lower_latency(paths) : NULL;
    if (better && !try_to_move(paths, better))
        review_after(paths, 2 * paths->review_pause);
}

void sn_paths_review(struct sn_paths *paths)
{
    if (sn_timer_running(&paths->review) || paths->switching ||
        !paths->endpoint->link->port->transport->paths->round_trip)
        return;
    paths->review.expire = review;
    review_after(paths, FIRST_PAUSE);
}
