// A graph as a StableHLO module. The way there is:
//
//   graph --decompose/padding.h--> plain sizes --decompose/decompose.h--> rules.h --> text
#pragma once

#include "export/decompose/decompose.h"

namespace taper::detail::stablehlo {

/// The primitives that have a rule.
const exporting::ExportTarget& target();

struct ModuleOptions {
  /// Of products of float32: DEFAULT, HIGH or HIGHEST.
  std::string precision = "HIGHEST";
  /// For each of the first outputs, the input whose buffer it takes over. If the run fails, it has
  /// that input's elements.
  std::vector<int> donated = {};
  /// Whether a module that can fail has a last argument, which says that it must count as failed.
  bool inherits_failure = false;
};

struct Module {
  std::string text;
  /// If so, it has one more result: a bool that says whether eager would have raised.
  bool can_fail;
};

/// The graph has plain sizes, is on the CPU, and has been decomposed for `target()`.
Module emit_module(const Graph& graph, const ModuleOptions& options);

}  // namespace taper::detail::stablehlo
