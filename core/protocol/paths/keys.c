/*
 * A remote key opens memory to the peer's first device alone. For each other device the peer is
 * asked, along that path, and it registers the memory there.
 *
 * It refuses a key that would be no good for stripes. When the first path is down any key is better
 * than none, and a question for such a spare key says so.
 */
#include "protocol/paths/internal.h"

#include "protocol/flow/flow.h"

/* ---- The owner of the memory ---- */

/* A GPU's own link is about as fast as one device, so a further one must be as near to pay. */
static bool is_near(const struct sn_registration *memory, const struct sn_memory_domain *md)
{
    return sn_registration_distance(memory, md) <= sn_registration_distance(memory, memory->md);
}

/* Without the right to read, no write could be read back. */
static uint64_t key_on(struct sn_registration *registration, struct sn_memory_domain *md,
                       bool is_spare)
{
    bool readable = registration && (registration->access & SENNIT_RIGHT_READ);
    bool suits = is_spare ? registration != NULL : readable && is_near(registration, md);
    const struct sn_registration *twin = suits ? sn_registration_on(registration, md) : NULL;
    return twin ? SN_KEY_GRANTED | (readable ? 0 : SN_KEY_UNREADABLE) | twin->remote_key : 0;
}

static uint64_t key_of_region(struct sn_regions *regions, struct sn_ticket ticket,
                              struct sn_memory_domain *md, bool is_spare)
{
    const struct sn_region *region;
    uint64_t key = 0;
    if (ticket.region == SN_FLUSH_WORD_NAME.region && ticket.secret == SN_FLUSH_WORD_NAME.secret)
        return key_on(regions->md->flush_word, md, is_spare);
    if (sn_regions_pin(regions, &ticket, 0, &region) != SENNIT_OK)
        return 0;
    for (size_t i = 0; i < SN_ALL_RIGHTS; i++) {
        if (region->beacon.secrets[i] == ticket.secret)
            key = key_on(region->remote_registrations[i], md, is_spare);
    }
    sn_regions_unpin(regions);
    return key;
}

int32_t sn_stripe_tell_key(struct sn_endpoint *ep, const struct sn_control *question,
                           struct sn_registration *payload)
{
    const struct sn_paths *paths = ep->paths;
    struct sn_memory_domain *md = paths && paths->arriving ? paths->arriving->link->port->md : NULL;
    struct sn_ticket name = {question->words[0], question->words[1]};
    struct sn_control answer = *question;
    if (!md)
        return sn_violation("a question for a device that the path does not have");
    uint64_t spare = paths->resumable ? question->words[3] & SN_KEY_SPARE : 0;
    answer.words[3] = spare | (sn_is_payload_name(name)
                                   ? key_on(payload, md, spare)
                                   : key_of_region(&ep->worker->context->regions, name, md, spare));
    sn_control_send(ep, SN_FRAME_KEY, 0, answer);
    return SENNIT_OK;
}

/* ---- The initiator ---- */

static struct sn_path_key *find_key(struct sn_path *path, struct sn_ticket name, bool is_spare)
{
    for (struct sn_path_key *at = path->state.keys; at != path->state.keys + SN_PATH_KEYS; at++) {
        if (at->name.region == name.region && at->name.secret == name.secret &&
            at->is_spare == is_spare)
            return at;
    }
    return NULL;
}

const struct sn_path_key *sn_path_key(struct sn_paths *paths, struct sn_path *path,
                                      struct sn_ticket name, bool may_be_spare)
{
    const struct sn_path_key *known = find_key(path, name, false);
    if (may_be_spare && !(known && known->granted))
        known = find_key(path, name, true);
    struct sn_control question = {
        {name.region, name.secret, (uint64_t)(path - paths->at), may_be_spare ? SN_KEY_SPARE : 0}};
    if (!known && sn_path_send_control(paths, path, SN_FRAME_ASK_KEY, question))
        path->state.keys[path->state.next_key++ % SN_PATH_KEYS] =
            (struct sn_path_key){.name = name, .is_spare = may_be_spare};
    return known && known->answered ? known : NULL;
}

/* An answer is ignored if later questions have taken its place in the table. */
int32_t sn_stripe_take_key(struct sn_endpoint *ep, const struct sn_control *answer)
{
    struct sn_paths *paths = ep->paths;
    struct sn_ticket name = {answer->words[0], answer->words[1]};
    if (!paths || answer->words[2] >= paths->count)
        return sn_violation("a key for a path that it does not have");
    uint64_t word = answer->words[3];
    struct sn_path_key *known = find_key(&paths->at[answer->words[2]], name, word & SN_KEY_SPARE);
    if (known) {
        known->key = (uint32_t)word;
        known->answered = true;
        known->granted = word & SN_KEY_GRANTED;
        known->readable = !(word & SN_KEY_UNREADABLE);
    }
    sn_endpoint_schedule(paths->endpoint);
    return SENNIT_OK;
}
