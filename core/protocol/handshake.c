#include "protocol/handshake.h"

#include "base/secret.h"

/* "Snnt" */
enum {
    MAGIC = 0x746e6e53,
    OLDEST_VERSION = 1,
    /* A demand states a version that 1.0 lacks, so that it says "upgrade" and shows no secret. */
    DEMAND_VERSION = 2
};

static_assert(sizeof(struct sn_handshake_head) == 80, "the head has no padding");
static_assert((int)SN_ADDRESS_MOST >= (int)SN_MAX_PRIVATE_DATA, "the data has room for either");

void sn_handshake_start(struct sn_handshake *frame, enum sn_handshake_type type,
                        const struct sn_address *own, uint64_t max_eager)
{
    *frame = (struct sn_handshake){.type = type,
                                   .head = {.magic = MAGIC,
                                            .oldest_version = OLDEST_VERSION,
                                            .newest_version = SN_WIRE_VERSION,
                                            .features = SN_FEATURE_TLS | SN_FEATURE_GROUPS |
                                                        SN_FEATURE_ARRAYS | SN_FEATURE_CALLS |
                                                        SN_FEATURE_RDMA | SN_FEATURE_FAILOVER |
                                                        SN_FEATURE_WIDE_ACKS | SN_FEATURE_WISHES,
                                            .identity = own->identity,
                                            .max_eager = max_eager}};
    /* Anyone can get a greeting or a refusal. */
    if (type != SN_GREETING && type != SN_REFUSAL)
        memcpy(frame->name, own->name, sizeof frame->name);
}

void sn_handshake_start_demand(struct sn_handshake *frame, enum sn_tls_kind own)
{
    sn_handshake_start(frame, SN_DEMAND, &(struct sn_address){0}, 0);
    frame->head.oldest_version = frame->head.newest_version = DEMAND_VERSION;
    frame->head.flags = (uint16_t)own;
}

void sn_handshake_set_data(struct sn_handshake *frame, const void *data, size_t size)
{
    assert(size <= sizeof frame->data);
    if (size > 0)
        memcpy(frame->data, data, size);
    frame->head.data_size = (uint16_t)size;
}

enum {
    PIECES = 4
};

/* Returns the frame's header. */
static uint64_t lay_out(struct sn_handshake *frame, struct iovec pieces[PIECES])
{
    struct sn_handshake_head *head = &frame->head;
    head->name_size = (uint16_t)strlen(frame->name);
    head->notes_size = (uint16_t)strlen(frame->notes);
    pieces[0] = (struct iovec){head, sizeof *head};
    pieces[1] = (struct iovec){frame->name, head->name_size};
    pieces[2] = (struct iovec){frame->notes, head->notes_size};
    pieces[3] = (struct iovec){frame->data, head->data_size};
    size_t length = sizeof *head + head->name_size + head->notes_size + head->data_size;
    return sn_header(frame->type, 0, sizeof *head, length);
}

size_t sn_handshake_pack(struct sn_handshake *frame, char *bytes, size_t capacity)
{
    struct iovec pieces[PIECES];
    size_t size = SN_HEADER_SIZE + sn_header_length(lay_out(frame, pieces));
    size_t excess = sn_excess(size, capacity);
    if (excess > frame->head.notes_size)
        return 0;
    frame->notes[frame->head.notes_size - excess] = '\0';
    sn_store64(bytes, lay_out(frame, pieces));
    sn_pieces_gather(bytes + SN_HEADER_SIZE, pieces, PIECES);
    return size - excess;
}

bool sn_handshake_send(struct sn_link *link, struct sn_handshake *frame)
{
    struct iovec pieces[PIECES];
    uint64_t header = lay_out(frame, pieces);
    return link->ops->send(link, header, pieces, PIECES, 0);
}

static const char *take_text(char *text, size_t capacity, const char *bytes, size_t size)
{
    struct sn_text escaped = sn_text_on(text, capacity);
    sn_text_add_escaped(&escaped, bytes, sn_min(size, capacity));
    return bytes + size;
}

int32_t sn_handshake_parse(struct sn_handshake *frame, uint64_t header, const char *bytes)
{
    struct sn_handshake_head *head = &frame->head;
    uint32_t head_size = sn_header_id(header), length = sn_header_length(header);
    if (head_size < sizeof *head || head_size > length)
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "it does not speak Sennit's protocol");
    memcpy(head, bytes, sizeof *head);
    frame->type = sn_header_type(header);
    if (head->magic != MAGIC)
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "it does not speak Sennit's protocol");
    if (frame->type != SN_DEMAND &&
        (head->oldest_version > SN_WIRE_VERSION || head->newest_version < OLDEST_VERSION))
        return SN_FAIL(
            SENNIT_ERR_UNSUPPORTED,
            "it speaks wire versions %u to %u and this library %u to %u; upgrade the older",
            head->oldest_version, head->newest_version, OLDEST_VERSION, SN_WIRE_VERSION);
    if (head_size + head->name_size + head->notes_size + head->data_size != length ||
        head->data_size > (frame->type == SN_GREETING ? sizeof frame->data : SN_MAX_PRIVATE_DATA))
        return SN_FAIL(SENNIT_ERR_PROTOCOL, "its handshake is malformed");
    bytes = take_text(frame->name, sizeof frame->name, bytes + head_size, head->name_size);
    bytes = take_text(frame->notes, sizeof frame->notes, bytes, head->notes_size);
    memcpy(frame->data, bytes, head->data_size);
    return SENNIT_OK;
}

int32_t sn_handshake_fail_demand(enum sn_tls_kind own, uint32_t theirs)
{
    static const char *const has[] = {"has no key or certificate", "requires a cluster key",
                                      "requires TLS with certificates"};
    static const char *const cures[] = {
        "", "; set key_file (SENNIT_KEY_FILE) on both sides",
        "; a client needs tls=on or tls_ca, and a listener tls_certificate"};
    if (theirs >= SN_COUNT(has))
        return SN_FAIL(SENNIT_ERR_AUTHENTICATION,
                       "it requires a kind of proof that this library lacks; upgrade it");
    return SN_FAIL(SENNIT_ERR_AUTHENTICATION, "it %s, and this side %s%s", has[theirs], has[own],
                   own && theirs ? "" : cures[own | theirs]);
}

uint64_t sn_handshake_proof(const struct sn_address *prover, uint64_t verifier)
{
    return sn_keyed_hash(prover->secret, SN_SECRET_SIZE, &verifier, sizeof verifier);
}

void sn_handshake_ignore(struct sn_link *link)
{
    (void)link;
}

bool sn_handshake_refuse_bulk(struct sn_link *link, struct sn_bulk *bulk)
{
    (void)bulk;
    link->events->failed(link, SENNIT_ERR_PROTOCOL, "it does not speak Sennit's protocol");
    return false;
}

void sn_handshake_ignore_shared(struct sn_link *link, uint64_t cookie, int fd)
{
    (void)link;
    (void)cookie;
    (void)fd;
}
