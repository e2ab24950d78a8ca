/* SPDX-License-Identifier: MIT */

/*
 * Arrays whose bytes do not lie in the order of their `tobytes()`. The library works on a row,
 * which is a copy in that order. cffi reads this header too, so it keeps to the rules of sennit.h.
 */

#ifndef SENNIT_PYTHON_LAYOUT_H
#define SENNIT_PYTHON_LAYOUT_H

#include <sennit.h>

typedef struct py_axis {
    uint64_t length;
    int64_t stride;
} py_axis;

typedef struct py_layout {
    /* The array's first element. */
    char *array;
    /* How many bytes lie together at each index. */
    uint64_t run;
    /* At least one, and the fastest first. */
    py_axis *axes;
    uint64_t axis_count;
    char *row;
    uint64_t size;
    /* For a batch, the blocks that it fills; else NULL. */
    sennit_extent *extents;
    uint64_t extent_count;
    /* In a list of buffers: the bytes that come before this one, and the next that has a row. */
    uint64_t start;
    const struct py_layout *next;
} py_layout;

/* Copies the array to its row. */
void layout_gather(const py_layout *layout);

/* Copies to the array the first `size` bytes of its row, of its list, or of a batch's blocks. */
void layout_scatter(const py_layout *layout, uint64_t size);

#endif
