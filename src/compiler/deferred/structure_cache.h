// Finds the program for a graph that was recorded anew, by what the graph is made of.
#pragma once

#include <list>
#include <mutex>

#include "compiler/runtime/graph_program.h"

namespace taper::detail {

/// A graph as numbers, in which symbols are positions in `symbols`. It has no calls.
struct Structure {
  explicit Structure(const Graph& graph);

  std::vector<int64_t> code;
  std::vector<Size> symbols;
};

/// Any number of threads may use it. The least recently used programs make room.
class StructureCache {
 public:
  struct Entry {
    /// It runs on the CPU, whichever device the graph was recorded on.
    Ref<GraphProgram> program;
    /// What stands in the program for each of the structure's symbols.
    std::vector<Size> symbols;
  };

  Entry find_or_build(const Structure& structure, const Graph& graph);
  /// The program that was last asked for, or null.
  Ref<GraphProgram> latest() const;
  int64_t build_count() const;
  void clear();

 private:
  mutable std::mutex mutex_;
  /// The most recently used first.
  std::list<std::pair<Structure, Ref<GraphProgram>>> programs_;
  int64_t build_count_ = 0;
};

/// The same graph with every value on the CPU.
Graph on_host(Graph graph);

}  // namespace taper::detail
