/* Preloaded into sennit-perf, it makes one call of each kind go slightly wrong. */

#include <dlfcn.h>
#include <sennit.h>

#define REAL(name) ((__typeof__(name) *)dlsym(RTLD_NEXT, #name))

/* Late enough to be past the set-up, and true only once. */
static int now(int *calls)
{
    return ++*calls == 40;
}

static void flip_last_bit(const void *data, uint64_t size)
{
    ((unsigned char *)data)[size - 1] ^= 1;
}

int32_t sennit_tag_send(sennit_endpoint *to, uint64_t tag, const void *data, uint64_t size,
                        const sennit_op_options *options, uint64_t token)
{
    static int calls;
    if (!options && now(&calls))
        flip_last_bit(data, size);
    return REAL(sennit_tag_send)(to, tag, data, size, options, token);
}

/* The test sends each loan before it borrows the next. */
static void *latest_loan;

int32_t sennit_endpoint_loan(sennit_endpoint *from, uint64_t size, sennit_message **loan,
                             void **data)
{
    int32_t status = REAL(sennit_endpoint_loan)(from, size, loan, data);
    latest_loan = *data;
    return status;
}

int32_t sennit_loan_tag_send(sennit_message *loan, uint64_t tag, uint64_t size,
                             const sennit_op_options *options, uint64_t token)
{
    static int calls;
    if (now(&calls))
        flip_last_bit(latest_loan, size);
    return REAL(sennit_loan_tag_send)(loan, tag, size, options, token);
}

int32_t sennit_am_send(sennit_endpoint *to, uint32_t id, const void *header, uint32_t header_size,
                       const void *data, uint64_t size, const sennit_op_options *options,
                       uint64_t token)
{
    static int calls;
    if (now(&calls))
        flip_last_bit(data, size);
    return REAL(sennit_am_send)(to, id, header, header_size, data, size, options, token);
}

int32_t sennit_put(sennit_key *key, uint64_t offset, const void *data, uint64_t size,
                   const sennit_op_options *options, uint64_t token)
{
    static int calls;
    if (now(&calls))
        flip_last_bit(data, size);
    return REAL(sennit_put)(key, offset, data, size, options, token);
}

int32_t sennit_get(sennit_key *key, uint64_t offset, void *buffer, uint64_t size,
                   const sennit_op_options *options, uint64_t token)
{
    static int calls;
    return REAL(sennit_get)(key, offset, buffer, size - now(&calls), options, token);
}

int32_t sennit_put_batch(sennit_key *key, const void *data, uint64_t size,
                         const sennit_extent *extents, uint64_t count,
                         const sennit_op_options *options, uint64_t token)
{
    static int calls;
    return REAL(sennit_put_batch)(key, data, size, extents, count - now(&calls), options, token);
}

int32_t sennit_atomic(sennit_key *key, uint64_t offset, uint32_t code, uint64_t operand,
                      uint64_t compare, void *result, const sennit_op_options *options,
                      uint64_t token)
{
    static int calls;
    return REAL(sennit_atomic)(key, offset, code, operand + now(&calls), compare, result, options,
                               token);
}
