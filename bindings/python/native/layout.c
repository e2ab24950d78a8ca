/* SPDX-License-Identifier: MIT */

#include "layout.h"

#include <stdbool.h>
#include <string.h>

static uint64_t least(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static char *run_at(const py_layout *layout, uint64_t index)
{
    char *place = layout->array;
    for (uint64_t i = 0; i < layout->axis_count; i++) {
        place += (int64_t)(index % layout->axes[i].length) * layout->axes[i].stride;
        index /= layout->axes[i].length;
    }
    return place;
}

static inline void copy_each(char *to, int64_t to_step, const char *from, int64_t from_step,
                             uint64_t run, uint64_t count)
{
    for (int64_t i = 0; i < (int64_t)count; i++)
        memcpy(to + i * to_step, from + i * from_step, run);
}

/* With a constant size, the compiler makes a single move of each copy. */
static void copy_runs(char *to, int64_t to_step, const char *from, int64_t from_step, uint64_t run,
                      uint64_t count)
{
    if (run == 1)
        copy_each(to, to_step, from, from_step, 1, count);
    else if (run == 2)
        copy_each(to, to_step, from, from_step, 2, count);
    else if (run == 4)
        copy_each(to, to_step, from, from_step, 4, count);
    else if (run == 8)
        copy_each(to, to_step, from, from_step, 8, count);
    else
        copy_each(to, to_step, from, from_step, run, count);
}

/* Each step takes whole runs along the fastest axis, or the part of one run at either end. */
static void copy_range(const py_layout *layout, uint64_t at, uint64_t end, bool to_array)
{
    const py_axis *fastest = layout->axes;
    while (at < end) {
        uint64_t index = at / layout->run, within = at % layout->run;
        uint64_t run = least(layout->run - within, end - at), count = 1;
        if (run == layout->run)
            count = least(fastest->length - index % fastest->length, (end - at) / run);
        char *place = run_at(layout, index) + within;
        if (to_array)
            copy_runs(place, fastest->stride, layout->row + at, (int64_t)run, run, count);
        else
            copy_runs(layout->row + at, (int64_t)run, place, fastest->stride, run, count);
        at += run * count;
    }
}

void layout_gather(const py_layout *layout)
{
    copy_range(layout, 0, layout->size, false);
}

void layout_scatter(const py_layout *layout, uint64_t size)
{
    for (const py_layout *each = layout->extents ? NULL : layout; each; each = each->next)
        copy_range(each, 0, least(size - least(size, each->start), each->size), true);
    for (uint64_t i = 0; layout->extents && i < layout->extent_count; i++) {
        const sennit_extent *block = &layout->extents[i];
        uint64_t length = least(block->length, size);
        copy_range(layout, block->local_offset, block->local_offset + length, true);
        size -= length;
    }
}
