// A Ceres cost function whose Jacobians come from taper.
#pragma once

#include <ceres/cost_function.h>
#include <taper/export/bound_call.h>
#include <taper/func/transforms.h>
#include <taper/ops/factories.h>

#include <algorithm>
#include <mutex>

// `residuals` maps a float64 vector for each parameter block to a vector.
class TaperCost final : public ceres::CostFunction {
 public:
  using Tensors = taper::Tensors;

  TaperCost(const std::function<taper::Tensor(const Tensors&)>& residuals, int count,
            const std::vector<int32_t>& block_sizes)
      : blocks_(buffers({}, block_sizes)),
        jacobians_(buffers({count}, block_sizes)),
        residuals_(taper::zeros({count}, {taper::float64})),
        values_(taper::bind_buffers(residuals, residuals_, blocks_)),
        derivatives_(taper::bind_buffers(taper::jacfwd(residuals), jacobians_, blocks_)) {
    set_num_residuals(count);
    *mutable_parameter_block_sizes() = block_sizes;
  }

  bool Evaluate(const double* const* parameters, double* residuals,
                double** jacobians) const override {
    // Ceres's threads wait here only if residual blocks share one cost function.
    const std::lock_guard lock(mutex_);
    for (std::size_t i = 0; i < blocks_.size(); ++i)
      std::copy_n(parameters[i], parameter_block_sizes()[i], blocks_[i].data_ptr<double>());
    try {
      values_();
      if (jacobians) derivatives_();
    } catch (const taper::Error&) {
      return false;  // Ceres then tries a shorter step.
    }
    copy_out(residuals_, residuals);
    for (std::size_t i = 0; jacobians && i < blocks_.size(); ++i)
      copy_out(jacobians_[i], jacobians[i]);
    return true;
  }

 private:
  static Tensors buffers(const taper::Shape& leading, const std::vector<int32_t>& sizes) {
    Tensors made;
    for (const int32_t size : sizes) {
      taper::Shape shape = leading;
      shape.push_back(size);
      made.push_back(taper::zeros(shape, {taper::float64}));
    }
    return made;
  }

  // Ceres gives no place for the Jacobian of a block that it holds constant.
  static void copy_out(const taper::Tensor& from, double* to) {
    if (to) std::copy_n(from.data_ptr<const double>(), from.numel().concrete(), to);
  }

  Tensors blocks_, jacobians_;
  taper::Tensor residuals_;
  mutable taper::BoundCall values_, derivatives_;
  mutable std::mutex mutex_;
};
