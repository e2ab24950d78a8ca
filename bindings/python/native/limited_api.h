/* SPDX-License-Identifier: MIT */

/* What the hand-written modules share. It comes before any other header, as Python.h must. */

#ifndef SENNIT_PYTHON_LIMITED_API_H
#define SENNIT_PYTHON_LIMITED_API_H

/* One wheel serves every CPython that has a GIL, so every build keeps to the limited API. */
#include <pyconfig.h>
#if !defined(Py_LIMITED_API) && !defined(Py_GIL_DISABLED)
#define Py_LIMITED_API 0x030b0000
#endif

#include <Python.h>
#include <stdbool.h>

static inline bool has_arguments(Py_ssize_t count, Py_ssize_t wanted)
{
    if (count != wanted)
        PyErr_Format(PyExc_TypeError, "expected %zd arguments", wanted);
    return count == wanted;
}

/* A module with one type, which is NULL if making it has failed. */
static inline PyObject *create_module(PyModuleDef *definition, PyTypeObject *type)
{
    PyObject *module = type ? PyModule_Create(definition) : NULL;
    if (module && PyModule_AddType(module, type) < 0)
        Py_CLEAR(module);
#ifdef Py_GIL_DISABLED
    if (module && PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED) < 0)
        Py_CLEAR(module);
#endif
    return module;
}

#endif
