// A search for a step that meets the strong Wolfe conditions (Nocedal and Wright, section 3.5).
#pragma once

#include <functional>

#include "taper/tensor/tensor.h"

namespace taper::detail {

/// The objective at one distance along the line.
struct LinePoint {
  double length = 0, loss = 0, slope = 0;
  Tensor gradient;
};

/// The least decrease, and the steepest slope, that a step may have, as shares of the first slope.
struct WolfeConditions {
  double decrease = 1e-4, curvature = 0.9;
};

/// The minimum, within the bounds, of the cubic with the two points' values and slopes.
double cubic_minimum(const LinePoint& a, const LinePoint& b, double lower, double upper);

/// Probes at `first_length`, then at most `budget` more times, and stops early once the candidates
/// are less than `resolution` apart. Returns the best point, which may be the origin.
LinePoint search_strong_wolfe(const std::function<LinePoint(double)>& probe,
                              const LinePoint& origin, double first_length, double resolution,
                              int64_t budget, const WolfeConditions& conditions = {});

}  // namespace taper::detail
