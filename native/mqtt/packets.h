/* MQTT's PUBLISH packet, read and written. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

PyObject *split_packets(PyObject *module, PyObject *const *args, Py_ssize_t count);
PyObject *publish_header(PyObject *module, PyObject *const *args, Py_ssize_t count);
