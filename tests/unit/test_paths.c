/* The choice among paths, on a model of links; and the ranking of devices, on a made-up sysfs. */
#include "protocol/paths/rate.h"
#include "support.h"
#include "transport/rank.h"

#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    STRIPE = 64 * SN_KIB,
    MEGABYTES = 1000 * 1000
};

/* It sends one stripe after another, and each receipt takes `delay` more. */
struct wire {
    uint64_t rate, delay;
    uint64_t free_at, receipts[SN_STRIPES_MOST], sent, confirmed;
};

struct model {
    struct sn_rate gauges[SN_PATHS_MOST];
    struct wire wires[SN_PATHS_MOST];
    uint32_t count;
    /* The time, and how much of it passes between transfers. */
    uint64_t now, pause;
};

static void send_on(struct model *model, int place)
{
    struct wire *wire = &model->wires[place];
    assert_true(wire->sent - wire->confirmed < SN_STRIPES_MOST);
    wire->free_at = sn_max(wire->free_at, model->now) + STRIPE * SN_SECOND / wire->rate;
    wire->receipts[wire->sent++ % SN_STRIPES_MOST] = wire->free_at + wire->delay;
    sn_rate_depart(&model->gauges[place], STRIPE, model->now);
}

static uint64_t next_receipt(const struct wire *wire)
{
    return wire->confirmed < wire->sent ? wire->receipts[wire->confirmed % SN_STRIPES_MOST]
                                        : SN_NEVER;
}

/* Returns false if none is due. */
static bool await_receipt(struct model *model)
{
    struct wire *first = model->wires;
    for (struct wire *wire = first; wire != model->wires + model->count; wire++)
        first = next_receipt(wire) < next_receipt(first) ? wire : first;
    if (next_receipt(first) == SN_NEVER)
        return false;
    model->now = sn_max(model->now, next_receipt(first));
    first->confirmed++;
    sn_rate_arrive(&model->gauges[first - model->wires], STRIPE, model->now);
    return true;
}

/* Makes transfers one after another, and returns their rate in percent of all the wires' sum. */
static uint64_t transfer(struct model *model, uint64_t size, unsigned times)
{
    uint32_t all = (1U << model->count) - 1;
    uint64_t start = model->now, sum = 0;
    for (unsigned i = 0; i < times; i++) {
        for (uint64_t left = size; left > 0;) {
            int place = sn_rates_choose(model->gauges, &(struct sn_choice){all, all, STRIPE, left});
            if (place < 0) {
                assert_true(await_receipt(model));
                continue;
            }
            send_on(model, place);
            left -= STRIPE;
        }
        while (await_receipt(model))
            continue;
        model->now += model->pause;
        start += model->pause;
    }
    for (uint32_t i = 0; i < model->count; i++)
        sum += model->wires[i].rate;
    return size * times * SN_SECOND / (model->now - start) * 100 / sum;
}

static struct model model_of(uint32_t count, const uint64_t *megabytes)
{
    struct model model = {.count = count, .now = SN_SECOND};
    for (uint32_t i = 0; i < count; i++)
        model.wires[i] = (struct wire){.rate = megabytes[i] * MEGABYTES, .delay = 20000};
    return model;
}

static void each_path_carries_in_proportion_to_its_rate(void **state)
{
    static const uint64_t rates[][4] = {
        {1000, 1000}, {250, 1000}, {1000, 100}, {500, 2000, 1000, 125}};
    (void)state;
    for (size_t i = 0; i < SN_COUNT(rates); i++) {
        struct model model = model_of(rates[i][2] ? 4 : 2, rates[i]);
        assert_in_range(transfer(&model, UINT64_C(16) * SN_MIB, 8), 97, 100);
        for (uint32_t place = 0; place < model.count; place++)
            assert_in_range(
                sn_rate_per_second(&model.gauges[place]) * 100 / model.wires[place].rate, 95, 100);
    }
}

static void a_very_slow_path_hardly_delays_short_transfers(void **state)
{
    struct model model = model_of(2, (uint64_t[]){10, 1000});
    (void)state;
    assert_in_range(transfer(&model, SN_MIB, 1000), 90, 100);
    model.pause = SN_SECOND;
    assert_in_range(transfer(&model, SN_MIB, 1000), 90, 100);
}

static void a_path_that_seemed_slow_is_taken_up_again(void **state)
{
    struct model model = model_of(2, (uint64_t[]){1000, 2});
    (void)state;
    transfer(&model, SN_MIB, 100);
    model.wires[1].rate = model.wires[0].rate;
    transfer(&model, SN_MIB, 600);
    assert_in_range(transfer(&model, SN_MIB, 100), 90, 100);
}

static void a_path_that_slows_down_is_relieved(void **state)
{
    struct model model = model_of(2, (uint64_t[]){1000, 1000});
    (void)state;
    transfer(&model, UINT64_C(4) * SN_MIB, 20);
    model.wires[0].rate /= 5;
    transfer(&model, UINT64_C(4) * SN_MIB, 40);
    assert_in_range(transfer(&model, UINT64_C(4) * SN_MIB, 20), 90, 100);
}

/* ---- Devices ---- */

static void write_number(const char *directory, const char *name, long number)
{
    char path[128];
    (void)snprintf(path, sizeof path, "%s/%s", directory, name);
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    assert_true(fprintf(file, "%ld\n", number) > 0);
    assert_int_equal(fclose(file), 0);
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *walk)
{
    (void)status, (void)type, (void)walk;
    return remove(path);
}

static uint8_t distance_of(const char *directory)
{
    struct sn_device device = {0};
    sn_device_locate(&device, directory);
    return device.distance;
}

static void a_device_is_read_from_its_directory(void **state)
{
    char directory[] = "/tmp/sennit-rank-XXXXXX", device[64], bond[64], lower[96];
    unsigned cpu, node;
    cpu_set_t here;
    (void)state;
    assert_int_equal(syscall(SYS_getcpu, &cpu, &node, NULL), 0);
    CPU_ZERO(&here);
    CPU_SET(cpu, &here);
    assert_int_equal(sched_setaffinity(0, sizeof here, &here), 0);
    assert_non_null(mkdtemp(directory));
    write_number(directory, "speed", 10000);
    assert_int_equal(sn_interface_megabits(directory), 0);
    assert_int_equal(distance_of(directory), 0);

    (void)snprintf(device, sizeof device, "%s/device", directory);
    assert_int_equal(mkdir(device, 0700), 0);
    assert_int_equal(sn_interface_megabits(directory), 10000);
    write_number(directory, "speed", -1);
    assert_int_equal(sn_interface_megabits(directory), 0);
    write_number(directory, "speed", 25000);
    (void)snprintf(bond, sizeof bond, "%s/bond", directory);
    (void)snprintf(lower, sizeof lower, "%s/lower_eth0", bond);
    assert_int_equal(mkdir(bond, 0700), 0);
    assert_int_equal(symlink(directory, lower), 0);
    assert_int_equal(sn_interface_megabits(bond), 25000);
    const long nodes[] = {-1, node, node + 1};
    for (size_t i = 0; i < SN_COUNT(nodes); i++) {
        write_number(device, "numa_node", nodes[i]);
        assert_int_equal(distance_of(directory) > 0, i == 2);
    }
    assert_int_equal(nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

#define SWITCH "pci0000:00/0000:00:01.0/0000:01:00.0/"

/* Makes each directory of the path, on this node. */
static struct sn_location make_device(const char *path, long node)
{
    char part[128];
    for (size_t end = 1; end <= strlen(path); end++) {
        if (path[end] != '/' && path[end] != '\0')
            continue;
        (void)snprintf(part, sizeof part, "%.*s", (int)end, path);
        if (mkdir(part, 0700) == 0 && !strstr(part, "virtio"))
            write_number(part, "numa_node", node);
    }
    return sn_locate(path);
}

static void devices_are_nearer_to_a_gpu_by_node_and_then_by_bridges(void **state)
{
    static const struct {
        const char *path;
        long node;
        enum sennit_distance distance;
    } nearest_first[] = {
        {SWITCH "0000:02:00.0/0000:03:00.1", 2, SENNIT_DISTANCE_SWITCH},
        {SWITCH "0000:02:01.0/0000:04:00.0/virtio3", 2, SENNIT_DISTANCE_SWITCH},
        {"pci0000:00/0000:00:02.0/0000:05:00.0", 2, SENNIT_DISTANCE_BRIDGE},
        {"pci0000:40/0000:40:01.0/0000:41:00.0", 2, SENNIT_DISTANCE_NODE},
        {"virtual", -1, SENNIT_DISTANCE_UNKNOWN},
        {"pci0000:80/0000:80:01.0", 3, SENNIT_DISTANCE_SYSTEM},
    };
    char directory[] = "/tmp/sennit-rank-XXXXXX";
    (void)state;
    assert_int_equal(chdir(mkdtemp(directory)), 0);
    const struct sn_location gpu = make_device(SWITCH "0000:02:00.0/0000:03:00.0", 2);
    assert_string_equal(gpu.bus_address, "0000:03:00.0");
    for (size_t i = 0, before = 0; i < SN_COUNT(nearest_first); i++) {
        struct sn_device device = {.location =
                                       make_device(nearest_first[i].path, nearest_first[i].node)};
        sn_device_place(&device, &gpu);
        assert_int_equal(device.location.has_node, nearest_first[i].node >= 0);
        assert_int_equal(device.nearness, nearest_first[i].distance);
        assert_true(device.distance > before);
        before = device.distance;
    }
    assert_int_equal(nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS), 0);
}

static void devices_rank_by_speed_and_then_by_nearness(void **state)
{
    struct sn_device list[] = {{.name = "0"},
                               {.name = "5"},
                               {.name = "4", .megabits = 1000},
                               {.name = "3", .megabits = 25000, .distance = 1},
                               {.name = "1", .megabits = 25000},
                               {.name = "6"},
                               {.name = "2", .megabits = 25000}};
    (void)state;
    sn_devices_rank(&(struct sn_devices){.count = SN_COUNT(list), .at = list}, 1);
    for (size_t i = 0; i < SN_COUNT(list); i++)
        assert_int_equal(list[i].name[0], '0' + i);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_path_carries_in_proportion_to_its_rate),
        cmocka_unit_test(a_very_slow_path_hardly_delays_short_transfers),
        cmocka_unit_test(a_path_that_seemed_slow_is_taken_up_again),
        cmocka_unit_test(a_path_that_slows_down_is_relieved),
        cmocka_unit_test(a_device_is_read_from_its_directory),
        cmocka_unit_test(devices_are_nearer_to_a_gpu_by_node_and_then_by_bridges),
        cmocka_unit_test(devices_rank_by_speed_and_then_by_nearness),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
