/* inferd._native: the work done for each pixel and each box, which in Python would cost more than a small model. */
#include "binding.h"
#include "vectors.h"

static PyObject *py_use_vectors(PyObject *Py_UNUSED(module), PyObject *enabled)
{
    int truth = PyObject_IsTrue(enabled);
    return truth < 0 ? NULL : PyUnicode_FromString(use_vectors(truth));
}

static PyMethodDef functions[] = {{"use_vectors", py_use_vectors, METH_O, NULL}, {0}};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "inferd._native", .m_size = -1,
                                 .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void)
{
    use_vectors(true);
    PyObject *module = PyModule_Create(&definition);
    if (module && (add_pictures(module) < 0 || add_outputs(module) < 0 || add_motion(module) < 0))
        Py_CLEAR(module);
    return module;
}
