// A Caller (see compiler/compiled_function.h) for Python functions.
#pragma once

#include "compiler/compiled_function.h"
#include "object.h"

namespace taper::python {

/// Calls `body` through the cache.
Owned call_compiled(detail::CompiledFunction& cache, PyObject* body, PyObject* arguments,
                    PyObject* keywords);
/// Shows the collector the Python objects that the cache keeps.
int traverse_cache(const detail::CompiledFunction& cache, visitproc visit, void* argument);

}  // namespace taper::python
