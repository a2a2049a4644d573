// What the MPI plug-in provides. It knows nothing of tensors, and does not link to libtaper.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

namespace taper::detail {

enum class Element : uint8_t { kUint8, kInt16, kInt32, kInt64, kFloat32, kFloat64 };
enum class Reduction : uint8_t { kSum, kProduct, kMin, kMax, kAnd, kOr, kXor };

/// One operation among ranks. It works in place, except where it has a `source`.
struct Exchange {
  enum Kind : uint8_t { kAllReduce, kBroadcast, kAllGather, kReduceScatter, kSend, kReceive };
  Kind kind;
  void* target;
  const void* source;
  /// The elements for one rank.
  int64_t count;
  Element element;
  Reduction reduction = Reduction::kSum;
  /// Or the other end of a message. -1 receives from any rank.
  int root = 0;
  int tag = 0;
  /// What `add_group` gave, or 0 for all ranks. `root` is a position in that group.
  int group = 0;
  /// The background's exchanges have an order of their own.
  bool in_background = false;
};

/// Calls must not overlap. An error in MPI ends the job.
class Transport {
 public:
  /// Starts an exchange, and returns a handle for `is_done`.
  virtual void* start(const Exchange& exchange) = 0;
  /// Makes progress. Once it returns true, the handle is gone.
  virtual bool is_done(void* handle) = 0;
  /// These ranks, this one among them, must call it. Returns the group's number.
  virtual int add_group(const std::vector<int>& ranks) = 0;
  /// All ranks must call it.
  virtual void finish() = 0;
  /// False once MPI is finalised, which a program that initialised it does for itself.
  virtual bool is_open() const = 0;
  /// The name and version of the MPI library.
  virtual std::string version() const = 0;

  int rank = 0, size = 1;

 protected:
  ~Transport() = default;
};

}  // namespace taper::detail

/// Initialises MPI unless the program has. Returns null if the program has already finalised it.
extern "C" taper::detail::Transport* taper_open_transport();
