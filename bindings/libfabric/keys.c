#include "keys.h"

#include "chores.h"

#include <stdlib.h>
#include <string.h>

struct fetch {
    struct snf_chore chore;
    uint64_t name;
    struct snf_card card;
};

static void drop_card(struct snf_key *key)
{
    if (key->packed)
        sennit_key_release(key->packed);
    *key = (struct snf_key){.link = key->link, .name = key->name, .named = key->named};
}

int32_t snf_key_find(struct snf_worker *worker, sennit_endpoint *link, uint64_t name,
                     struct snf_key **result)
{
    sennit_key *named;
    if (!worker->keys && !(worker->keys = calloc(1 << SNF_KEY_CACHE_BITS, sizeof *worker->keys)))
        return SENNIT_ERR_NO_MEMORY;
    if ((*result = snf_key_cached(worker, link, name)))
        return SENNIT_OK;
    int32_t status = sennit_key_from_name(link, name, &named);
    if (status < 0)
        return status;
    struct snf_key *key = *result = snf_key_place(worker, link, name);
    drop_card(key);
    if (key->named)
        sennit_key_release(key->named);
    *key = (struct snf_key){.link = link, .name = name, .named = named};
    return SENNIT_OK;
}

void snf_key_drop_card(struct snf_worker *worker, sennit_endpoint *link, uint64_t name)
{
    struct snf_key *key = snf_key_cached(worker, link, name);
    if (key && key->packed)
        drop_card(key);
}

/* These transports have no way to a region but through its worker. */
static bool needs_target(sennit_endpoint *link)
{
    const sennit_endpoint_info info = snf_link_info(link);
    return strcmp(info.transport, "tcp") == 0 || strcmp(info.transport, "udp") == 0 ||
           strcmp(info.transport, "ud") == 0;
}

/* A target that has no card, such as one that counts its reads, refuses the get. */
static void take_card(struct snf_worker *worker, struct snf_chore *chore,
                      const sennit_completion *end)
{
    const struct fetch *fetch = (struct fetch *)chore;
    const struct snf_card *card = &fetch->card;
    struct snf_key *key = snf_key_cached(worker, end->source, fetch->name);
    if (key && !key->packed) {
        key->base = card->base;
        key->is_final = card->is_final;
        if (end->status == SENNIT_OK && card->key_size <= sizeof card->key &&
            !needs_target(key->link))
            sennit_key_unpack(key->link, card->key, card->key_size, &key->packed);
    }
    snf_chore_free(worker, chore);
    worker->chores--;
}

void snf_key_ask(struct snf_worker *worker, struct snf_key *key)
{
    static const sennit_op_options options = {.size = sizeof options, .flags = SENNIT_OP_PART};
    sennit_key *card_key;
    if (key->has_asked)
        return;
    key->has_asked = true;
    if (needs_target(key->link) ||
        sennit_key_from_name(key->link, snf_card_name(key->name), &card_key) < 0)
        return;
    struct fetch *fetch = snf_chore_create(worker, sizeof *fetch, take_card);
    if (fetch) {
        fetch->name = key->name;
        /* The next poll is to take it, but the agent need not. */
        if (sennit_get(card_key, 0, &fetch->card, sizeof fetch->card, &options, (uintptr_t)fetch) ==
            SENNIT_OK)
            worker->chores++;
        else
            snf_chore_free(worker, &fetch->chore);
    }
    sennit_key_release(card_key);
}
