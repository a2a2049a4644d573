// An exported program.
//
//   function --trace.cpp--> Traced --format/writer.cpp--> Document --format/reader.cpp--> Program
//                                          file <--format/container.cpp--^
//
// A program comes only from the reader, so one that was just exported is one that can be loaded.
// The other exporters start from decompose/decompose.h.
#pragma once

#include "compiler/runtime/graph_program.h"
#include "taper/export/exported_program.h"

namespace taper::detail::exporting {

/// A size that the caller chooses.
struct Dimension {
  std::string name;
  /// A symbol, or a number if the case allows only one.
  Size size;
  int64_t min, max;
};

/// What a case says besides its graph. The graph's inputs are the arguments, the state and the
/// draws. Its outputs are the results, and then the new elements of each written input.
struct Signature {
  struct Write {
    std::size_t input;
    /// Whether autograd sees it.
    bool is_recorded;
  };

  std::vector<Dimension> dimensions;
  /// For each draw, the shape of its batch of keys.
  std::vector<Shape> draws;
  std::vector<Write> writes;
};

/// Sizes 0 and 1 broadcast and squeeze differently from all others, so a symbol stands for neither.
/// A dimension that may have them takes further cases, each traced by itself.
struct Traced {
  struct Case {
    Signature signature;
    Graph graph;
  };

  std::string name;
  std::vector<std::string> arguments;
  std::vector<ExportedProgram::State> state;
  std::vector<Case> cases;
};

/// What a file holds. docs/export-format.md describes the JSON.
struct Document {
  std::string json;
  /// The state comes first.
  Values tensors;
  ExportedProgram::Metadata metadata;
};

struct Program {
  struct Case {
    Signature signature;
    Ref<const GraphProgram> program;
  };

  Document document;
  std::string name;
  std::vector<std::string> arguments;
  std::vector<ExportedProgram::State> state;
  std::vector<Case> cases;
};

Traced trace(const std::function<Tensors(const Tensors&)>& function, const Tensors& examples,
             const ExportOptions& options);

/// A copy of `text` that is never freed, as a node's origin must be. Null once all of them
/// together are too large.
const char* lasting_name(std::string_view text);

}  // namespace taper::detail::exporting
