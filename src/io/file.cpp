#include "io/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <system_error>

namespace taper::detail {
namespace {

// What is being done to which file, for errors.
struct Errand {
  [[noreturn]] void refuse(int error) const { throw SystemError(op, verb, path, error); }
  void check(int64_t result) const {
    if (result < 0) refuse(errno);
  }
  const char* system_path() const {
    if (path.find('\0') != std::string::npos)
      fail<ValueError>(op, "a path cannot hold a null byte");
    return path.c_str();
  }

  const char* op;
  const char* verb;
  const std::string& path;
};

class Descriptor {
 public:
  explicit Descriptor(int number) : number(number) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number >= 0) close(number);
  }

  const int number;
};

void write_all(int descriptor, std::string_view bytes, const Errand& errand) {
  while (!bytes.empty()) {
    const ssize_t count =
        ::write(descriptor, bytes.data(), std::min<std::size_t>(bytes.size(), 1 << 30));
    if (count < 0 && errno == EINTR) continue;
    errand.check(count);
    bytes.remove_prefix(count);
  }
}

// With its last slash, or empty for the working one.
std::string folder_of(const std::string& path) { return path.substr(0, path.rfind('/') + 1); }

// A link may lead to a file that does not exist yet.
std::string without_links(const Errand& errand) {
  std::string path = errand.path;
  for (int followed = 0; followed < 40; ++followed) {
    char target[PATH_MAX];
    const ssize_t length = readlink(path.c_str(), target, sizeof(target));
    if (length <= 0) return path;
    path = (target[0] == '/' ? "" : folder_of(path)) + std::string(target, length);
  }
  errand.refuse(ELOOP);
}

int create_in(const std::string& folder, std::string& path) {
  static std::atomic<int64_t> count = 0;
  while (true) {
    path = text(folder, ".taper-", getpid(), "-", count++, ".partial");
    const int number = open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
    if (number >= 0 || errno != EEXIST) return number;
  }
}

}  // namespace

SystemError::SystemError(const char* op, const char* verb, std::string path, int number)
    : FileError(ErrorKind::kFile, op,
                text("cannot ", verb, " '", path, "': ", std::generic_category().message(number))),
      verb(verb),
      path(std::move(path)),
      number(number) {}

MappedFile::MappedFile(const std::string& path, const char* op) {
  const Errand errand{op, "read", path};
  const Descriptor file(open(errand.system_path(), O_RDONLY | O_CLOEXEC | O_NONBLOCK));
  errand.check(file.number);
  map(file.number, path, op);
}

MappedFile::MappedFile(int descriptor, const std::string& path, const char* op) {
  map(descriptor, path, op);
}

void MappedFile::map(int descriptor, const std::string& path, const char* op) {
  const Errand errand{op, "read", path};
  struct stat status {};
  errand.check(fstat(descriptor, &status));
  if (!S_ISREG(status.st_mode))
    fail<FileError>(op, "cannot read '", path, "': it is not a regular file");
  if (status.st_size == 0) return;
  address_ = mmap(nullptr, status.st_size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_NORESERVE,
                  descriptor, 0);
  if (address_ == MAP_FAILED) errand.refuse(errno);
  size_ = status.st_size;
}

MappedFile::~MappedFile() {
  if (size_ > 0) munmap(address_, size_);
}

void replace_file(const std::string& path, const char* op,
                  const std::function<void(const Sink&)>& fill) {
  replace_file_by_descriptor(path, op, [&](int descriptor) {
    fill([&](std::string_view bytes) { write_all(descriptor, bytes, {op, "write", path}); });
  });
}

void replace_file_by_descriptor(const std::string& path, const char* op,
                                const std::function<void(int)>& fill) {
  const Errand errand{op, "write", path};
  struct stat old {};
  const bool exists = stat(errand.system_path(), &old) == 0;
  if (exists && !S_ISREG(old.st_mode)) {
    const Descriptor stream(open(path.c_str(), O_WRONLY | O_CLOEXEC));
    errand.check(stream.number);
    return fill(stream.number);
  }
  if (exists) errand.check(access(path.c_str(), W_OK));
  const std::string target = without_links(errand);
  std::string partial;
  const Descriptor file(create_in(folder_of(target), partial));
  errand.check(file.number);
  try {
    // Some file systems have no permissions to keep.
    if (exists) fchmod(file.number, old.st_mode & 0777);
    fill(file.number);
    errand.check(fsync(file.number));
    errand.check(std::rename(partial.c_str(), target.c_str()));
  } catch (...) {
    unlink(partial.c_str());
    throw;
  }
  // This only makes the new name survive a loss of power. Either file is whole without it.
  const Descriptor folder(open((folder_of(target) + ".").c_str(), O_RDONLY | O_CLOEXEC));
  if (folder.number >= 0) fsync(folder.number);
}

}  // namespace taper::detail
