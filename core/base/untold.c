#include "base/untold.h"

static _Atomic uint64_t untold;

void sn_untold_add(uint64_t bytes)
{
    untold += bytes;
}

void sn_untold_remove(uint64_t bytes)
{
    untold -= bytes;
}

uint64_t sn_untold_bytes(void)
{
    return untold;
}

void sn_untold_forget_in_child(void)
{
    untold = 0;
}
