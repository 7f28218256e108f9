#include "binding.h"

#include <float.h>

#include "scratch.h"

bool require(bool condition, const char *format, ...)
{
    if (!condition) {
        va_list arguments;
        va_start(arguments, format);
        PyErr_FormatV(PyExc_ValueError, format, arguments);
        va_end(arguments);
    }
    return condition;
}

static int type_of(const Py_buffer *view)
{
    const char *format = view->format ? view->format : "B";
    format += *format == '@' || *format == '=' || *format == (PY_LITTLE_ENDIAN ? '<' : '>');
    if (!format[0] || format[1])
        return -1;
    switch (*format) {
    case 'B': return TYPE_UINT8;
    case 'b': return TYPE_INT8;
    case 'f': return TYPE_FLOAT32;
    case 'l':
    case 'q': return view->itemsize == 8 ? TYPE_INT64 : -1;
    default: return -1;
    }
}

static const char *names_of(int kinds)
{
    switch (kinds & ~WRITABLE) {
    case UINT8: return "uint8";
    case FLOAT32: return "float32";
    case INT64: return "int64";
    default: return "uint8, int8 or float32";
    }
}

bool borrow(Loans *loans, PyObject *object, const char *name, int kinds, Tensor *tensor)
{
    Py_buffer *view = &loans->views[loans->count];
    if (PyObject_GetBuffer(object, view, PyBUF_RECORDS_RO) < 0)
        return false;
    loans->count++;
    int type = type_of(view);
    if (type < 0 || !(kinds & 1 << type)) {
        PyErr_Format(PyExc_TypeError, "%s must be %s", name, names_of(kinds));
        return false;
    }
    *tensor = (Tensor){.data = view->buf, .type = type, .count = view->len / view->itemsize, .scale = 1};
    tensor->columns = view->ndim ? view->shape[view->ndim - 1] : 1;
    tensor->rows = tensor->columns ? tensor->count / tensor->columns : 0;
    return require(PyBuffer_IsContiguous(view, 'C'), "%s must be contiguous", name) &&
           require(!view->len || (uintptr_t)view->buf % view->itemsize == 0, "%s must be aligned", name) &&
           require(!(kinds & WRITABLE) || !view->readonly, "%s must be writable", name) &&
           require(tensor->count <= INT32_MAX, "%s has too many values", name);
}

bool borrow_quantised(Loans *loans, PyObject *object, const char *name, Quant quant, Tensor *tensor)
{
    if (!borrow(loans, object, name, NUMBERS, tensor))
        return false;
    if (tensor->type == TYPE_FLOAT32 || quant.scale == 0)
        return true;
    tensor->scale = (float)quant.scale;
    tensor->zero_point = quant.zero_point;
    return require(tensor->scale > 0 && tensor->scale <= FLT_MAX, "the scale of %s must be positive", name) &&
           require(quant.zero_point >= -65536 && quant.zero_point <= 65536, "%s has a wild zero point", name);
}

void append(PyObject **list, PyObject *item)
{
    if (!item || PyList_Append(*list, item) < 0)
        Py_CLEAR(*list);
    Py_XDECREF(item);
}

PyObject *finish(Loans *loans, PyObject *result)
{
    while (loans->count)
        PyBuffer_Release(&loans->views[--loans->count]);
    scratch_trim();
    return result;
}
