/* SPDX-License-Identifier: MIT */

#include "pattern.h"

#include "../common/tool.h"

#include <inttypes.h>
#include <string.h>

uint64_t scramble(uint64_t number)
{
    number = (number + 1) * 0x9e3779b97f4a7c15;
    number = (number ^ number >> 32) * 0xd6e8feb86659fd93;
    return number ^ number >> 32;
}

void pattern_fill(void *data, uint64_t size, uint64_t message)
{
    unsigned char *bytes = data;
    uint64_t seed = scramble(message);
    for (uint64_t at = 0; at < size; at += 8) {
        uint64_t word = scramble(seed + at);
        if (size - at >= 8)
            memcpy(bytes + at, &word, 8);
        else
            memcpy(bytes + at, &word, size - at);
    }
}

void pattern_check(const void *data, uint64_t size, uint64_t message, uint64_t offset)
{
    const unsigned char *bytes = data;
    uint64_t seed = scramble(message) + offset;
    for (uint64_t at = 0; at < size; at += 8) {
        uint64_t word = scramble(seed + at);
        if (size - at >= 8 && memcmp(bytes + at, &word, 8) == 0)
            continue;
        for (uint64_t i = at; i < size && i < at + 8; i++, word >>= 8) {
            if (bytes[i] != (unsigned char)word)
                fail("verification failed: byte %" PRIu64 " of message %" PRIu64
                     " is 0x%02x, not 0x%02x",
                     offset + i, message, bytes[i], (unsigned char)word);
        }
    }
}
