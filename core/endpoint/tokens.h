/*
 * An index from tokens to places in a pool. Ending a request costs nothing: its place stays in its
 * chain until the place is used again, or a search comes across it.
 */
#ifndef SN_ENDPOINT_TOKENS_H
#define SN_ENDPOINT_TOKENS_H

#include <stdint.h>

/* A member of a ring. One that is in no chain is a ring by itself. */
struct sn_token_node {
    uint32_t previous, next;
};

/* There is a node for each place in the pool, and after those as many heads of chains. */
struct sn_tokens {
    uint32_t places, shift;
    struct sn_token_node nodes[];
};

/* With more than `places` places, which is not 0. The caller frees it. NULL without memory. */
struct sn_tokens *sn_tokens_create(uint32_t places);

uint32_t sn_tokens_head(const struct sn_tokens *tokens, uint64_t token);

/* Moves a place to the end of this token's chain. */
void sn_tokens_chain(struct sn_tokens *tokens, uint32_t place, uint64_t token);
void sn_tokens_unchain(struct sn_tokens *tokens, uint32_t place);

#endif
