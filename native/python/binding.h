/* What the Python bindings share. Kernels trust their arguments, so everything is checked on this side.
 * `_native.pyi` documents each function. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>

#include "tensor.h"

enum {
    UINT8 = 1 << TYPE_UINT8,
    FLOAT32 = 1 << TYPE_FLOAT32,
    INT64 = 1 << TYPE_INT64,
    NUMBERS = UINT8 | 1 << TYPE_INT8 | FLOAT32,
    WRITABLE = 1 << 8,
};

/* The buffers that one call borrows. */
typedef struct {
    Py_buffer views[4];
    int count;
} Loans;

typedef struct {
    double scale;
    int zero_point;
} Quant;

/* Each of these returns false with an exception set. `kinds` is a set of the flags above. */
bool borrow(Loans *loans, PyObject *object, const char *name, int kinds, Tensor *tensor);
bool borrow_quantised(Loans *loans, PyObject *object, const char *name, Quant quant, Tensor *tensor);
bool require(bool condition, const char *format, ...);

/* Appends a new reference, which may be NULL. On failure the list becomes NULL. */
void append(PyObject **list, PyObject *item);

/* Ends a call, however it went: returns its buffers, trims its scratch memory and passes `result` on. */
PyObject *finish(Loans *loans, PyObject *result);

/* Each adds its names to the module, and returns -1 on failure. */
int add_pictures(PyObject *module);
int add_outputs(PyObject *module);
int add_motion(PyObject *module);
