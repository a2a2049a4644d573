// The file of an exported program. docs/export-format.md is its specification.
#pragma once

#include "export/program.h"
#include "io/encoding.h"

namespace taper::detail::exporting {

inline constexpr uint32_t kFormatVersion = 1;

/// The limits, which the writer keeps too.
inline constexpr std::size_t kMaxHeaderBytes = 128 << 20;
inline constexpr int kMaxNesting = 32;

/// A check of sizes in this operator's name is one that the reader added, to keep a file from
/// reaching outside an array. A program that was traced never fails it.
inline constexpr char kBoundsCheck[] = "export.load";

/// Inlines each call, unless it has a derivative of its own.
Document write_document(const Traced& traced, bool keeps_rules);
/// Checks every node, and infers every shape. The tensors are contiguous and on the CPU.
Program read_program(Document document, const Origin& origin);

void write_container(const Sink& sink, const Document& document,
                     const ExportedProgram::Metadata& metadata);
Document read_container(std::string_view bytes, const Origin& origin);

}  // namespace taper::detail::exporting
