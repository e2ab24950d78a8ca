/*
 * Decides which paths are used, and when the endpoint ends.
 *
 *     joined --PROBE, PROOF--> working <--> silent --> lost --dialled again--> joined
 *
 * A path is silent when the peer's kernel or device has left it unanswered for a whole period. Its
 * channels then move, which costs little, but it is kept: it may recover, and the others may be no
 * better. It is lost when its link fails, or has been silent for too long. Only the kernel or the
 * device is asked, so a peer that is busy changes nothing.
 */
#include "protocol/paths/internal.h"

#include "protocol/flow/flow.h"

#include <stdio.h>

#define GRACE (200 * SN_MILLISECOND)
#define FIRST_LOOK (10 * SN_MILLISECOND)

enum {
    MOST_GRACES = 10
};

static const struct sn_log *log_of(const struct sn_paths *paths)
{
    return paths->endpoint->worker->host.log;
}

static void tick_after(struct sn_paths *paths, uint64_t pause)
{
    paths->arrivals_seen = paths->arrivals;
    sn_reactor_start_timer(sn_paths_reactor(paths), &paths->tick, sn_now() + pause);
}

/* Whether the test holds for any path but this one, which may be NULL. */
static bool any_other(const struct sn_paths *paths, const struct sn_path *except,
                      bool (*test)(const struct sn_path *path))
{
    for (const struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        if (path != except && test(path))
            return true;
    }
    return false;
}

static void note_why(struct sn_path *path, const char *why)
{
    int length = (int)strlen(why);
    length -= length > 0 && why[length - 1] == '.';
    (void)snprintf(path->why, sizeof path->why, "%.*s", length, why);
}

/* ---- Going down and coming up ---- */

static void report_down(struct sn_paths *paths, struct sn_path *path)
{
    if (path->reported || !path->listed)
        return;
    path->reported = true;
    paths->endpoint->worker->endpoints.paths_lost++;
    sn_log(log_of(paths), SENNIT_LOG_WARNING, "The path to %s by %s is down: %s.",
           sn_endpoint_name(paths->endpoint), path->info.device, path->why);
}

/* Confirmations are lost with a path like anything else. */
static void adapt(struct sn_paths *paths)
{
    sn_paths_reroute(paths);
    sn_intake_confirm_all(paths, true);
    sn_channels_resume(paths);
}

static void put_to_work(struct sn_paths *paths, struct sn_path *path)
{
    const char *peer = sn_endpoint_name(paths->endpoint);
    if (!path->listed)
        sn_log(log_of(paths), SENNIT_LOG_INFO, "Added a path to %s by %s.", peer,
               path->info.device);
    else if (path->reported)
        sn_log(log_of(paths), SENNIT_LOG_INFO, "The path to %s by %s is back.", peer,
               path->info.device);
    paths->listed += !path->listed;
    path->listed = true;
    path->reported = false;
    sn_rate_forget(sn_path_rate(paths, path));
    adapt(paths);
}

static void clear_doubt(struct sn_paths *paths)
{
    for (uint32_t i = 0; paths->doubted && i < paths->count; i++) {
        if (!sn_path_works(&paths->at[i]))
            report_down(paths, &paths->at[i]);
    }
    paths->doubted = NULL;
}

/* ---- Proof ---- */

/* A peer without failover uses a path as soon as it has joined. */
void sn_path_begin_proof(struct sn_paths *paths, struct sn_path *path)
{
    clear_doubt(paths);
    path->state.proved = !paths->resumable;
    path->state.owes_probe = paths->resumable;
    if (paths->resumable)
        sn_path_pay_debts(paths, path);
    else
        put_to_work(paths, path);
}

void sn_path_take_proof(struct sn_paths *paths, struct sn_path *path)
{
    if (path->state.proved || paths->status != SENNIT_OK)
        return;
    path->state.proved = true;
    path->state.silent = false;
    sn_paths_bond(paths);
    if (paths->anchored)
        put_to_work(paths, path);
    else
        sn_channels_resume(paths);
}

/* What was sent or posted before the bond is not kept, so all of that must have arrived. */
void sn_paths_try_to_anchor(struct sn_paths *paths)
{
    bool has_atomic;
    if (paths->anchored || !paths->numbered || paths->status != SENNIT_OK || paths->link.closed ||
        sn_paths_ops(paths)->pulse(paths->at[0].link).accesses >
            sn_accesses_count(paths->at, &has_atomic))
        return;
    paths->anchored = true;
    for (struct sn_path *path = paths->at + 1; path != paths->at + paths->count; path++) {
        if (sn_path_is_proved(path))
            put_to_work(paths, path);
    }
}

/* ---- The end of the endpoint ---- */

static void give_up(struct sn_paths *paths)
{
    paths->link.events->failed(&paths->link, paths->status, paths->why);
}

static void note_end(struct sn_paths *paths, const struct sn_path *path, int32_t status,
                     const char *why)
{
    if (paths->status != SENNIT_OK)
        return;
    paths->status = status;
    (void)snprintf(paths->why, sizeof paths->why, "%s%s%s", why,
                   paths->listed > 1 ? ", on the path by " : "",
                   paths->listed > 1 ? path->info.device : "");
}

static void close_link(struct sn_path *path)
{
    struct sn_link *link = path->link;
    path->link = NULL;
    sn_link_sever(link);
}

/*
 * The endpoint cannot do without this path. But a peer that closes or dies ends all its links, and
 * the news may come first on one that is idle. So the others are read until they fail or fall
 * silent.
 */
static void lose_for_good(struct sn_paths *paths, struct sn_path *path, int32_t status,
                          const char *why)
{
    note_end(paths, path, status, why);
    if (!any_other(paths, path, sn_path_is_proved)) {
        give_up(paths);
        return;
    }
    if (path == sn_paths_carrier(paths)) {
        sn_paths_bond(paths);
        paths->stranded = sn_ordered_unconfirmed(&paths->link);
    }
    close_link(path);
    if (paths->graces == 0) {
        paths->graces++;
        tick_after(paths, GRACE);
    }
}

/* The first period is always extended, since this worker may have been busy throughout it. */
static void extend_grace(struct sn_paths *paths)
{
    if (paths->graces++ == 1 ||
        (paths->graces <= MOST_GRACES && paths->arrivals != paths->arrivals_seen))
        tick_after(paths, GRACE);
    else
        give_up(paths);
}

/*
 * It has hung up on one path, and no other reaches it. That proves nothing of a device, which also
 * seems silent while its worker has no receive for it.
 */
static bool has_peer_gone(const struct sn_paths *paths)
{
    return paths->doubted && !paths->link.port->transport->has_native_access &&
           !any_other(paths, NULL, sn_path_works) && paths->arrivals == paths->arrivals_seen;
}

static void believe_hang_up(struct sn_paths *paths)
{
    note_end(paths, paths->doubted, SENNIT_ERR_PEER_LOST, paths->doubted->why);
    close_link(sn_paths_carrier(paths));
    give_up(paths);
}

/* ---- The loss of a path ---- */

/* One that has never worked is tried ever more rarely. */
void sn_path_retry(struct sn_paths *paths, struct sn_path *path, const char *why)
{
    enum {
        MOST_DOUBLINGS = 3
    };
    uint64_t timeout = sn_paths_timeout(paths);
    uint64_t pause =
        path->listed ? timeout / 8 : timeout << sn_min(path->generation - 1, MOST_DOUBLINGS);
    if (!path->listed) {
        bool is_news = !path->why[0];
        note_why(path, why);
        sn_log(log_of(paths), is_news ? SENNIT_LOG_INFO : SENNIT_LOG_DEBUG,
               "No further path by %s: %s.", path->info.device, path->why);
    }
    if (path->attempt)
        sn_reactor_start_timer(sn_paths_reactor(paths), &path->redial,
                               paths->resumable ? sn_now() + pause : SN_NEVER);
}

static bool can_go_on_without(const struct sn_paths *paths, const struct sn_path *path)
{
    return paths->resumable && paths->status == SENNIT_OK &&
           (paths->anchored || path != paths->at) && any_other(paths, path, sn_path_is_proved);
}

static void tell_peer(struct sn_paths *paths, const struct sn_path *path)
{
    paths->unanswered_losses++;
    sn_control_send(paths->endpoint, SN_FRAME_PATH_LOST, SN_LOSS_NEWS,
                    (struct sn_control){{(uint64_t)(path - paths->at), path->generation}});
}

void sn_path_lose(struct sn_paths *paths, struct sn_path *path, enum sn_loss_kind kind,
                  int32_t status, const char *why)
{
    bool was_proved = path->state.proved;
    if (was_proved && !can_go_on_without(paths, path)) {
        lose_for_good(paths, path, status, why);
        return;
    }
    /* The peer may have gone, and that is no path's fault. */
    if (kind == SN_LOST_HERE && path->link->hung_up && sn_path_works(path)) {
        paths->doubted = path;
        tick_after(paths, FIRST_LOOK);
    }
    if (was_proved && path->listed)
        note_why(path, why);
    sn_path_retry(paths, path, why);
    close_link(path);
    if (!paths->doubted)
        report_down(paths, path);
    sn_accesses_lose(paths, path);
    adapt(paths);
    if (was_proved && kind == SN_LOST_HERE)
        tell_peer(paths, path);
}

int32_t sn_paths_take_loss(struct sn_endpoint *ep, uint32_t step, const struct sn_control *loss)
{
    struct sn_paths *paths = ep->paths;
    if (!paths || !paths->resumable || loss->words[0] >= paths->capacity ||
        (step != SN_LOSS_NEWS && paths->unanswered_losses == 0))
        return sn_violation("news of a path that it does not have");
    struct sn_path *path = &paths->at[loss->words[0]];
    clear_doubt(paths);
    if (step != SN_LOSS_NEWS) {
        paths->unanswered_losses--;
        sn_endpoint_schedule(ep);
        return SENNIT_OK;
    }
    if (path->link && path->generation == loss->words[1])
        sn_path_lose(paths, path, SN_LOST_THERE, SENNIT_ERR_PEER_LOST,
                     "the other side has given the link up");
    sn_control_send(ep, SN_FRAME_PATH_LOST, SN_LOSS_ANSWER, *loss);
    return SENNIT_OK;
}

/* ---- Watching ---- */

/*
 * Writes and reads can go elsewhere only once their link has been closed, so they wait less. An
 * atomic could not, and its link gets all the time there is.
 */
static uint64_t patience_with(const struct sn_paths *paths, const struct sn_path *path)
{
    bool has_atomic;
    bool holds_up = sn_accesses_count(path, &has_atomic) > 0;
    if (path->state.proved && !any_other(paths, path, sn_path_works))
        return SN_NEVER;
    return sn_paths_timeout(paths) / (holds_up && !has_atomic ? 4 : 1);
}

static void take_silence(struct sn_paths *paths, struct sn_path *path, uint64_t time)
{
    const char *why = path->state.proved ? "the other host does not answer on it"
                                         : "it does not carry full-sized packets";
    if (!path->state.silent && (paths->anchored || !path->state.proved)) {
        path->state.silent = true;
        note_why(path, why);
        if (!paths->doubted)
            report_down(paths, path);
        adapt(paths);
    } else if (path->state.silent && time >= patience_with(paths, path)) {
        sn_path_lose(paths, path, SN_LOST_HERE, SENNIT_ERR_PEER_LOST, why);
    }
}

/* Returns whether it has nothing under way. */
static bool examine(struct sn_paths *paths, struct sn_path *path, uint64_t now)
{
    struct sn_path_state *state = &path->state;
    const struct sn_pulse pulse = sn_paths_ops(paths)->pulse(path->link);
    if (!pulse.overdue || pulse.answers != state->answers || state->overdue_since == 0)
        state->overdue_since = pulse.overdue ? now : 0;
    state->answers = pulse.answers;
    if (pulse.overdue && now - state->overdue_since >= sn_paths_period(paths)) {
        take_silence(paths, path, now - state->overdue_since);
    } else if (state->silent) {
        state->silent = false;
        if (state->proved)
            put_to_work(paths, path);
    }
    return !pulse.busy;
}

/* Returns whether all are quiet. A live host has acked the news of a loss if the carrier is. */
static bool examine_all(struct sn_paths *paths)
{
    uint64_t now = sn_now();
    bool all_quiet = true;
    for (struct sn_path *path = paths->at; path != paths->at + paths->count; path++) {
        bool carries = path == sn_paths_carrier(paths);
        bool quiet = !path->link || examine(paths, path, now);
        if (quiet && carries && sn_journal_all_sent(&paths->channels[SN_ORDERED].journal))
            clear_doubt(paths);
        all_quiet &= quiet;
    }
    return all_quiet;
}

void sn_paths_tick(struct sn_timer *timer)
{
    struct sn_paths *paths = SN_CONTAINER(timer, struct sn_paths, tick);
    if (paths->status != SENNIT_OK) {
        extend_grace(paths);
        return;
    }
    bool quiet = !paths->resumable || examine_all(paths);
    if (has_peer_gone(paths)) {
        believe_hang_up(paths);
        return;
    }
    paths->arrivals_seen = paths->arrivals;
    sn_paths_try_to_anchor(paths);
    sn_intake_confirm_all(paths, false);
    sn_channels_resume(paths);
    for (size_t i = 0; i < SN_CHANNELS; i++) {
        sn_journal_rest(&paths->channels[i].journal);
        quiet &= sn_journal_all_sent(&paths->channels[i].journal);
    }
    if (!quiet)
        sn_paths_keep_ticking(paths);
}
