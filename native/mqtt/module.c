/* What the daemon does to every request and reply. It is C because a small model runs in less time than Python takes
 * over these. `_mqtt.pyi` documents each function. */
#include "packets.h"
#include "reply.h"

#define FAST(name) {#name, (PyCFunction)(void (*)(void))name, METH_FASTCALL, NULL}

static PyMethodDef functions[] = {FAST(split_packets), FAST(publish_header), FAST(json_reply), {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, .m_name = "inferd._mqtt", .m_methods = functions};

PyMODINIT_FUNC PyInit__mqtt(void)
{
    return PyModuleDef_Init(&module);
}
