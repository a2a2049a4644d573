// Which parts of a storage were written through an alias without history, such as `.data`.
//
// A write bumps the version of the whole storage. With the log, backward can still use a saved
// value whose own elements no write touched, as solvers that fill one buffer stage by stage need.
#pragma once

#include "core/value.h"

namespace taper::detail {

/// Notes that the writes to a plain value's storage during its life touch only that value.
class LoggedWrite {
 public:
  /// It notes nothing for an undefined value, for one that fills its storage, or under a mode.
  explicit LoggedWrite(const Value& target);
  LoggedWrite(const LoggedWrite&) = delete;
  LoggedWrite& operator=(const LoggedWrite&) = delete;
  ~LoggedWrite();

 private:
  Value target_;
  uint32_t version_ = 0;
};

/// Whether the log shows that a plain value's elements are as they were at this version.
bool is_untouched_since(const Value& value, uint32_t version);

}  // namespace taper::detail
