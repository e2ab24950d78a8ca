#include "endpoint/tokens.h"

#include <stdlib.h>

struct sn_tokens *sn_tokens_create(uint32_t places)
{
    const uint32_t shift = (uint32_t)__builtin_clzll(places);
    places = UINT32_C(1) << (64 - shift);
    struct sn_tokens *tokens = malloc(sizeof *tokens + 2 * sizeof *tokens->nodes * places);
    if (!tokens)
        return NULL;
    *tokens = (struct sn_tokens){places, shift};
    for (uint32_t i = 0; i < 2 * places; i++)
        tokens->nodes[i] = (struct sn_token_node){i, i};
    return tokens;
}

uint32_t sn_tokens_head(const struct sn_tokens *tokens, uint64_t token)
{
    return tokens->places + (uint32_t)(token * UINT64_C(0x9e3779b97f4a7c15) >> tokens->shift);
}

void sn_tokens_unchain(struct sn_tokens *tokens, uint32_t place)
{
    struct sn_token_node *nodes = tokens->nodes;
    nodes[nodes[place].previous].next = nodes[place].next;
    nodes[nodes[place].next].previous = nodes[place].previous;
    nodes[place] = (struct sn_token_node){place, place};
}

void sn_tokens_chain(struct sn_tokens *tokens, uint32_t place, uint64_t token)
{
    struct sn_token_node *nodes = tokens->nodes;
    const uint32_t head = sn_tokens_head(tokens, token);
    sn_tokens_unchain(tokens, place);
    nodes[place] = (struct sn_token_node){nodes[head].previous, head};
    nodes[nodes[head].previous].next = place;
    nodes[head].previous = place;
}
