/* SPDX-License-Identifier: MIT */

/*
 * The hot paths of a service: making a call, taking its reply, taking a request and answering it.
 * Through cffi each step would cost more than the library's own work. Handles and slots come as
 * integers. This is a second module in the file of sennit._native, whose library it must share.
 */

#include "limited_api.h"

#include "engine.h"

#include <structmember.h>

/* Owns a completion's message, and exports its payload. The cycle collector does not see it. */
typedef struct {
    PyObject base;
    sennit_completion entry;
} Arrival;

static PyTypeObject *arrival_type;
static PyObject *done_name, *set_result_name;

/* An error is left set, for the caller to look for once. */
static void *pointer_of(PyObject *number)
{
    return PyErr_Occurred() ? NULL : PyLong_AsVoidPtr(number);
}

static int64_t integer_of(PyObject *number)
{
    return PyErr_Occurred() ? 0 : PyLong_AsLongLong(number);
}

static uint32_t unsigned_of(PyObject *number)
{
    int64_t value = integer_of(number);
    if ((uint64_t)value > UINT32_MAX && !PyErr_Occurred())
        PyErr_Format(PyExc_OverflowError, "integer %R does not fit 32 unsigned bits", number);
    return (uint32_t)value;
}

/* ---- Calling ------------------------------------------------------------------------------ */

/* Moves a plain reply out of a collected slot, which can then serve another call. */
static PyObject *take_reply(py_slot *slot)
{
    PyObject *owner = PyType_GenericAlloc(arrival_type, 0);
    if (!owner)
        return NULL;
    ((Arrival *)owner)->entry = slot->completion;
    slot->completion = (sennit_completion){.status = SENNIT_ERR_CANCELLED};
    PyObject *view = PyMemoryView_FromObject(owner);
    Py_DECREF(owner);
    return view;
}

static PyObject *call(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    char *header;
    Py_ssize_t header_size;
    if (!has_arguments(count, 9) || PyBytes_AsStringAndSize(args[4], &header, &header_size) < 0)
        return NULL;
    py_engine *engine = pointer_of(args[0]);
    py_slot *slot = pointer_of(args[1]);
    sennit_endpoint *to = pointer_of(args[2]);
    uint32_t id = unsigned_of(args[3]), flags = unsigned_of(args[7]);
    const void *data = PyBytes_Check(args[5]) ? PyBytes_AsString(args[5]) : pointer_of(args[5]);
    int64_t size = integer_of(args[6]), timeout_ns = integer_of(args[8]);
    if (PyErr_Occurred())
        return NULL;

    PyThreadState *thread = PyEval_SaveThread();
    int32_t outcome = engine_call(engine, slot, to, id, header,
                                  header_size > UINT32_MAX ? UINT32_MAX : (uint32_t)header_size,
                                  data, (uint64_t)size, flags, timeout_ns);
    PyEval_RestoreThread(thread);
    if (outcome == (ENGINE_COLLECTED | ENGINE_FIRST) && slot->plain_data)
        return take_reply(slot);
    return PyLong_FromLong(outcome);
}

/* Returns 1 if it has given the slot's reply to the future, 0 if that is left to Python, or -1. */
static int resolve(py_engine *engine, py_slot *slot, PyObject *future)
{
    if (!slot->plain_data)
        return 0;
    PyObject *done = PyObject_CallMethodObjArgs(future, done_name, NULL);
    Py_XDECREF(done);
    if (done != Py_False || !engine_collect(engine, slot))
        return done ? 0 : -1;
    PyObject *reply = take_reply(slot);
    PyObject *none =
        reply ? PyObject_CallMethodObjArgs(future, set_result_name, reply, NULL) : NULL;
    Py_XDECREF(reply);
    Py_XDECREF(none);
    return none ? 1 : -1;
}

/* A slot is looked into only if it has a future, since another thread may free any other. */
static PyObject *hand_out_replies(PyObject *Py_UNUSED(module), PyObject *const *args,
                                  Py_ssize_t count)
{
    py_engine *engine = has_arguments(count, 2) ? pointer_of(args[0]) : NULL;
    int result = PyErr_Occurred() ? -1 : 1;
    for (py_slot *slot; result > 0 && (slot = engine_next_ended(engine));) {
        PyObject *key = PyLong_FromVoidPtr(slot);
        PyObject *future = key ? PyDict_GetItemWithError(args[1], key) : NULL;
        Py_XDECREF(key);
        result = future ? resolve(engine, slot, future) : 0;
    }
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

/* ---- Serving ------------------------------------------------------------------------------ */

static PyObject *arrival_take(PyObject *object, PyObject *const *args, Py_ssize_t count)
{
    if (!has_arguments(count, 2))
        return NULL;
    sennit_queue *queue = pointer_of(args[0]);
    int64_t timeout_ns = integer_of(args[1]);
    if (PyErr_Occurred())
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    bool is_plain = inbox_take(queue, &((Arrival *)object)->entry, timeout_ns);
    PyEval_RestoreThread(thread);
    return PyBool_FromLong(is_plain);
}

static PyObject *arrival_move_to(PyObject *object, PyObject *address)
{
    Arrival *self = (Arrival *)object;
    py_slot *slot = pointer_of(address);
    if (!slot)
        return NULL;
    slot->completion = self->entry;
    self->entry = (sennit_completion){0};
    return Py_NewRef(Py_None);
}

static PyObject *arrival_header(PyObject *object, PyObject *Py_UNUSED(nothing))
{
    const sennit_completion *entry = &((Arrival *)object)->entry;
    return PyBytes_FromStringAndSize(entry->header, entry->header_size);
}

static int arrival_export(PyObject *object, Py_buffer *view, int flags)
{
    const sennit_completion *entry = &((Arrival *)object)->entry;
    void *data = entry->data ? (void *)entry->data : object;
    return PyBuffer_FillInfo(view, object, data, entry->data ? (Py_ssize_t)entry->size : 0, 0,
                             flags);
}

static void arrival_free(PyObject *object)
{
    Arrival *self = (Arrival *)object;
    if (self->entry.message)
        sennit_message_release(self->entry.message);
    PyObject_Free(object);
    Py_DECREF(arrival_type);
}

static PyObject *reply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Py_buffer data;
    if (!has_arguments(count, 3))
        return NULL;
    sennit_message *message = pointer_of(args[0]);
    const sennit_op_options options = {.size = sizeof options, .flags = unsigned_of(args[2])};
    if (PyErr_Occurred() || PyObject_GetBuffer(args[1], &data, PyBUF_SIMPLE) < 0)
        return NULL;
    PyThreadState *thread = PyEval_SaveThread();
    int32_t status = sennit_call_reply(message, data.buf, (uint64_t)data.len, &options, 0);
    PyEval_RestoreThread(thread);
    PyBuffer_Release(&data);
    return PyLong_FromLong(status);
}

/* ---- The module --------------------------------------------------------------------------- */

static PyMethodDef arrival_methods[] = {
    {"take", (PyCFunction)(void (*)(void))arrival_take, METH_FASTCALL, NULL},
    {"move_to", arrival_move_to, METH_O, NULL},
    {"header", arrival_header, METH_NOARGS, NULL},
    {0},
};

static PyMemberDef arrival_members[] = {
    {"kind", T_USHORT, offsetof(Arrival, entry.kind), READONLY, NULL},
    {"flags", T_USHORT, offsetof(Arrival, entry.flags), READONLY, NULL},
    {"source", T_ULONG, offsetof(Arrival, entry.source), READONLY, NULL},
    {"message", T_ULONG, offsetof(Arrival, entry.message), READONLY, NULL},
    {"tag", T_ULONG, offsetof(Arrival, entry.tag), READONLY, NULL},
    {"size", T_ULONG, offsetof(Arrival, entry.size), READONLY, NULL},
    {"header_size", T_UINT, offsetof(Arrival, entry.header_size), READONLY, NULL},
    {0},
};

static PyType_Slot arrival_slots[] = {
    {Py_tp_doc, "The payload of a message."}, {Py_tp_dealloc, arrival_free},
    {Py_tp_members, arrival_members},         {Py_tp_methods, arrival_methods},
    {Py_bf_getbuffer, arrival_export},        {0},
};

static PyType_Spec arrival_spec = {
    .name = "sennit._quick.Arrival",
    .basicsize = sizeof(Arrival),
    .flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_IMMUTABLETYPE,
    .slots = arrival_slots,
};

static PyMethodDef functions[] = {
    {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL},
    {"hand_out_replies", (PyCFunction)(void (*)(void))hand_out_replies, METH_FASTCALL, NULL},
    {"reply", (PyCFunction)(void (*)(void))reply, METH_FASTCALL, NULL},
    {0},
};

static PyModuleDef definition = {
    .m_base = PyModuleDef_HEAD_INIT,
    .m_name = "sennit._quick",
    .m_size = -1,
    .m_methods = functions,
};

PyMODINIT_FUNC PyInit__quick(void);

PyMODINIT_FUNC PyInit__quick(void)
{
    done_name = PyUnicode_InternFromString("done");
    set_result_name = PyUnicode_InternFromString("set_result");
    if (!done_name || !set_result_name)
        return NULL;
    arrival_type = (PyTypeObject *)PyType_FromSpec(&arrival_spec);
    return create_module(&definition, arrival_type);
}
