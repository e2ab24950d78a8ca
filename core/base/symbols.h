/* Looks up the functions of a library that is loaded at run time, and so need not be installed. */
#ifndef SN_BASE_SYMBOLS_H
#define SN_BASE_SYMBOLS_H

#include "base/basics.h"

#include <dlfcn.h>

/* A function's name, and the pointer that is to hold it. */
struct sn_symbol {
    const char *name;
    void *pointer;
};

/* Returns the name of the first that is missing, or NULL. */
static inline const char *sn_symbols_look_up(void *library, const struct sn_symbol *symbols,
                                             size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, symbols[i].name);
        if (!function)
            return symbols[i].name;
        memcpy(symbols[i].pointer, &function, sizeof function);
    }
    return NULL;
}

#endif
