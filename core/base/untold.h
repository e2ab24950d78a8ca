/*
 * The bytes that closes have given up on, in all of the process's workers, and that the program has
 * not been told of. The end of the process reports them, and it cannot look inside a worker.
 */
#ifndef SN_BASE_UNTOLD_H
#define SN_BASE_UNTOLD_H

#include "base/basics.h"

void sn_untold_add(uint64_t bytes);
void sn_untold_remove(uint64_t bytes);
uint64_t sn_untold_bytes(void);

/* They are the parent's to report. */
void sn_untold_forget_in_child(void);

#endif
