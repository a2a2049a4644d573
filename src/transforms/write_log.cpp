#include "transforms/write_log.h"

#include <pthread.h>

#include <algorithm>
#include <deque>
#include <mutex>

#include "dispatch/deferral.h"

namespace taper::detail {
namespace {

// Older writes are forgotten, and then count as touching everything.
constexpr std::size_t kMaxEntries = 1024;

// The bytes at offset + sum(i * stride) + j, for each axis's i below its size and j below `width`.
// No stride is negative.
struct Footprint {
  explicit Footprint(const Value& value)
      : width(itemsize(value.dtype())), offset(value.layout().offset.concrete() * width) {
    for (int64_t axis = 0; axis < value.rank(); ++axis) {
      const int64_t size = value.size(axis).concrete();
      const int64_t stride = value.strides()[axis].concrete() * width;
      if (size <= 1 || stride == 0) continue;
      offset += std::min<int64_t>(stride, 0) * (size - 1);
      sizes.push_back(size);
      strides.push_back(std::abs(stride));
    }
  }

  // Modulo `period`, the addresses lie from the first to before the second, if that does not wrap.
  std::pair<int64_t, int64_t> residues(int64_t period) const {
    int64_t extent = width;
    for (std::size_t i = 0; i < sizes.size(); ++i) extent += strides[i] % period * (sizes[i] - 1);
    return {offset % period, offset % period + extent};
  }

  int64_t width, offset;
  Ints sizes, strides;
};

// Two slices of one array that differ along an axis have no residue in common, modulo the stride of
// the next axis out.
bool are_disjoint(const Footprint& a, const Footprint& b) {
  const auto separates = [&](int64_t period) {
    const auto [a_begin, a_end] = a.residues(period);
    const auto [b_begin, b_end] = b.residues(period);
    return std::max(a_end, b_end) <= period && (a_end <= b_begin || b_end <= a_begin);
  };
  return separates(INT64_MAX) || std::any_of(a.strides.begin(), a.strides.end(), separates) ||
         std::any_of(b.strides.begin(), b.strides.end(), separates);
}

// A storage's annotation.
struct WriteLog final : Object {
  struct Entry {
    uint32_t before, after;
    Footprint written;
  };
  std::deque<Entry> entries;
};

// Threads may write to different parts of one storage.
constinit std::mutex logs_mutex;
[[maybe_unused]] const int fork_handlers = pthread_atfork(
    [] { logs_mutex.lock(); }, [] { logs_mutex.unlock(); }, [] { logs_mutex.unlock(); });

}  // namespace

LoggedWrite::LoggedWrite(const Value& target) {
  if (!target || is_watched() || is_any_call_deferred() || !target.has_data()) return;
  if (target.numel() * itemsize(target.dtype()) >= target.storage()->nbytes) return;
  target_ = Value(target.layout(), target.storage());
  version_ = target.storage()->version;
}

LoggedWrite::~LoggedWrite() {
  if (!target_ || target_.storage()->version == version_) return;
  Storage& storage = *target_.storage();
  const std::lock_guard lock(logs_mutex);
  if (!storage.annotation) storage.annotation = make_ref<WriteLog>();
  auto* log = dynamic_cast<WriteLog*>(storage.annotation.get());
  if (!log) return;
  if (log->entries.size() == kMaxEntries) log->entries.pop_front();
  log->entries.push_back({version_, storage.version, Footprint(target_)});
}

bool is_untouched_since(const Value& value, uint32_t version) {
  const std::lock_guard lock(logs_mutex);
  const auto* log = dynamic_cast<const WriteLog*>(value.storage()->annotation.get());
  if (!log) return false;
  const Footprint saved(value);
  uint32_t reached = value.storage()->version;
  for (auto entry = log->entries.rbegin(); entry != log->entries.rend(); ++entry) {
    if (entry->after != reached || !are_disjoint(saved, entry->written)) return false;
    reached = entry->before;
    if (reached == version) return true;
  }
  return false;
}

}  // namespace taper::detail
