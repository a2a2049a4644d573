// A tensor counts here as a vector of real numbers, two for each complex element. Backward is then
// the transpose of forward mode whatever the dtypes, and one comparison serves all cases.
#include "taper/autograd/gradcheck.h"

#include <cmath>

#include "autograd/function.h"
#include "core/thread_state.h"
#include "ops/common.h"
#include "taper/autograd/backward.h"
#include "taper/autograd/forward_ad.h"
#include "taper/func/flat.h"

namespace taper {
namespace detail {
namespace {

using autograd::CheckedFunction;
using autograd::GradcheckOptions;
using Vector = std::vector<double>;
namespace forward_ad = autograd::forward_ad;

struct Fault {
  std::string message;
};

Vector as_vector(const Tensor& tensor) {
  const Tensor plain = tensor.detach();
  return (is_complex(plain.dtype()) ? view_as_real(plain) : plain).to_vector<double>();
}

std::size_t length_of(const Tensor& tensor) { return as_vector(tensor).size(); }

Tensor as_tensor_like(const Vector& numbers, const Tensor& like) {
  const bool has_parts = is_complex(like.dtype());
  Tensor flat = tensor(numbers, {.dtype = float64});
  if (has_parts) flat = view_as_complex(flat.reshape({numbers.size() / 2, 2}));
  // A size that depends on data is as good as any other here.
  return flat.reshape(to_shape(concrete(like.shape()))).to(like.dtype()).to(like.device());
}

std::string element_name(std::size_t position, const Tensor& tensor) {
  const bool has_parts = is_complex(tensor.dtype());
  auto rest = static_cast<int64_t>(has_parts ? position / 2 : position);
  Ints index = concrete(tensor.shape());
  for (std::size_t axis = index.size(); axis-- > 0;)
    index[axis] = std::exchange(rest, rest / index[axis]) % index[axis];
  return to_string(index) + (has_parts ? (position % 2 == 0 ? ".real" : ".imag") : "");
}

// Its own numbers, so that a check leaves the user's generator alone and always repeats.
class Noise {
 public:
  Vector unit_vector(std::size_t length) {
    Vector numbers(length);
    double squares = 0;
    for (double& number : numbers) {
      state_ = state_ * 6364136223846793005U + 1442695040888963407U;
      number = std::ldexp(static_cast<double>(state_ >> 11), -53) - 0.5;
      number += std::copysign(0.25, number);
      squares += number * number;
    }
    for (double& number : numbers) number /= std::sqrt(squares);
    return numbers;
  }
  Tensor like(const Tensor& tensor) {
    return as_tensor_like(unit_vector(length_of(tensor)), tensor);
  }

 private:
  uint64_t state_ = 0;
};

// The directions in which one tensor is probed: every element's, or one that mixes them all.
struct Probes {
  std::size_t count() const { return mixed.empty() ? length : 1; }
  Vector direction(std::size_t k) const {
    if (!mixed.empty()) return mixed;
    Vector basis(length);
    basis[k] = 1;
    return basis;
  }
  /// The components of a derivative along the directions. An undefined one is zero.
  Vector components(const Tensor& derivative) const {
    if (!derivative.defined()) return Vector(count());
    Vector numbers = as_vector(derivative);
    if (numbers.size() != length)
      throw Fault{"an output changes its size when an input is perturbed"};
    if (mixed.empty()) return numbers;
    double dot = 0;
    for (std::size_t k = 0; k < length; ++k) dot += numbers[k] * mixed[k];
    return {dot};
  }

  /// The position among the function's inputs or outputs.
  std::size_t position;
  std::size_t length;
  Vector mixed;
};

// Writes to a tensor behind the tape's back, and undoes that at the end.
class Perturbation {
 public:
  explicit Perturbation(const Tensor& tensor)
      : target_(tensor.detach()), original_(target_.clone()), version_(version()) {}
  void move(const Tensor& step) const { target_.copy_(original_ + step); }
  ~Perturbation() {
    target_.copy_(original_);
    version() = version_;
  }

 private:
  uint32_t& version() const { return value_of(target_).innermost().storage()->version; }

  Tensor target_, original_;
  uint32_t version_;
};

class Checker {
 public:
  /// With `is_strict`, an output that does not require grad must be constant.
  Checker(const CheckedFunction& f, Tensors inputs, const GradcheckOptions& options, bool is_strict)
      : f_(f), inputs_(std::move(inputs)), options_(options), outputs_(f(inputs_)) {
    for (std::size_t i = 0; i < inputs_.size(); ++i) {
      if (!inputs_[i].requires_grad()) continue;
      sources_.push_back(probes_for(i, inputs_[i]));
      variables_.push_back(inputs_[i]);
    }
    for (std::size_t o = 0; o < outputs_.size(); ++o) {
      if (outputs_[o].defined() && outputs_[o].requires_grad()) roots_.push_back(outputs_[o]);
    }
    for (std::size_t o = 0; o < outputs_.size(); ++o) {
      if (!outputs_[o].defined() || !is_inexact(outputs_[o].dtype())) continue;
      if (is_strict || roots_.empty() || outputs_[o].requires_grad())
        results_.push_back(probes_for(o, outputs_[o]));
    }
  }

  void run() {
    const Jacobians numerical = by_columns(
        [&](std::size_t i, const Tensor& direction) { return difference(i, direction); });
    if (options_.check_backward_ad) {
      compare(by_backward(), numerical, "Jacobian mismatch");
      if (!roots_.empty()) check_backward_passes();
    }
    if (options_.check_forward_ad) {
      const auto pushed = [&](std::size_t i, const Tensor& direction) {
        return components(push(i, direction));
      };
      compare(by_columns(pushed), numerical, "Jacobian computed with forward mode mismatch");
    }
    for (std::size_t i = 0; options_.check_batched_forward_grad && i < sources_.size(); ++i) {
      check_batched([&](const Tensors& tangents) { return push(i, tangents[0]); }, {variables_[i]},
                    "forward mode");
    }
  }

 private:
  // For each output and input, the entries in rows of one output direction each.
  using Jacobians = std::vector<std::vector<Vector>>;

  Probes probes_for(std::size_t position, const Tensor& tensor) {
    const std::size_t length = length_of(tensor);
    return {position, length, options_.fast_mode ? noise_.unit_vector(length) : Vector()};
  }

  Jacobians zero_jacobians() const {
    Jacobians all(results_.size());
    for (std::size_t o = 0; o < results_.size(); ++o) {
      for (const Probes& source : sources_)
        all[o].emplace_back(results_[o].count() * source.count());
    }
    return all;
  }

  std::vector<Vector> components(const Tensors& outputs) const {
    if (outputs.size() != outputs_.size())
      throw Fault{"the function changes its number of outputs"};
    std::vector<Vector> all;
    for (const Probes& result : results_)
      all.push_back(result.components(outputs[result.position]));
    return all;
  }

  template <class Column>
  Jacobians by_columns(const Column& column_of) const {
    Jacobians all = zero_jacobians();
    for (std::size_t i = 0; i < sources_.size(); ++i) {
      const std::size_t width = sources_[i].count();
      for (std::size_t k = 0; k < width; ++k) {
        const std::vector<Vector> column =
            column_of(i, as_tensor_like(sources_[i].direction(k), variables_[i]));
        for (std::size_t o = 0; o < column.size(); ++o) {
          for (std::size_t row = 0; row < column[o].size(); ++row)
            all[o][i][row * width + k] = column[o][row];
        }
      }
    }
    return all;
  }

  std::vector<Vector> difference(std::size_t i, const Tensor& direction) const {
    const Perturbation perturbation(variables_[i]);
    perturbation.move(direction * -options_.eps);
    const std::vector<Vector> before = components(f_(inputs_));
    perturbation.move(direction * options_.eps);
    std::vector<Vector> slopes = components(f_(inputs_));
    for (std::size_t o = 0; o < slopes.size(); ++o) {
      for (std::size_t k = 0; k < slopes[o].size(); ++k) {
        // An output that stays at infinity, as a masked one does, has no slope.
        slopes[o][k] =
            slopes[o][k] == before[o][k] ? 0 : (slopes[o][k] - before[o][k]) / (2 * options_.eps);
      }
    }
    return slopes;
  }

  Tensors push(std::size_t i, const Tensor& direction) const {
    const forward_ad::DualLevel level;
    const Tensor dual = forward_ad::make_dual(variables_[i], direction);
    Tensors duals = inputs_;
    for (Tensor& input : duals) input = input.is_same(variables_[i]) ? dual : input;
    Tensors tangents = f_(duals);
    for (Tensor& output : tangents) {
      if (!output.defined()) continue;
      const auto [primal, tangent] = forward_ad::unpack_dual(output);
      output = tangent.defined() ? tangent : zeros_like(primal);
    }
    return tangents;
  }

  Tensors pull(const Tensors& outputs, const Tensors& cotangents) const {
    return autograd::grad(outputs, variables_, cotangents,
                          {.retain_graph = true, .materialize_grads = true});
  }

  Jacobians by_backward() const {
    Jacobians all = zero_jacobians();
    for (std::size_t o = 0; o < results_.size(); ++o) {
      const Tensor& output = outputs_[results_[o].position];
      for (std::size_t k = 0; output.requires_grad() && k < results_[o].count(); ++k) {
        const Tensors grads = pull({output}, {as_tensor_like(results_[o].direction(k), output)});
        for (std::size_t i = 0; i < grads.size(); ++i) {
          const Vector row = sources_[i].components(grads[i]);
          std::copy(row.begin(), row.end(),
                    all[o][i].begin() + static_cast<int64_t>(k * row.size()));
        }
      }
    }
    return all;
  }

  // The element that is furthest beyond the tolerance, or -1. A NaN is furthest of all.
  static int64_t worst(const Vector& got, const Vector& want, double atol, double rtol) {
    int64_t found = -1;
    double greatest = 0;
    for (std::size_t k = 0; k < got.size(); ++k) {
      const double excess =
          got[k] == want[k] ? 0 : std::abs(got[k] - want[k]) - atol - rtol * std::abs(want[k]);
      if (std::isnan(excess)) return static_cast<int64_t>(k);
      if (excess > greatest) found = static_cast<int64_t>(k);
      greatest = std::max(greatest, excess);
    }
    return found;
  }

  void compare(const Jacobians& analytical, const Jacobians& numerical, const char* heading) const {
    for (std::size_t o = 0; o < results_.size(); ++o) {
      for (std::size_t i = 0; i < sources_.size(); ++i) {
        const int64_t k = worst(analytical[o][i], numerical[o][i], options_.atol, options_.rtol);
        if (k < 0) continue;
        const std::size_t width = sources_[i].count();
        const std::string place =
            options_.fast_mode ? "Along random directions"
                               : text("At worst, for output",
                                      element_name(k / width, outputs_[results_[o].position]),
                                      " in input", element_name(k % width, variables_[i]));
        throw Fault{text(heading, " for output ", results_[o].position, " with respect to input ",
                         sources_[i].position, ". ", place, ": numerical ", numerical[o][i][k],
                         ", analytical ", analytical[o][i][k])};
      }
    }
  }

  void require_close(const Tensors& got, const Tensors& want, double atol, double rtol,
                     const std::string& complaint) const {
    for (std::size_t i = 0; i < got.size(); ++i) {
      const Vector a = as_vector(got[i]);
      const Vector b = as_vector(want[i]);
      const int64_t k = worst(a, b, atol, rtol);
      if (k >= 0)
        throw Fault{text(complaint, ". In result ", i, ", element ", element_name(k, got[i]),
                         " is ", a[k], " against ", b[k])};
    }
  }

  void check_backward_passes() {
    Tensors cotangents;
    Tensors zeros;
    Tensors no_gradients;
    for (const Tensor& root : roots_) {
      cotangents.push_back(noise_.like(root));
      zeros.push_back(zeros_like(root));
    }
    for (const Tensor& variable : variables_) no_gradients.push_back(zeros_like(variable));
    require_close(pull(roots_, cotangents), pull(roots_, cotangents), options_.nondet_tol, 0,
                  text("backward is not reentrant: two runs differ by more than nondet_tol=",
                       options_.nondet_tol));
    require_close(pull(roots_, zeros), no_gradients, 0, 0,
                  "backward not multiplied by grad_output: zeros do not give zeros");
    for (std::size_t o = 0; options_.check_undefined_grad && roots_.size() > 1 && o < roots_.size();
         ++o) {
      Tensors padded = zeros;
      padded[o] = cotangents[o];
      require_close(pull({roots_[o]}, {cotangents[o]}), pull(roots_, padded), options_.atol,
                    options_.rtol, "backward treats an undefined gradient otherwise than zeros");
    }
    if (options_.check_batched_grad)
      check_batched([&](const Tensors& given) { return pull(roots_, given); }, roots_, "backward");
  }

  void check_batched(const CheckedFunction& linear, const Tensors& like, const char* mode) {
    Tensors examples[2];
    Tensors batches;
    for (const Tensor& tensor : like) {
      for (Tensors& example : examples) example.push_back(noise_.like(tensor));
      batches.push_back(stack({examples[0].back(), examples[1].back()}));
    }
    const auto defined_results = [&](const Tensors& given) {
      Tensors results = linear(given);
      std::erase_if(results, [](const Tensor& result) { return !result.defined(); });
      return results;
    };
    const Tensors mapped =
        flat::vmap([&](const Tensors& given, flat::MappedDims&) { return defined_results(given); },
                   batches, flat::MappedDims(batches.size(), 0), Randomness::kSame);
    for (int64_t k = 0; k < 2; ++k) {
      Tensors rows;
      for (const Tensor& batch : mapped) rows.push_back(batch[k]);
      require_close(rows, defined_results(examples[k]), options_.atol, options_.rtol,
                    text("vmap of ", mode, " differs from a loop"));
    }
  }

  const CheckedFunction& f_;
  const Tensors inputs_;
  const GradcheckOptions& options_;
  const Tensors outputs_;
  Noise noise_;
  /// The inputs and the outputs that require grad.
  Tensors variables_, roots_;
  std::vector<Probes> sources_, results_;
};

std::string first_fault(const CheckedFunction& f, const Tensors& inputs,
                        const GradcheckOptions& options, bool is_strict) {
  try {
    std::string fault;
    const ScopedValue watching(thread_state().gradient_dtype_fault,
                               options.check_grad_dtypes ? &fault : nullptr);
    Checker(f, inputs, options, is_strict).run();
    return fault;
  } catch (const Fault& fault) {
    // Only the whole Jacobian can say which element is wrong, if it is small enough to form.
    constexpr int64_t kMaxElements = 4096;
    Size elements = 0;
    for (const Tensor& input : inputs) elements += input.requires_grad() ? input.numel() : 0;
    if (!options.fast_mode || elements > kMaxElements) return fault.message;
    for (const Tensor& output : f(inputs)) elements += output.defined() ? output.numel() : 0;
    GradcheckOptions slow = options;
    slow.fast_mode = false;
    const std::string precise =
        elements > kMaxElements ? "" : first_fault(f, inputs, slow, is_strict);
    return precise.empty() ? fault.message : precise;
  }
}

Tensors requiring_grad(Tensors tensors) {
  std::erase_if(tensors,
                [](const Tensor& tensor) { return !tensor.defined() || !tensor.requires_grad(); });
  return tensors;
}

// An element of an expanded tensor cannot be perturbed alone.
Tensor perturbable(const Tensor& tensor) {
  if (!tensor.requires_grad() || !may_overlap_itself(tensor.shape(), tensor.strides()))
    return tensor;
  return tensor.detach().clone().requires_grad_();
}

bool verdict(const std::string& fault, const GradcheckOptions& options, const char* op) {
  if (!fault.empty() && options.raise_exception) fail(op, fault);
  return fault.empty();
}

}  // namespace

std::string find_gradient_fault(const CheckedFunction& f, const Tensors& inputs,
                                const Tensors* grad_outputs, const GradcheckOptions& options) {
  const char* op = grad_outputs ? "gradgradcheck" : "gradcheck";
  if (requiring_grad(inputs).empty())
    fail<ValueError>(op, "needs at least one input that requires grad, got none");
  if (!(options.eps > 0)) fail<ValueError>(op, "needs a positive eps, got ", options.eps);
  if (!options.check_backward_ad && (!options.check_forward_ad || options.check_batched_grad)) {
    fail<ValueError>(op,
                     "without reverse mode, needs forward mode to be checked and "
                     "check_batched_grad to be false");
  }
  if (options.check_batched_forward_grad && !options.check_forward_ad)
    fail<ValueError>(op, "check_batched_forward_grad needs check_forward_ad");
  const GradMode recording(true);
  Tensors all;
  for (const Tensor& input : inputs) all.push_back(perturbable(input));
  if (!grad_outputs) return first_fault(f, all, options, false);

  const Tensors outputs = requiring_grad(f(all));
  if (outputs.empty()) return first_fault(f, all, options, false);
  if (!grad_outputs->empty() && grad_outputs->size() != outputs.size()) {
    fail<ValueError>(op, "needs a gradient for each of ", outputs.size(),
                     " outputs that require grad, got ", grad_outputs->size());
  }
  for (const Tensor& given : *grad_outputs) all.push_back(perturbable(given));
  Noise noise;
  for (std::size_t o = 0; grad_outputs->empty() && o < outputs.size(); ++o) {
    Tensor made = noise.like(outputs[o]) * std::sqrt(length_of(outputs[o]));
    if (options.gen_non_contig_grad_outputs) made = stack({made, made}, -1).select(-1, 0).detach();
    all.push_back(made.requires_grad_());
  }
  const auto backward = [&](const Tensors& both) {
    const auto middle = both.begin() + static_cast<int64_t>(inputs.size());
    const Tensors primals(both.begin(), middle);
    return autograd::grad(requiring_grad(f(primals)), requiring_grad(primals), {middle, both.end()},
                          {.create_graph = true, .allow_unused = true});
  };
  return first_fault(backward, all, options, true);
}

}  // namespace detail

bool autograd::gradcheck(const CheckedFunction& f, const Tensors& inputs,
                         const GradcheckOptions& options) {
  return detail::verdict(detail::find_gradient_fault(f, inputs, nullptr, options), options,
                         "gradcheck");
}

bool autograd::gradgradcheck(const CheckedFunction& f, const Tensors& inputs,
                             const Tensors& grad_outputs, const GradcheckOptions& options) {
  return detail::verdict(detail::find_gradient_fault(f, inputs, &grad_outputs, options), options,
                         "gradgradcheck");
}

}  // namespace taper
