// rankcast._core: the API's functions, from a request to a document. Both cross as JSON, so that the package's types
// are plain Python and the interpreter is free for the whole of a call. It uses CPython's stable ABI, so that
// one build serves every Python from 3.10 on.
#include <array>
#include <atomic>
#include <chrono>
#include <exception>
#include <future>
#include <memory>
#include <new>
#include <string>

#include <Python.h>

#include "api/planning/inspect.hpp"
#include "api/planning/launch/plan_files.hpp"
#include "api/planning/simulate.hpp"
#include "base/error.hpp"
#include "base/version.hpp"
#include "model/hub.hpp"
#include "report/json/catalogue_json.hpp"
#include "report/json/comparison_json.hpp"
#include "report/json/inspection_json.hpp"
#include "report/json/plan_json.hpp"
#include "report/json/simulation_json.hpp"
#include "worker/curl.hpp"

namespace rankcast {
namespace {

/// Python's own exception is set already.
struct PythonError : std::exception {};

ScenarioRequest scenario_request(const Value& request) {
  return {.file = request.at("file").as_text(), .keys = request.at("keys")};
}

/// Python handles signals only on its main thread, so the search runs beside this one, which watches for Ctrl-C.
Value interruptible_plan(const Value& request) {
  std::atomic<bool> wanted = true;
  const PlanRequest plan{scenario_request(request), request.at("options"),
                         [&wanted](double /*share*/, std::string_view /*text*/) { return wanted.load(); }};
  auto report = std::async(std::launch::async, [&plan] { return to_value(find_plans(plan)); });
  while (report.wait_for(std::chrono::milliseconds(50)) != std::future_status::ready) {
    const PyGILState_STATE lock = PyGILState_Ensure();
    wanted = PyErr_CheckSignals() == 0;
    PyGILState_Release(lock);
    if (!wanted) throw PythonError();
  }
  return report.get();
}

Value compared_scenarios(const Value& request) {
  CompareRequest comparison;
  for (const Value& scenario : request.at("scenarios").items())
    comparison.scenarios.push_back(scenario_request(scenario));
  for (const Value& values : request.at("vary").items()) comparison.vary.push_back(values.as_text());
  return to_value(compare(comparison));
}

Value saved_files(const Value& request) {
  const std::vector<std::string> names =
      save_reported_plan(request.at("scenario"), scenario_request(request), request.at("folder").as_text());
  return Value::object({{"files", Value::list_of(names)}});
}

Value simulated(const Value& request) {
  const ScenarioRequest job = scenario_request(request);
  return is_program_file(job.file) ? to_value(price(job)) : to_value(simulate(job));
}
Value inspected(const Value& request) { return to_value(inspect(scenario_request(request))); }
Value builtin_machines(const Value& /*request*/) { return to_value(list_builtins(false, true)); }

PyObject* python_text(const std::string& text) {
  return PyUnicode_DecodeUTF8(text.data(), std::ssize(text), "replace");
}

PyObject* set_error(PyObject* type, PyObject* arguments) {
  if (type != nullptr && arguments != nullptr) PyErr_SetObject(type, arguments);
  Py_XDECREF(arguments);
  return nullptr;
}

PyObject* raise_input_error(const InputError& error) {
  PyObject* errors = PyImport_ImportModule("rankcast._errors");
  if (errors == nullptr) return nullptr;
  PyObject* type = PyObject_GetAttrString(errors, "InputError");
  const InputError::Details& details = error.details();
  set_error(type, Py_BuildValue("(NNNN)", python_text(error.what()), python_text(details.key),
                                python_text(details.value), python_text(details.file)));
  Py_XDECREF(type);
  Py_DECREF(errors);
  return nullptr;
}

std::string answer_without_gil(Value (*function)(const Value&), const char* request) {
  const std::unique_ptr<PyThreadState, decltype(&PyEval_RestoreThread)> released(PyEval_SaveThread(),
                                                                                 PyEval_RestoreThread);
  return to_json(function(parse_json(request)));
}

template <Value (*kFunction)(const Value& request)>
PyObject* exported(PyObject* /*module*/, PyObject* request) {
  const char* text = PyUnicode_AsUTF8AndSize(request, nullptr);
  if (text == nullptr) return nullptr;
  try {
    return python_text(answer_without_gil(kFunction, text));
  } catch (const PythonError&) {
    return nullptr;
  } catch (const InputError& error) {
    return raise_input_error(error);
  } catch (const std::bad_alloc&) {
    return PyErr_NoMemory();
  } catch (const std::exception& error) {
    return set_error(PyExc_RuntimeError, python_text(error.what()));
  }
}

PyObject* create_module() {
  reach_hub_with(get_with_curl);
  static std::array functions{PyMethodDef{"simulate", exported<simulated>, METH_O},
                              PyMethodDef{"inspect", exported<inspected>, METH_O},
                              PyMethodDef{"plan", exported<interruptible_plan>, METH_O},
                              PyMethodDef{"compare", exported<compared_scenarios>, METH_O},
                              PyMethodDef{"save", exported<saved_files>, METH_O},
                              PyMethodDef{"machines", exported<builtin_machines>, METH_O},
                              PyMethodDef{}};
  static PyModuleDef definition{PyModuleDef_HEAD_INIT, "rankcast._core", nullptr, -1, functions.data()};
  PyObject* module = PyModule_Create(&definition);
  if (module != nullptr && PyModule_AddStringConstant(module, "version", std::string(version()).c_str()) != 0) {
    Py_CLEAR(module);
  }
  return module;
}

}  // namespace
}  // namespace rankcast

PyMODINIT_FUNC PyInit__core() { return rankcast::create_module(); }
