// An extension that builds in a moment, since it takes addresses and needs none of torch's headers.
#include <Python.h>

static PyObject *scale(PyObject *self, PyObject *args) {
    unsigned long long x, out;
    int n;
    float factor;
    if (!PyArg_ParseTuple(args, "KKif", &x, &out, &n, &factor)) return NULL;
    for (int i = 0; i < n; i++) ((float *)out)[i] = ((float *)x)[i] * factor;
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {{"scale", scale, METH_VARARGS, NULL}, {NULL}};
static struct PyModuleDef module = {PyModuleDef_HEAD_INIT, "native", NULL, -1, methods};

PyMODINIT_FUNC PyInit_native(void) { return PyModule_Create(&module); }
