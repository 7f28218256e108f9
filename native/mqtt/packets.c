#include "packets.h"

#include <stdbool.h>
#include <stdint.h>
#include <string.h>

enum { PUBLISH = 0x30 };
enum { HEAD_BYTES = 1 << 18 }; /* room for a topic, a response topic and correlation data at their longest */
enum { FORMAT = 0x01, EXPIRY = 0x02, RESPONSE_TOPIC = 0x08, CORRELATION = 0x09, SUBSCRIPTION_ID = 0x0B };
enum { TOPIC_ALIAS = 0x23, USER_PROPERTY = 0x26 };

/* Reading past the end gives zeros and sets `overrun`, so a parser checks once, when it is done. */
typedef struct {
    const uint8_t *at, *end;
    bool overrun, overlong;
} Cursor;

typedef struct {
    const uint8_t *start; /* NULL if absent */
    Py_ssize_t size;
} Span;

typedef struct {
    Span topic, response_topic, correlation;
    uint32_t packet_id;
    int64_t expiry_s; /* -1 if absent */
} Header;

static Span take(Cursor *cursor, Py_ssize_t size)
{
    if (size > cursor->end - cursor->at) {
        cursor->overrun = true;
        cursor->at = cursor->end;
        size = 0;
    }
    cursor->at += size;
    return (Span){cursor->at - size, size};
}

static uint32_t take_number(Cursor *cursor, int width)
{
    Span bytes = take(cursor, width);
    uint32_t value = 0;
    for (Py_ssize_t i = 0; i < bytes.size; i++)
        value = value << 8 | bytes.start[i];
    return value;
}

static Span take_sized(Cursor *cursor)
{
    return take(cursor, take_number(cursor, 2));
}

static Py_ssize_t take_varint(Cursor *cursor)
{
    Py_ssize_t value = 0;
    for (int shift = 0; shift < 28; shift += 7) {
        uint32_t byte = take_number(cursor, 1);
        value |= (Py_ssize_t)(byte & 0x7F) << shift;
        if (byte < 0x80)
            return value;
    }
    cursor->overlong = true;
    return 0;
}

static bool read_properties(Span properties, Header *header)
{
    Cursor cursor = {properties.start, properties.start + properties.size, false, false};
    while (cursor.at < cursor.end) {
        switch (take_number(&cursor, 1)) {
        case FORMAT:
            take(&cursor, 1);
            break;
        case TOPIC_ALIAS:
            take(&cursor, 2);
            break;
        case SUBSCRIPTION_ID:
            take_varint(&cursor);
            break;
        case EXPIRY:
            header->expiry_s = take_number(&cursor, 4);
            break;
        case RESPONSE_TOPIC:
            header->response_topic = take_sized(&cursor);
            break;
        case CORRELATION:
            header->correlation = take_sized(&cursor);
            break;
        case USER_PROPERTY:
            take_sized(&cursor);
            take_sized(&cursor);
            break;
        default:
            take_sized(&cursor);
        }
    }
    return !cursor.overrun && !cursor.overlong;
}

static PyObject *text(Span span)
{
    return span.start ? PyUnicode_DecodeUTF8((const char *)span.start, span.size, "replace") : Py_NewRef(Py_None);
}

static PyObject *bytes(Span span)
{
    return span.start ? PyBytes_FromStringAndSize((const char *)span.start, span.size) : Py_NewRef(Py_None);
}

/* `body` holds the packet's `length` bytes, or of an oversized one just the first. */
static PyObject *read_message(uint8_t first, Span body, Py_ssize_t length, bool version_5, Py_ssize_t max_payload,
                              PyObject *message_type)
{
    Cursor cursor = {body.start, body.start + body.size, false, false};
    Header header = {.topic = take_sized(&cursor), .expiry_s = -1};
    int qos = first >> 1 & 3;
    header.packet_id = qos ? take_number(&cursor, 2) : 0;
    Py_ssize_t properties_size = version_5 ? take_varint(&cursor) : 0;
    Py_ssize_t payload_size = length - (cursor.at - body.start) - properties_size;
    bool sound = !cursor.overrun && !cursor.overlong && payload_size >= 0;
    if (sound && properties_size <= cursor.end - cursor.at) /* else they are past what was kept of it */
        sound = read_properties(take(&cursor, properties_size), &header);
    if (!sound) {
        PyErr_SetString(PyExc_ValueError, "a message that ends inside its header");
        return NULL;
    }
    bool skipped = payload_size > max_payload || length > body.size;
    PyObject *fields[] = {
        text(header.topic),
        bytes((Span){cursor.at, skipped ? 0 : payload_size}),
        PyLong_FromLong(qos),
        PyBool_FromLong(first & 1),
        PyLong_FromUnsignedLong(header.packet_id),
        text(header.response_topic),
        bytes(header.correlation),
        header.expiry_s < 0 ? Py_NewRef(Py_None) : PyLong_FromLongLong(header.expiry_s),
        PyLong_FromSsize_t(skipped ? payload_size : 0),
    };
    size_t count = Py_ARRAY_LENGTH(fields);
    PyObject *message = PyErr_Occurred() ? NULL : PyObject_Vectorcall(message_type, fields, count, NULL);
    for (size_t i = 0; i < count; i++)
        Py_XDECREF(fields[i]);
    return message;
}

PyObject *split_packets(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count != 5 || !PyList_Check(args[1]))
        return PyErr_Format(PyExc_TypeError, "split_packets takes five arguments, the second a list");
    bool version_5 = PyObject_IsTrue(args[2]) > 0;
    Py_ssize_t max_payload = PyLong_AsSsize_t(args[3]), wanted = 0, to_skip = 0;
    Py_buffer view;
    if (PyErr_Occurred() || PyObject_GetBuffer(args[0], &view, PyBUF_SIMPLE) < 0)
        return NULL;
    const uint8_t *base = view.buf, *start = base, *end = base + view.len;
    while (start < end && !to_skip) {
        Cursor cursor = {start + 1, end, false, false};
        Py_ssize_t length = take_varint(&cursor);
        bool is_message = (*start & 0xF0) == PUBLISH;
        bool oversized = length > HEAD_BYTES && length - HEAD_BYTES > max_payload;
        if (cursor.overrun)
            break;
        if (cursor.overlong || (oversized && !is_message)) {
            PyErr_SetString(PyExc_ValueError, "a packet of an impossible length");
            break;
        }
        Py_ssize_t held = oversized ? HEAD_BYTES : length;
        if (held > end - cursor.at) {
            wanted = cursor.at - start + held;
            break;
        }
        Span body = take(&cursor, held);
        PyObject *packet = is_message ? read_message(*start, body, length, version_5, max_payload, args[4])
                                      : bytes((Span){start, cursor.at - start});
        bool failed = !packet || PyList_Append(args[1], packet) < 0;
        Py_XDECREF(packet);
        if (failed)
            break;
        start = cursor.at;
        to_skip = length - held;
    }
    Py_ssize_t used = start - base;
    PyBuffer_Release(&view);
    return PyErr_Occurred() ? NULL : Py_BuildValue("nnn", used, wanted, to_skip);
}

static uint8_t *put(uint8_t *at, PyObject *bytes)
{
    memcpy(at, PyBytes_AS_STRING(bytes), PyBytes_GET_SIZE(bytes));
    return at + PyBytes_GET_SIZE(bytes);
}

static uint8_t *put_short(uint8_t *at, Py_ssize_t value)
{
    at[0] = (uint8_t)(value >> 8);
    at[1] = (uint8_t)value;
    return at + 2;
}

PyObject *publish_header(PyObject *Py_UNUSED(module), PyObject *const *args, Py_ssize_t count)
{
    if (count < 5 || count > 6 || !PyBytes_Check(args[0]) || !PyBytes_Check(args[4]))
        return PyErr_Format(PyExc_TypeError, "publish_header takes five or six arguments, the first and fifth bytes");
    PyObject *topic = args[0], *properties = args[4];
    Py_ssize_t payload_size = PyLong_AsSsize_t(args[1]), packet_id = PyLong_AsSsize_t(args[2]);
    bool retain = PyObject_IsTrue(args[3]) > 0, again = count == 6 && PyObject_IsTrue(args[5]) > 0;
    if (PyErr_Occurred())
        return NULL;
    if (PyBytes_GET_SIZE(topic) > 0xFFFF || payload_size < 0 || packet_id < 0 || packet_id > 0xFFFF)
        return PyErr_Format(PyExc_ValueError, "no packet has this topic, length or id");
    Py_ssize_t variable = 2 + PyBytes_GET_SIZE(topic) + (packet_id ? 2 : 0) + PyBytes_GET_SIZE(properties);
    /* One past MQTT's limit gets a longer length, so that its caller can still measure it and refuse it. */
    uint8_t fixed[1 + 10];
    int fixed_size = 0;
    fixed[fixed_size++] = PUBLISH | (packet_id ? 2 | again << 3 : 0) | retain;
    uint64_t left = (uint64_t)variable + (uint64_t)payload_size;
    for (; left >= 0x80; left >>= 7)
        fixed[fixed_size++] = (left & 0x7F) | 0x80;
    fixed[fixed_size++] = (uint8_t)left;
    PyObject *head = PyBytes_FromStringAndSize(NULL, fixed_size + variable);
    if (!head)
        return NULL;
    uint8_t *at = (uint8_t *)memcpy(PyBytes_AS_STRING(head), fixed, fixed_size) + fixed_size;
    at = put(put_short(at, PyBytes_GET_SIZE(topic)), topic);
    put(packet_id ? put_short(at, packet_id) : at, properties);
    return head;
}
