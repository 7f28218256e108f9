#include "reply.h"

#include <stdint.h>
#include <string.h>
#include <time.h>

/* The arguments, in order. */
enum { STATUS, ID, NODE, MODEL, ACCELERATOR, MODEL_SHA, ERROR, TEXTS };
enum { QUEUE = TEXTS, PREPARE, INFER, TOTAL, RELEASE, BODY, ARGUMENTS };
enum { FIXED_BYTES = 512 }; /* the keys, the numbers and the time at their longest */
enum { LONGEST_ESCAPE = 6 };

typedef struct {
    const char *start; /* NULL for None */
    Py_ssize_t size;
} Text;

#define PUT(at, literal) ((char *)memcpy(at, literal, sizeof literal - 1) + sizeof literal - 1)

static char *put_text(char *at, Text text)
{
    if (!text.start)
        return PUT(at, "null");
    *at++ = '"';
    for (Py_ssize_t i = 0; i < text.size; i++) {
        unsigned char letter = text.start[i];
        if (letter < 0x20) {
            at = PUT(at, "\\u00");
            *at++ = '0' + (letter >> 4);
            *at++ = "0123456789abcdef"[letter & 15];
            continue;
        }
        if (letter == '"' || letter == '\\')
            *at++ = '\\';
        *at++ = letter;
    }
    *at++ = '"';
    return at;
}

static char *put_digits(char *at, uint64_t value, int fewest)
{
    char digits[20];
    int count = 0;
    for (; value || count < fewest; value /= 10)
        digits[count++] = '0' + value % 10;
    while (count)
        *at++ = digits[--count];
    return at;
}

/* Cut to three decimals, with no zeros after the first. */
static char *put_milliseconds(char *at, double value)
{
    uint64_t thousandths = value > 0 && value < 1e12 ? (uint64_t)(value * 1000) : 0;
    at = put_digits(at, thousandths / 1000, 1);
    *at++ = '.';
    at = put_digits(at, thousandths % 1000, 3);
    while (at[-1] == '0' && at[-2] != '.')
        at--;
    return at;
}

static char *put_time(char *at)
{
    static time_t second = -1; /* the GIL guards these */
    static char written[32];
    static size_t size;
    struct timespec now;
    struct tm parts;
    clock_gettime(CLOCK_REALTIME, &now);
    if (now.tv_sec != second && gmtime_r(&now.tv_sec, &parts)) {
        second = now.tv_sec;
        size = strftime(written, sizeof written, "%Y-%m-%dT%H:%M:%S.", &parts);
    }
    return put_digits((char *)memcpy(at, written, size) + size, now.tv_nsec / 1000000, 3);
}

static PyObject *around(PyObject *const *args, const char *body, Py_ssize_t body_size)
{
    Text texts[TEXTS] = {{NULL, 0}};
    double ms[RELEASE - QUEUE];
    Py_ssize_t most = FIXED_BYTES + body_size;
    for (int i = 0; i < TEXTS; i++) {
        if (args[i] != Py_None && !(texts[i].start = PyUnicode_AsUTF8AndSize(args[i], &texts[i].size)))
            return NULL;
        if (texts[i].size > (PY_SSIZE_T_MAX - most) / LONGEST_ESCAPE)
            return PyErr_NoMemory();
        most += LONGEST_ESCAPE * texts[i].size;
    }
    for (int i = QUEUE; i < RELEASE; i++) {
        if ((ms[i - QUEUE] = PyFloat_AsDouble(args[i])) == -1 && PyErr_Occurred())
            return NULL;
    }
    uint64_t release = PyLong_AsUnsignedLongLong(args[RELEASE]);
    PyObject *reply = PyErr_Occurred() ? NULL : PyBytes_FromStringAndSize(NULL, most);
    if (!reply)
        return NULL;
    char *start = PyBytes_AS_STRING(reply), *at = start;
    at = put_text(PUT(at, "{\"status\":"), texts[STATUS]);
    at = put_text(PUT(at, ",\"id\":"), texts[ID]);
    at = put_text(PUT(at, ",\"node\":"), texts[NODE]);
    at = put_text(PUT(at, ",\"model\":"), texts[MODEL]);
    at = put_digits(PUT(at, ",\"release\":"), release, 1);
    at = put_text(PUT(at, ",\"accelerator\":"), texts[ACCELERATOR]);
    at = put_time(PUT(at, ",\"time\":\""));
    at = put_milliseconds(PUT(at, "Z\",\"timing_ms\":{\"queue\":"), ms[0]);
    at = put_milliseconds(PUT(at, ",\"prepare\":"), ms[1]);
    at = put_milliseconds(PUT(at, ",\"infer\":"), ms[2]);
    at = put_milliseconds(PUT(at, ",\"total\":"), ms[3]);
    *at++ = '}';
    if (texts[MODEL_SHA].start)
        at = put_text(PUT(at, ",\"model_sha\":"), texts[MODEL_SHA]);
    if (texts[ERROR].start)
        at = put_text(PUT(at, ",\"error\":"), texts[ERROR]);
    if (body_size > 2) { /* an object with fields, whose opening brace becomes a comma */
        memcpy(at, body, body_size);
        *at = ',';
        at += body_size;
    } else {
        *at++ = '}';
    }
    return _PyBytes_Resize(&reply, at - start) < 0 ? NULL : reply;
}

PyObject *json_reply(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    Py_buffer body;
    if (count != ARGUMENTS)
        return PyErr_Format(PyExc_TypeError, "json_reply takes %d arguments", ARGUMENTS);
    if (PyObject_GetBuffer(args[BODY], &body, PyBUF_SIMPLE) < 0)
        return NULL;
    PyObject *reply = around(args, body.buf, body.len);
    PyBuffer_Release(&body);
    return reply;
}
