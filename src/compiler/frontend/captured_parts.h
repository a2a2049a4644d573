// The inside of a captured graph, for the code that exports or binds one.
#pragma once

#include <map>

#include "compiler/frontend/compiled_call.h"
#include "taper/graph/capture.h"

namespace taper::detail {

struct CapturedParts {
  explicit CapturedParts(const CapturedGraph& captured);

  Graph graph;
  /// Says where the graph's inputs come from, and what its outputs are for.
  Ref<const CompiledCall> call;
  std::vector<SizeCondition> guards;
  std::map<std::string, Size> symbols;
};

}  // namespace taper::detail
