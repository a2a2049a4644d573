#include "optim/line_search.h"

#include <algorithm>
#include <cmath>

namespace taper::detail {

double cubic_minimum(const LinePoint& a, const LinePoint& b, double lower, double upper) {
  if (a.length > b.length) return cubic_minimum(b, a, lower, upper);
  const double bend = a.slope + b.slope - 3 * (a.loss - b.loss) / (a.length - b.length);
  const double root = std::sqrt(bend * bend - a.slope * b.slope);
  const double minimum =
      b.length - (b.length - a.length) * ((b.slope + root - bend) / (b.slope - a.slope + 2 * root));
  return std::isnan(minimum) ? (lower + upper) / 2 : std::min(std::max(minimum, lower), upper);
}

LinePoint search_strong_wolfe(const std::function<LinePoint(double)>& probe,
                              const LinePoint& origin, double first_length, double resolution,
                              int64_t budget, const WolfeConditions& conditions) {
  // A loss of NaN counts as too far.
  const auto decreases = [&](const LinePoint& point) {
    return point.loss <= origin.loss + conditions.decrease * point.length * origin.slope;
  };
  const auto is_flat = [&](const LinePoint& point) {
    return std::abs(point.slope) <= -conditions.curvature * origin.slope;
  };

  // Go further until an acceptable step must lie between two points.
  LinePoint best = origin;
  LinePoint other = probe(first_length);
  int64_t probes = 0;
  for (; probes < budget; ++probes) {
    if (!decreases(other) || (probes > 1 && other.loss >= best.loss)) break;
    if (is_flat(other)) return other;
    if (other.slope >= 0) break;
    const double next = cubic_minimum(
        best, other, other.length + 0.01 * (other.length - best.length), 10 * other.length);
    best = std::exchange(other, probe(next));
  }
  if (probes >= budget) best = origin;
  if (other.loss < best.loss) std::swap(best, other);

  // Close in on it. A guess may be near an end of the interval once, but not twice running.
  bool was_near_end = false;
  for (; probes < budget; ++probes) {
    const double lower = std::min(best.length, other.length),
                 upper = std::max(best.length, other.length);
    if (upper - lower < resolution) break;
    double length = cubic_minimum(best, other, lower, upper);
    const double margin = 0.1 * (upper - lower);
    const bool is_near_end = std::min(upper - length, length - lower) < margin;
    const bool moves_in = is_near_end && (was_near_end || length >= upper || length <= lower);
    if (moves_in) length = upper - length < length - lower ? upper - margin : lower + margin;
    was_near_end = is_near_end && !moves_in;

    LinePoint point = probe(length);
    if (!decreases(point) || point.loss >= best.loss) {
      other = std::move(point);
      if (other.loss < best.loss) std::swap(best, other);
      continue;
    }
    if (is_flat(point)) return point;
    if (point.slope * (other.length - best.length) >= 0) other = best;
    best = std::move(point);
  }
  return best;
}

}  // namespace taper::detail
