// A Caller (see compiler/frontend/compiled_function.h) for Python functions.
#pragma once

#include "binding/object.h"
#include "compiler/frontend/compiled_function.h"

namespace taper::python {

/// Calls `body` through the cache. `history` is the dict in which its traces note what varies.
Owned call_compiled(detail::CompiledFunction& cache, PyObject* body, PyObject* history,
                    PyObject* arguments, PyObject* keywords);
/// Shows the collector the Python objects that the cache keeps.
int traverse_cache(const detail::CompiledFunction& cache, visitproc visit, void* argument);

}  // namespace taper::python
