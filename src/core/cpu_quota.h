// The limit that Linux's control groups put on processor time, as `docker run --cpus` does.
#pragma once

#include <string>

namespace taper::detail {

/// How many cores' time this process may use, rounded up, or INT_MAX if there is no limit.
/// `root` is the folder that holds proc/ and sys/.
int cpu_quota(const std::string& root = "");

}  // namespace taper::detail
