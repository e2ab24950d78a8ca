/* SPDX-License-Identifier: MIT */

/*
 * Buffers whose lifetime follows reference counts alone. cffi's own take part in cycle collection,
 * which runs finalizers in any order: one could free memory that another is about to read. The
 * type here is hidden from the collector, so what it holds lives until its last view is gone.
 */

#include "limited_api.h"

#include <stdatomic.h>
#include <string.h>
#include <structmember.h>
#include <sys/mman.h>

#define SEALED (PY_SSIZE_T_MIN / 2)

typedef struct {
    PyObject base;
    void *address;
    Py_ssize_t size;
    bool readonly;
    /* What keeps the memory valid is one of these three. A pin may need an owner too. */
    PyObject *owner;
    Py_buffer pin;
    bool mapped;
    /* The views of it, or SEALED. It is atomic because there may be no GIL. */
    _Atomic Py_ssize_t exports;
} Memory;

static PyTypeObject *memory_type;
static PyObject *base_name, *numpy_name, *obj_name;

static int memory_export(PyObject *object, Py_buffer *view, int flags)
{
    Memory *self = (Memory *)object;
    void *address = self->address ? self->address : self;
    Py_ssize_t size = self->exports++ < 0 ? 0 : self->size;
    int result = PyBuffer_FillInfo(view, object, address, size, self->readonly, flags);
    if (result < 0)
        self->exports--;
    return result;
}

static void memory_end_export(PyObject *object, Py_buffer *Py_UNUSED(view))
{
    ((Memory *)object)->exports--;
}

static PyObject *memory_seal(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    Py_ssize_t exports = 0;
    atomic_compare_exchange_strong(&((Memory *)object)->exports, &exports, SEALED);
    return PyBool_FromLong(exports <= 0);
}

static PyMethodDef memory_methods[] = {
    {"seal", memory_seal, METH_NOARGS, NULL},
    {0},
};

static void memory_free(PyObject *object)
{
    Memory *self = (Memory *)object;
    if (self->mapped)
        munmap(self->address, (size_t)self->size);
    PyBuffer_Release(&self->pin);
    Py_XDECREF(self->owner);
    PyObject_Free(object);
    Py_DECREF(memory_type);
}

static PyMemberDef memory_members[] = {
    {"address", T_ULONG, offsetof(Memory, address), READONLY, NULL},
    {"size", T_PYSSIZET, offsetof(Memory, size), READONLY, NULL},
    {0},
};

static PyType_Slot memory_slots[] = {
    {Py_tp_doc, "Bytes that stay in place for as long as this object lives."},
    {Py_tp_dealloc, memory_free},
    {Py_tp_members, memory_members},
    {Py_tp_methods, memory_methods},
    {Py_bf_getbuffer, memory_export},
    {Py_bf_releasebuffer, memory_end_export},
    {0},
};

static PyType_Spec memory_spec = {
    .name = "sennit._memory.Memory",
    .basicsize = sizeof(Memory),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_DISALLOW_INSTANTIATION | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = memory_slots,
};

static Memory *memory_new(void)
{
    return (Memory *)PyType_GenericAlloc(memory_type, 0);
}

/* ---- The caller's buffers ----------------------------------------------------------------- */

/* What is behind any memoryviews. They keep it alive, so the reference is a borrowed one. */
static PyObject *behind_views(PyObject *object)
{
    while (object && PyMemoryView_Check(object)) {
        object = PyObject_GetAttr(object, obj_name);
        Py_XDECREF(object);
    }
    return object;
}

/* In a struct format, field names stand between colons. */
static bool format_has_objects(const char *format)
{
    bool in_name = false;
    for (; format && *format; format++) {
        if (*format == ':')
            in_name = !in_name;
        else if (*format == 'O' && !in_name)
            return true;
    }
    return false;
}

/*
 * A format does not tell all. NumPy has none for dates or for its strings, which hold pointers, and
 * a view of some of a record's fields shows the others as padding.
 */
static int dtype_has_objects(PyObject *exporter)
{
    PyObject *array = behind_views(exporter);
    if (!array)
        return -1;
    if (!PyObject_HasAttrString(array, "dtype"))
        return 0;
    PyObject *dtype = PyObject_GetAttrString(array, "dtype");
    PyObject *flag = dtype ? PyObject_GetAttrString(dtype, "hasobject") : NULL;
    int answer = flag ? PyObject_IsTrue(flag) : -1;
    Py_XDECREF(flag);
    Py_XDECREF(dtype);
    return answer;
}

/* Returns 1 if the buffer holds references to objects, 0 if it holds plain bytes, or -1. */
static int get_buffer(PyObject *exporter, Py_buffer *view)
{
    if (PyObject_GetBuffer(exporter, view, PyBUF_RECORDS_RO) == 0) {
        if (format_has_objects(view->format))
            return 1;
        return view->format && strchr(view->format, '{') ? dtype_has_objects(exporter) : 0;
    }
    if (!PyErr_ExceptionMatches(PyExc_ValueError))
        return -1;
    PyErr_Clear();
    if (PyObject_GetBuffer(exporter, view, PyBUF_STRIDED_RO) < 0)
        return -1;
    return dtype_has_objects(exporter);
}

static const char *why_unusable(const Py_buffer *view, bool has_objects, bool writable)
{
    if (has_objects)
        return "holds Python objects, not plain bytes: serialize it first";
    if (writable && view->readonly)
        return "is read-only: use a writable one, such as a bytearray";
    return NULL;
}

/* NumPy is never imported here: until the program has done so, nothing is an array. */
static PyTypeObject *find_array_type(void)
{
    PyObject *numpy = PyDict_GetItem(PyImport_GetModuleDict(), numpy_name);
    PyObject *type = numpy ? PyObject_GetAttrString(numpy, "ndarray") : NULL;
    if (type && !PyType_Check(type))
        Py_CLEAR(type);
    PyErr_Clear();
    return (PyTypeObject *)type;
}

static bool is_numpy_array(PyObject *object)
{
    static PyTypeObject *_Atomic array_type;
    if (PyBytes_CheckExact(object) || PyByteArray_CheckExact(object))
        return false;
    if (!array_type) {
        PyTypeObject *found = find_array_type();
        if (!found)
            return false;
        array_type = found;
    }
    return PyObject_TypeCheck(object, array_type);
}

/*
 * NumPy does not count the exports of an array, so `resize(refcheck=False)` would free its memory.
 * But it never resizes one that has a weak reference, which is taken to the array that owns it.
 */
static int stop_resizing(Memory *self)
{
    PyObject *object = self->pin.obj;
    /* The pin keeps the whole chain alive. */
    while (object) {
        PyObject *array = behind_views(object);
        if (!array || !is_numpy_array(array))
            return array ? 0 : -1;
        object = PyObject_GetAttr(array, base_name);
        PyObject *held = self->owner;
        self->owner = object == Py_None ? PyWeakref_NewRef(array, NULL) : Py_XNewRef(object);
        Py_XDECREF(held);
        Py_XDECREF(object);
        if (!self->owner)
            return -1;
    }
    return 0;
}

static void refuse(PyObject *error, PyObject *exporter, const char *why)
{
    PyObject *name = PyType_GetName(Py_TYPE(exporter));
    if (name)
        PyErr_Format(error, "this %U buffer %s", name, why);
    Py_XDECREF(name);
}

static Memory *pin_any(PyObject *const *args, Py_ssize_t count)
{
    Memory *self = has_arguments(count, 3) ? memory_new() : NULL;
    if (!self)
        return NULL;
    bool writable = args[1] == Py_True;
    int has_objects = get_buffer(args[0], &self->pin);
    const char *why = has_objects < 0 ? NULL : why_unusable(&self->pin, has_objects, writable);
    if (why)
        refuse(args[2], args[0], why);
    if (has_objects < 0 || why || stop_resizing(self) < 0) {
        Py_DECREF(self);
        return NULL;
    }
    self->address = self->pin.buf;
    self->readonly = !writable;
    return self;
}

static PyObject *pin(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Memory *self = pin_any(args, count);
    if (self && !PyBuffer_IsContiguous(&self->pin, 'C')) {
        PyErr_SetString(args[2], "this buffer is not contiguous in C's order");
        Py_CLEAR(self);
    }
    if (self)
        self->size = self->pin.len;
    return (PyObject *)self;
}

static PyObject *tuple_of(const Py_ssize_t *numbers, int count)
{
    PyObject *tuple = PyTuple_New(numbers ? count : 0);
    for (int i = 0; numbers && tuple && i < count; i++) {
        PyObject *number = PyLong_FromSsize_t(numbers[i]);
        if (!number || PyTuple_SetItem(tuple, i, number) < 0)
            Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *pin_strided(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Memory *self = pin_any(args, count);
    if (!self)
        return NULL;
    const Py_buffer *view = &self->pin;
    return Py_BuildValue("NnNN", self, view->itemsize, tuple_of(view->shape, view->ndim),
                         tuple_of(view->strides, view->ndim));
}

/* ---- The library's memory ----------------------------------------------------------------- */

static Memory *memory_at(PyObject *address, PyObject *size)
{
    Memory *self = memory_new();
    if (!self)
        return NULL;
    self->address = PyLong_AsVoidPtr(address);
    self->size = PyLong_AsSsize_t(size);
    if (PyErr_Occurred())
        Py_CLEAR(self);
    return self;
}

static PyObject *hold(PyObject *Py_UNUSED(module), PyObject *owner)
{
    Memory *self = memory_new();
    if (self)
        self->owner = Py_NewRef(owner);
    return (PyObject *)self;
}

static PyObject *view(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Memory *self = has_arguments(count, 3) ? memory_at(args[0], args[1]) : NULL;
    if (!self)
        return NULL;
    self->owner = Py_NewRef(args[2]);
    PyObject *result = PyMemoryView_FromObject((PyObject *)self);
    Py_DECREF(self);
    return result;
}

static PyObject *copy(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (!has_arguments(count, 2))
        return NULL;
    void *address = PyLong_AsVoidPtr(args[0]);
    Py_ssize_t size = PyLong_AsSsize_t(args[1]);
    PyObject *bytes = PyErr_Occurred() ? NULL : PyByteArray_FromStringAndSize(address, size);
    PyObject *result = bytes ? PyMemoryView_FromObject(bytes) : NULL;
    Py_XDECREF(bytes);
    return result;
}

static PyObject *remap(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Memory *self = has_arguments(count, 3) ? memory_at(args[0], args[1]) : NULL;
    if (!self)
        return NULL;
    self->readonly = args[2] != Py_True;
    /* An old size of 0 maps the same shared pages a second time. */
    self->address = mremap(self->address, 0, (size_t)self->size, MREMAP_MAYMOVE);
    self->mapped = self->address != MAP_FAILED;
    /* A forked child inherits the views, so it must inherit their pages. */
    if (!self->mapped || madvise(self->address, (size_t)self->size, MADV_DOFORK) < 0) {
        PyErr_SetFromErrno(PyExc_OSError);
        Py_CLEAR(self);
    }
    return (PyObject *)self;
}

static PyMethodDef functions[] = {
    {"pin", (PyCFunction)(void (*)(void))pin, METH_FASTCALL, NULL},
    {"pin_strided", (PyCFunction)(void (*)(void))pin_strided, METH_FASTCALL, NULL},
    {"hold", hold, METH_O, NULL},
    {"view", (PyCFunction)(void (*)(void))view, METH_FASTCALL, NULL},
    {"copy", (PyCFunction)(void (*)(void))copy, METH_FASTCALL, NULL},
    {"remap", (PyCFunction)(void (*)(void))remap, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "sennit._memory",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__memory(void);

PyMODINIT_FUNC PyInit__memory(void)
{
    base_name = PyUnicode_InternFromString("base");
    numpy_name = PyUnicode_InternFromString("numpy");
    obj_name = PyUnicode_InternFromString("obj");
    if (!base_name || !numpy_name || !obj_name)
        return NULL;
    memory_type = (PyTypeObject *)PyType_FromSpec(&memory_spec);
    return create_module(&definition, memory_type);
}
