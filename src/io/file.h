// Whole files: mapped to be read, and replaced atomically to be written.
#pragma once

#include <functional>
#include <string>
#include <string_view>

#include "taper/core/error.h"
#include "taper/core/ref.h"

namespace taper::detail {

/// A FileError with the system's number for its cause.
struct SystemError final : FileError {
  SystemError(const char* op, const char* verb, std::string path, int number);

  std::string verb, path;
  int number;
};

/// A private copy of a file, whose pages the system reads on demand.
class MappedFile final : public Object {
 public:
  MappedFile(const std::string& path, const char* op);
  /// Of a file that is open already, whose `path` is for errors.
  MappedFile(int descriptor, const std::string& path, const char* op);
  ~MappedFile() override;

  std::string_view bytes() const { return {static_cast<const char*>(address_), size_}; }

 private:
  void map(int descriptor, const std::string& path, const char* op);

  void* address_ = nullptr;
  std::size_t size_ = 0;
};

using Sink = std::function<void(std::string_view)>;

/// Lets `fill` write a new file beside `path`, and renames that over it once it is on the disk. It
/// follows symbolic links and keeps permissions. A pipe or a device is written directly.
void replace_file(const std::string& path, const char* op,
                  const std::function<void(const Sink&)>& fill);
/// The same, for a `fill` that writes to a file descriptor, and leaves it open.
void replace_file_by_descriptor(const std::string& path, const char* op,
                                const std::function<void(int)>& fill);

}  // namespace taper::detail
