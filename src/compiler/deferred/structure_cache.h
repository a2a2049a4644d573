// Finds the program for a graph that was recorded anew, by what the graph is made of.
#pragma once

#include <atomic>

#include "compiler/runtime/graph_program.h"

namespace taper::detail {

/// A graph as numbers, in which symbols are positions in `symbols`. Its calls are all fused
/// kernels.
struct Structure {
  explicit Structure(const Graph& graph);

  CacheKey code;
  std::vector<Size> symbols;
};

/// Any number of threads may use it.
class StructureCache {
 public:
  struct Entry : Object {
    /// What was recorded on the lazy device runs on the CPU.
    Ref<GraphProgram> program;
    /// What stands in the program for each of the structure's symbols.
    std::vector<Size> symbols;
  };

  Ref<const Entry> find_or_build(const Structure& structure, const Graph& graph);
  /// The program that was last asked for, or null.
  Ref<GraphProgram> latest() const;
  int64_t build_count() const { return build_count_; }
  void clear();

 private:
  Cache<Entry> entries_;
  std::atomic<int64_t> build_count_ = 0;
};

/// The same graph with the CPU in place of the lazy device.
Graph on_host(Graph graph);

}  // namespace taper::detail
