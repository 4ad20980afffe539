// The stand-in's `libtpu.sdk`. As nanobind and pybind11 do, it puts its submodule straight into
// sys.modules, where no import finder sees it. The stable ABI lets one build serve every Python.
#define Py_LIMITED_API 0x030A0000
#include <Python.h>

// The agent notices a late import by the growth of a process's code, and the real SDK is large.
__asm__(".pushsection .text\n.skip 1048576\n.popsection");

static PyObject *call_reader(const char *function, const char *name) {
  PyObject *reader = PyImport_ImportModule("libtpu.reader");
  if (!reader) return NULL;
  PyObject *result = PyObject_CallMethod(reader, function, name ? "s" : NULL, name);
  Py_DECREF(reader);
  return result;
}

static PyObject *get_metric(PyObject *self, PyObject *arguments, PyObject *keywords) {
  static char *names[] = {"metric_name", NULL};
  const char *name;
  if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s", names, &name)) return NULL;
  return call_reader("Metric", name);
}

static PyObject *list_supported_metrics(PyObject *self, PyObject *unused) { return call_reader("names", NULL); }

static PyMethodDef functions[] = {
    {"get_metric", (PyCFunction)(void (*)(void))get_metric, METH_VARARGS | METH_KEYWORDS, "Gets a metric."},
    {"list_supported_metrics", list_supported_metrics, METH_NOARGS, NULL},
    {NULL},
};

static int fill(PyObject *sdk) {
  PyObject *submodule = PyImport_AddModule("libtpu.sdk." SUBMODULE);
  if (!submodule || PyModule_AddFunctions(submodule, functions) < 0) return -1;
  // pybind11 would name its classes after this, which a module does not have.
  if (PyObject_HasAttrString(submodule, "__module__")) abort();
#if SLOW
  Py_BEGIN_ALLOW_THREADS usleep(200000);
  Py_END_ALLOW_THREADS
#endif
  return PyObject_SetAttrString(sdk, SUBMODULE, submodule);
}

#if TWO_PHASES
static PyModuleDef_Slot slots[] = {{Py_mod_exec, fill}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sdk", NULL, 0, NULL, slots};

PyMODINIT_FUNC PyInit_sdk(void) { return PyModuleDef_Init(&definition); }
#else
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "sdk", NULL, -1};

PyMODINIT_FUNC PyInit_sdk(void) {
  PyObject *sdk = PyModule_Create(&definition);
  return sdk && fill(sdk) == 0 ? sdk : NULL;
}
#endif
