/* Unpacked keys, and the mappings of peers' regions, which keys that are alike share. */
#include "protocol/rma/internal.h"

#include "protocol/flow/flow.h"

#include <stdlib.h>

void sn_rma_init(struct sn_worker *worker)
{
    sn_list_init(&worker->rma.endpoints);
    sn_ids_init(&worker->rma.mappings, sizeof(struct sn_mapping), worker->host.seed);
}

void sn_rma_drop_keys(struct sn_worker *worker)
{
    SN_LIST_EACH (each, &worker->rma.endpoints) {
        SN_LIST_EACH (node, &SN_CONTAINER(each, struct sn_rma, member)->keys) {
            struct sn_key *key = SN_CONTAINER(node, struct sn_key, member);
            sn_slot_invalidate(key->object.slot);
            sn_key_free(key);
        }
    }
    sn_ids_free(&worker->rma.mappings);
}

struct sn_rma *sn_rma_of(struct sn_endpoint *ep)
{
    struct sn_worker *worker = ep->worker;
    if (ep->rma || !(ep->rma = calloc(1, sizeof *ep->rma)))
        return ep->rma;
    ep->rma->endpoint = ep;
    sn_list_init(&ep->rma->outstanding);
    sn_list_init(&ep->rma->keys);
    sn_list_append(&worker->rma.endpoints, &ep->rma->member);
    sn_multimap_init(&ep->rma->mappings, worker->host.seed);
    return ep->rma;
}

void sn_rma_free(struct sn_endpoint *ep)
{
    if (!ep->rma)
        return;
    assert(ep->rma->mappings.keys == 0);
    sn_list_remove(&ep->rma->member);
    sn_multimap_free(&ep->rma->mappings);
    free(ep->rma);
}

/* ---- Mappings ---- */

/* A key without one still works, by message. */
static struct sn_mapping *share_mapping(struct sn_rma *owner, const struct sn_packed_key *key)
{
    struct sn_map_node *known =
        sn_multimap_find(&owner->mappings, key->ticket.region, key->ticket.secret);
    struct sn_mapping *mapping = known ? SN_CONTAINER(known, struct sn_mapping, node)
                                       : sn_ids_take(&owner->endpoint->worker->rma.mappings);
    if (mapping && !known) {
        *mapping = (struct sn_mapping){
            .item = mapping->item, .rights = key->rights, .length = key->length, .owner = owner};
        sn_multimap_insert(&owner->mappings, &mapping->node, key->ticket.region,
                           key->ticket.secret);
    }
    if (!mapping || mapping->rights != key->rights || mapping->length != key->length)
        return NULL;
    mapping->references++;
    return mapping;
}

void sn_mapping_unreference(struct sn_mapping *mapping)
{
    if (!mapping || --mapping->references > 0)
        return;
    sn_segment_unmap(&mapping->segment);
    sn_multimap_remove(&mapping->owner->mappings, &mapping->node);
    sn_ids_give_back(&mapping->owner->endpoint->worker->rma.mappings, &mapping->item);
}

static void ask(struct sn_mapping *mapping, enum sn_mapping_state state)
{
    mapping->state = state;
    sn_control_send(mapping->owner->endpoint, SN_FRAME_MAP, mapping->rights,
                    (struct sn_control){{mapping->node.key, mapping->node.subkey, mapping->length,
                                         mapping->item.id}});
}

static void postpone(struct sn_mapping *mapping)
{
    mapping->state = SN_MAPPING_POSTPONED;
    sn_retry_postpone(&mapping->retry);
}

bool sn_mapping_settle(struct sn_mapping *mapping)
{
    const struct sn_link *link = mapping->owner->endpoint->link;
    if (mapping->state == SN_MAPPING_UNASKED && link && link->ops->share)
        ask(mapping, SN_MAPPING_ASKED);
    else if (mapping->state == SN_MAPPING_UNASKED && link)
        mapping->state = SN_MAPPING_NONE;
    else if (mapping->state == SN_MAPPING_POSTPONED && sn_retry_is_due(&mapping->retry))
        ask(mapping, SN_MAPPING_ASKED_AGAIN);
    return mapping->state != SN_MAPPING_UNASKED && mapping->state != SN_MAPPING_ASKED;
}

static int32_t map(struct sn_mapping *mapping, int fd)
{
    int32_t status = sn_segment_map(&mapping->segment, fd, sn_region_segment_size(mapping->length),
                                    mapping->rights != SENNIT_RIGHT_READ);
    if (status >= 0)
        mapping->flag =
            (_Atomic uint32_t *)(mapping->segment.base + sn_region_flag_offset(mapping->length));
    else if (mapping->retry.failures == 0)
        sn_log(mapping->owner->endpoint->worker->host.log, SENNIT_LOG_WARNING,
               "A peer's region will be reached by message until it can be mapped. %s", sn_cause());
    return status;
}

void sn_mapping_take_answer(struct sn_endpoint *ep, uint64_t cookie, int fd, bool refused)
{
    struct sn_mapping *mapping = sn_ids_find(&ep->worker->rma.mappings, cookie);
    if (!mapping || mapping->owner != ep->rma ||
        (mapping->state != SN_MAPPING_ASKED && mapping->state != SN_MAPPING_ASKED_AGAIN))
        return;
    int32_t status = refused  ? SENNIT_ERR_BAD_KEY
                     : fd < 0 ? SENNIT_ERR_NO_RESOURCE
                              : map(mapping, fd);
    if (sn_is_shortage(status))
        postpone(mapping);
    else
        mapping->state = status < 0 ? SN_MAPPING_NONE : SN_MAPPING_READY;
    sn_endpoint_schedule(ep);
}

/* A 1.0 target does not say that it refused for a shortage, but with a good key it must have. */
void sn_mapping_note_served(struct sn_mapping *mapping)
{
    const struct sn_link *link = mapping->owner->endpoint->link;
    if (mapping->state == SN_MAPPING_NONE && link->ops->share && !link->shares_with_care)
        postpone(mapping);
}

/* ---- Keys ---- */

int32_t sn_key_unpack(struct sn_endpoint *ep, const void *blob, uint32_t length,
                      struct sn_key **result)
{
    struct sn_gate *gate = ep->worker->gate;
    struct sn_packed_key packed;
    int32_t status = sn_key_parse(&packed, blob, length);
    if (status < 0)
        return status;
    struct sn_rma *rma = sn_rma_of(ep);
    struct sn_key *key = rma ? malloc(sizeof *key) : NULL;
    if (!key || !sn_object_prepare(&key->object, gate)) {
        free(key);
        return sn_fail_memory();
    }
    key->endpoint = ep;
    key->queue = ep->worker->queues.own;
    key->packed = packed;
    key->address = 0;
    key->mapping = packed.flags == SN_KEY_ALLOCATED ? share_mapping(rma, &packed) : NULL;
    sn_list_append(&rma->keys, &key->member);
    ep->pins++;
    sn_object_publish(&key->object, gate, SN_HANDLE_KEY);
    *result = key;
    return SENNIT_OK;
}

void sn_key_free(struct sn_key *key)
{
    struct sn_endpoint *ep = key->endpoint;
    sn_mapping_unreference(key->mapping);
    sn_list_remove(&key->member);
    sn_object_finish(&key->object, ep->worker->gate);
    free(key);
    sn_endpoint_unpin(ep);
}

void sn_key_describe(const struct sn_key *key, sennit_key_info *info)
{
    const struct sn_link *link = key->endpoint->link;
    enum sn_mapping_state state = key->mapping ? key->mapping->state : SN_MAPPING_NONE;
    bool native = key->packed.rkey != 0 && link && link->ops->post;
    bool mappable =
        state == SN_MAPPING_READY || (state != SN_MAPPING_NONE && link && link->ops->share);
    *info = (sennit_key_info){
        .rights = key->packed.rights,
        .flags = (mappable ? SENNIT_KEY_MAPPABLE : 0) |
                 (state == SN_MAPPING_READY || native ? 0 : SENNIT_KEY_NEEDS_PROGRESS),
        .length = key->packed.length};
}

/* A shortage that lasts must not keep the caller waiting for ever. */
static int32_t explain_delay(struct sn_mapping *mapping)
{
    if (mapping->retry.failures < SN_RETRY_DOUBLINGS)
        return sn_fail_status(SENNIT_ERR_AGAIN);
    mapping->retry = (struct sn_retry){0};
    return SN_FAIL(SENNIT_ERR_NO_RESOURCE,
                   "The region cannot be mapped now: this process or its owner is short of "
                   "descriptors or memory. Raise `ulimit -n`, or try again.");
}

int32_t sn_key_pointer(struct sn_key *key, void **pointer)
{
    int32_t status = sn_key_check(key, SENNIT_RIGHT_READ, 0, 0);
    if (status < 0)
        return status;
    if (key->mapping &&
        (!sn_mapping_settle(key->mapping) || key->mapping->state == SN_MAPPING_ASKED_AGAIN))
        return sn_fail_status(SENNIT_ERR_AGAIN);
    if (key->mapping && key->mapping->state == SN_MAPPING_POSTPONED)
        return explain_delay(key->mapping);
    if (!key->mapping || !key->mapping->segment.base)
        return SN_FAIL(SENNIT_ERR_UNSUPPORTED,
                       "The region is not mapped here. That needs a key that is still valid, for a "
                       "region from sennit_region_allocate, and an endpoint on shm or self.");
    /* It also vouches for what the caller has read through an earlier pointer. */
    sn_load_fence();
    if (sn_mapping_revoked(key->mapping))
        return sn_fail_status(SENNIT_ERR_BAD_KEY);
    *pointer = key->mapping->segment.base;
    return SENNIT_OK;
}

int32_t sn_key_refuse(const struct sn_key *key, uint32_t right, uint64_t offset, uint64_t size)
{
    const char *name = right == SENNIT_RIGHT_READ    ? "read"
                       : right == SENNIT_RIGHT_WRITE ? "write"
                                                     : "atomic";
    if (key->endpoint->closing)
        return sn_endpoint_refuse(key->endpoint);
    if (!(key->packed.rights & right))
        return SN_FAIL(SENNIT_ERR_DENIED,
                       "The key lacks the %s right: ask the owner for one with it.", name);
    return SN_FAIL(SENNIT_ERR_OUT_OF_BOUNDS,
                   "%" PRIu64 " bytes at offset %" PRIu64 " are outside the region's %" PRIu64 ".",
                   size, offset, key->packed.length);
}
