/* FI_HMEM, on the stand-in for the CUDA driver, whose device memory faults if the CPU touches it.
 */
#include "support.h"

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(void **start, size_t size);
int cuMemFree_v2(void *start);
int cuMemcpy(void *to, const void *from, size_t size);

struct buffer {
    void *bytes;
    struct fid_mr *mr;
};

static struct buffer new_buffer(const struct side *side, unsigned seed)
{
    struct buffer buffer;
    char *pattern = new_pattern(LARGE, seed);
    OK(cuMemAlloc_v2(&buffer.bytes, LARGE));
    OK(cuMemcpy(buffer.bytes, pattern, LARGE));
    free(pattern);
    const struct fi_mr_attr attr = {.mr_iov = &(struct iovec){buffer.bytes, LARGE},
                                    .iov_count = 1,
                                    .access = FI_REMOTE_READ | FI_REMOTE_WRITE,
                                    .requested_key = seed,
                                    .iface = FI_HMEM_CUDA};
    OK(fi_mr_regattr(side->domain, &attr, 0, &buffer.mr));
    return buffer;
}

static void assert_holds(struct buffer buffer, size_t size, unsigned seed)
{
    static char copy[LARGE];
    OK(cuMemcpy(copy, buffer.bytes, size));
    assert_pattern(copy, size, seed);
}

static void *desc_of(const struct side *side, struct buffer buffer)
{
    return side->info->domain_attr->mr_mode & FI_MR_HMEM ? fi_mr_desc(buffer.mr) : NULL;
}

static void transfer_between_devices(struct side *side)
{
    const size_t sizes[] = {100, LARGE};
    struct buffer buffers[4];
    for (unsigned i = 0; i < COUNT(buffers); i++)
        buffers[i] = new_buffer(side, i);
    void *source = buffers[0].bytes, *desc = desc_of(side, buffers[0]);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        OK(fi_recv(side->ep, buffers[1].bytes, sizes[i], desc_of(side, buffers[1]), FI_ADDR_UNSPEC,
                   NULL));
        OK(fi_send(side->ep, source, sizes[i], desc, side->peer, NULL));
        expect(side->rx, NULL, FI_RECV | FI_MSG);
        expect(side->tx, NULL, FI_SEND | FI_MSG);
        OK(fi_write(side->ep, source, sizes[i], desc, side->peer, 0, 2, NULL));
        expect(side->tx, NULL, FI_RMA | FI_WRITE);
        OK(fi_read(side->ep, buffers[3].bytes, sizes[i], desc_of(side, buffers[3]), side->peer, 0,
                   0, NULL));
        expect(side->tx, NULL, FI_RMA | FI_READ);
        for (size_t k = 1; k < COUNT(buffers); k++)
            assert_holds(buffers[k], sizes[i], 0);
    }
    for (size_t i = 0; i < COUNT(buffers); i++) {
        OK(fi_close(&buffers[i].mr->fid));
        OK(cuMemFree_v2(buffers[i].bytes));
    }
}

int main(int count, char **arguments)
{
    const struct CMUnitTest tests[] = {
        LONE(transfer_between_devices, .caps = FI_MSG | FI_RMA | FI_HMEM),
        LONE(transfer_between_devices, .caps = FI_MSG | FI_RMA | FI_HMEM, .mr_mode = FI_MR_HMEM),
    };
    void *context;
    read_arguments(count, arguments);
    OK(cuInit(0));
    OK(cuDevicePrimaryCtxRetain(&context, 0));
    OK(cuCtxPushCurrent_v2(context));
    return cmocka_run_group_tests(tests, NULL, NULL);
}
