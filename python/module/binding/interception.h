// What the bindings share about calls that Python code takes over, or that a profile records.
#pragma once

#include "binding/object.h"
#include "profiler/span.h"

namespace taper::python {

/// Whether a TorchFunctionMode takes this thread's calls of operators.
bool is_function_mode_on();
/// Returns the setting from before.
bool swap_function_mode(bool is_on);

/// Opens the event of an operator that Python called with these arguments.
void open_operator(detail::Span& span, const char* name, std::span<PyObject* const> arguments);

}  // namespace taper::python
