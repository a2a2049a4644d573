// Whole files: mapped to be read, and replaced atomically to be written.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "taper/core/ref.h"

namespace taper::detail {

/// A private copy of a file, whose pages the system reads on demand.
class MappedFile final : public Object {
 public:
  MappedFile(const std::string& path, const char* op);
  ~MappedFile() override;

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void* address_ = nullptr;
  std::size_t size_ = 0;
};

using Sink = std::function<void(std::string_view)>;

/// Lets `fill` write a new file beside `path`, and renames that over it once it is on the disk. It
/// follows symbolic links and keeps permissions. A pipe or a device is written directly.
void replace_file(const std::string& path, const char* op,
                  const std::function<void(const Sink&)>& fill);

}  // namespace taper::detail
