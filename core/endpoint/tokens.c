/*
 * Finds requests by their tokens. The index is made at the first search, so that a program which
 * never searches does not pay for it. Ending a request costs nothing even then: its place in the
 * pool stays in its chain until the place is used again, or a search comes across it.
 */
#include "endpoint/request.h"

#include <stdlib.h>

/* A member of a ring. One that is in no chain is a ring by itself. */
struct node {
    uint32_t previous, next;
};

/* There is a node for each place in the pool, and after those as many heads of chains. */
struct sn_tokens {
    uint32_t places, shift;
    struct node nodes[];
};

static uint32_t head_for(const struct sn_tokens *tokens, uint64_t token)
{
    return tokens->places + (uint32_t)(token * UINT64_C(0x9e3779b97f4a7c15) >> tokens->shift);
}

static void unchain(struct node *nodes, uint32_t place)
{
    nodes[nodes[place].previous].next = nodes[place].next;
    nodes[nodes[place].next].previous = nodes[place].previous;
    nodes[place] = (struct node){place, place};
}

static void chain(struct sn_tokens *tokens, const struct sn_request *request)
{
    struct node *nodes = tokens->nodes;
    uint32_t place = request->item.id % SN_ID_GENERATION;
    uint32_t head = head_for(tokens, request->ending.token);
    unchain(nodes, place);
    if (request->ending.kind == 0)
        return;
    nodes[place] = (struct node){nodes[head].previous, head};
    nodes[nodes[head].previous].next = place;
    nodes[head].previous = place;
}

void sn_tokens_free(struct sn_worker *worker)
{
    free(worker->tokens);
    worker->tokens = NULL;
}

/* Without memory the worker is left with no index. */
static void build(struct sn_worker *worker)
{
    const struct sn_ids *pool = &worker->requests;
    uint32_t shift = (uint32_t)__builtin_clzll(pool->count | SN_IDS_PER_CHUNK);
    uint32_t places = UINT32_C(1) << (64 - shift);
    sn_tokens_free(worker);
    struct sn_tokens *tokens = malloc(sizeof *tokens + 2 * sizeof(struct node) * places);
    if (!tokens)
        return;
    *tokens = (struct sn_tokens){places, shift};
    for (uint32_t i = 0; i < 2 * places; i++)
        tokens->nodes[i] = (struct node){i, i};
    for (uint32_t i = 0; i < pool->count; i++) {
        const struct sn_request *request = sn_ids_in_use(pool, i);
        if (request)
            chain(tokens, request);
    }
    worker->tokens = tokens;
}

void sn_tokens_note(const struct sn_request *request)
{
    struct sn_worker *worker = request->worker;
    if (worker->requests.count > worker->tokens->places)
        build(worker);
    else
        chain(worker->tokens, request);
}

/* Keeps the best so far in `found`. Returns true if none can be better. */
static bool consider(const struct sn_request *request, uint64_t token, uint64_t *found)
{
    if (!request || request->ending.kind == 0 || request->ending.token != token)
        return false;
    /* The messages that a multi-receive is fetching share its token. */
    if (!request->started || *found == 0 || (request->ending.flags & SENNIT_OP_MULTI))
        *found = request->item.id;
    return !request->started;
}

static uint64_t search_pool(const struct sn_ids *pool, uint64_t token)
{
    uint64_t found = 0;
    for (uint32_t i = 0; i < pool->count; i++) {
        if (consider(sn_ids_in_use(pool, i), token, &found))
            break;
    }
    return found;
}

uint64_t sn_request_id_of(struct sn_worker *worker, uint64_t token)
{
    if (!worker->tokens)
        build(worker);
    if (!worker->tokens)
        return search_pool(&worker->requests, token);
    struct node *nodes = worker->tokens->nodes;
    const uint32_t head = head_for(worker->tokens, token);
    uint64_t found = 0;
    for (uint32_t place = nodes[head].next, next; place != head; place = next) {
        const struct sn_request *request = sn_ids_in_use(&worker->requests, place);
        next = nodes[place].next;
        if (!request)
            unchain(nodes, place);
        else if (consider(request, token, &found))
            break;
    }
    return found;
}
