// Attention and its gradient, on a block of queries and a block of keys at a time.
//
// Blocks of scores are transposed, with a line for each key, so that a vector holds several
// queries: the softmax needs no work across lanes, and keys and values are read where they are.
// The forward pass keeps each query's greatest score and the reciprocal of its sum of exponentials,
// from which the backward pass computes the weights again.
#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/gemm/axes.h"
#include "backends/cpu/gemm/micro_kernels.h"
#include "backends/cpu/runtime/parallel.h"
#include "backends/cpu/simd/loops.h"
#include "core/allocator.h"
#include "primitives/kernel_attrs.h"

namespace taper::detail::cpu {
namespace {

constexpr int64_t kBlockKeys = 144, kMaxQueries = 48;
constexpr int64_t kWorkPerThread = 1 << 17;

// One head's part of an operand, or a buffer.
template <class T>
struct Matrix {
  T* data;
  int64_t row_stride, column_stride = 1;

  Matrix from(int64_t row, int64_t column = 0) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
  Matrix transposed() const { return {data, column_stride, row_stride}; }
  T& operator()(int64_t row, int64_t column) const { return *from(row, column).data; }
};

template <class T>
Matrix<T> head_of(const Value& value, int64_t head) {
  const auto shape = plain(value.shape());
  const auto strides = plain(value.strides());
  const int64_t rank = value.rank();
  T* data = value.data<T>();
  for (int64_t axis = rank - 3; head > 0; head /= shape[axis--]) {
    data += head % shape[axis] * strides[axis];
  }
  return {data, strides[rank - 2], strides[rank - 1]};
}

struct Problem {
  // The inputs start with the queries, keys and values. A mask, if any, comes after `operands`.
  Problem(const KernelCall& call, std::size_t operands)
      : inputs(call.inputs),
        mask(inputs.size() > operands ? &inputs.back() : nullptr),
        scale(call.attrs.as<prim::AttentionAttrs>().scale),
        is_causal(call.attrs.as<prim::AttentionAttrs>().is_causal),
        queries(inputs[0].size(-2).concrete()),
        keys(inputs[1].size(-2).concrete()),
        key_size(inputs[1].size(-1).concrete()),
        value_size(inputs[2].size(-1).concrete()),
        heads(inputs[0].numel().concrete() / (queries * key_size)),
        // Narrow blocks follow the causal edge more closely.
        block_queries(queries <= 256 && is_causal ? 32 : kMaxQueries),
        blocks(ceil_div(queries, block_queries)) {}

  // How many blocks of queries are worth a thread.
  int64_t grain() const {
    return ceil_div(kWorkPerThread, block_queries * keys * (key_size + value_size));
  }

  Inputs inputs;
  const Value* mask;
  double scale;
  bool is_causal;
  int64_t queries, keys, key_size, value_size, heads, block_queries, blocks;
};

// One thread's buffers, and the steps that both passes share.
template <class T>
class QueryBlock {
 public:
  explicit QueryBlock(const Problem& problem)
      : problem_(problem),
        longest_(std::max({problem.key_size, problem.value_size, kBlockKeys, kMaxQueries})),
        tables_(4 * longest_ * sizeof(int64_t)),
        buffers_(kBuffers * buffer_size() * sizeof(T)) {}

  void forward(int64_t head, int64_t block, Inputs outputs) {
    start(head, block);
    const Matrix<T> weighted = buffer(2, width_);
    const Matrix<T> values = head_of<T>(problem_.inputs[2], head);
    T greatest[kMaxQueries], shift[kMaxQueries], total[kMaxQueries] = {};
    T fading[kMaxQueries], found[kMaxQueries];
    std::fill_n(greatest, width_, -kInfinity);
    for (int64_t key = 0; key < key_end_; key += kBlockKeys) {
      const int64_t keys = compute_scores(key);
      reduce(Combine::kMax, found, keys);
      apply(Op::kMaximum, found, greatest, width_);
      for (int64_t i = 0; i < width_; ++i) {
        shift[i] = found[i] == -kInfinity ? 0 : found[i];
        fading[i] = std::exchange(greatest[i], found[i]) - shift[i];
      }
      exponentiate(keys, shift);
      reduce(Combine::kSum, found, keys);
      apply(Op::kExp, fading, nullptr, width_);
      for (int64_t i = 0; i < width_; ++i) total[i] = total[i] * fading[i] + found[i];
      if (key > 0) apply_to_lines(Op::kMul, weighted.data, problem_.value_size, fading);
      multiply(values.from(key).transposed(), scores(), weighted, problem_.value_size, width_, keys,
               key > 0);
    }
    const Matrix<T> statistics = head_of<T>(outputs[1], head).from(first_);
    for (int64_t i = 0; i < width_; ++i) total[i] = total[i] == 0 ? 0 : 1 / total[i];
    for (int64_t i = 0; i < count_; ++i) {
      statistics(i, 0) = shift[i];
      statistics(i, 1) = total[i];
    }
    apply_to_lines(Op::kMul, weighted.data, problem_.value_size, total);
    store_transposed(weighted, head_of<T>(outputs[0], head), problem_.value_size);
  }

  // Writes this block's part of the queries' gradient, and adds to the other two.
  void backward(int64_t head, int64_t block, Matrix<T> for_queries, Matrix<T> for_keys,
                Matrix<T> for_values) {
    start(head, block);
    const auto input = [&](int i) { return head_of<T>(problem_.inputs[i], head); };
    const int64_t key_size = problem_.key_size;
    const int64_t value_size = problem_.value_size;
    // The weights stay unnormalised, and the output's gradient takes their factor.
    T shift[kMaxQueries] = {}, factor[kMaxQueries] = {}, mean[kMaxQueries];
    const Matrix<T> statistics = input(5).from(first_);
    for (int64_t i = 0; i < count_; ++i) {
      shift[i] = statistics(i, 0);
      factor[i] = statistics(i, 1);
    }
    const Matrix<T> given = load(input(3).from(first_).transposed(), value_size, count_, 2);
    apply_to_lines(Op::kMul, given.data, value_size, factor);
    const Matrix<T> products = load(input(4).from(first_).transposed(), value_size, count_, 3);
    apply(Op::kMul, products.data, given.data, value_size * width_);
    find_column_reduction(Combine::kSum, kDType)(mean, products.data, width_, value_size,
                                                 width_ * sizeof(T));
    const Matrix<T> given_rows = load(given.transposed(), count_, value_size, 4);
    const Matrix<T> query_rows = load(queries().transposed(), count_, key_size, 5);
    const Matrix<T> for_scores = buffer(3, width_);
    const Matrix<T> gathered = buffer(6, width_);
    for (int64_t key = 0; key < key_end_; key += kBlockKeys) {
      const int64_t keys = compute_scores(key);
      exponentiate(keys, shift);
      multiply(scores(), given_rows, for_values.from(key), keys, value_size, count_, true);
      multiply(input(2).from(key), given, for_scores, keys, width_, value_size, false);
      apply_to_lines(Op::kSub, for_scores.data, keys, mean);
      apply(Op::kMul, for_scores.data, scores().data, keys * width_);
      multiply(for_scores, query_rows, for_keys.from(key), keys, key_size, count_, true);
      multiply(input(1).from(key).transposed(), for_scores, gathered, key_size, width_, keys,
               key > 0);
    }
    scale(gathered);
    store_transposed(gathered, for_queries, key_size);
  }

 private:
  static constexpr int kBuffers = 7;
  static constexpr DType kDType = dtype_of<T>();
  static constexpr T kInfinity = std::numeric_limits<T>::infinity();

  int64_t buffer_size() const { return round_up(longest_, kernels_.lanes) * kMaxQueries; }
  Matrix<T> buffer(int number, int64_t width) const {
    return {buffers_.as<T>() + number * buffer_size(), width};
  }
  // Transposed and scaled.
  Matrix<T> queries() const { return buffer(0, width_); }
  Matrix<T> scores() const { return buffer(1, width_); }

  void start(int64_t head, int64_t block) {
    head_ = head;
    first_ = block * problem_.block_queries;
    count_ = std::min(problem_.block_queries, problem_.queries - first_);
    width_ = round_up(count_, kernels_.lanes);
    key_end_ = problem_.is_causal ? std::min(problem_.keys, first_ + count_) : problem_.keys;
    const Matrix<T> own = head_of<T>(problem_.inputs[0], head).from(first_);
    scale(load(own.transposed(), problem_.key_size, count_, 0));
  }

  // Returns how many keys the block from `key` on has.
  int64_t compute_scores(int64_t key) const {
    const int64_t keys = std::min(kBlockKeys, key_end_ - key);
    if (problem_.mask) {
      load(head_of<T>(*problem_.mask, head_).from(first_, key).transposed(), keys, count_, 1);
    }
    multiply(head_of<T>(problem_.inputs[1], head_).from(key), queries(), scores(), keys, width_,
             problem_.key_size, problem_.mask != nullptr);
    for (int64_t i = std::max(key, first_ + 1); problem_.is_causal && i < key + keys; ++i) {
      std::fill_n(&scores()(i - key, 0), i - first_, -kInfinity);
    }
    return keys;
  }

  void exponentiate(int64_t keys, const T* shift) const {
    apply_to_lines(Op::kSub, scores().data, keys, shift);
    apply(Op::kExp, scores().data, nullptr, keys * width_);
  }

  void reduce(Combine combine, T* result, int64_t keys) const {
    find_column_reduction(combine, kDType)(result, scores().data, width_, keys, width_ * sizeof(T));
  }

  void scale(Matrix<T> block) const {
    const int64_t count = problem_.key_size * width_;
    const auto factor = static_cast<T>(problem_.scale);
    if (const Loop loop = find_loop(Op::kMul, kDType, 2)) {
      return loop(block.data, block.data, &factor, nullptr, count);
    }
    for (int64_t i = 0; i < count; ++i) block.data[i] *= factor;
  }

  static void apply(Op op, T* target, const T* operand, int64_t count) {
    find_loop(op, kDType, 0)(target, target, operand, nullptr, count);
  }

  // Combines each line of a block with the same line, which is repeated to make the loops long.
  void apply_to_lines(Op op, T* block, int64_t lines, const T* line) const {
    constexpr int64_t kRepeats = 8;
    alignas(64) T repeated[kRepeats * kMaxQueries];
    for (int64_t i = 0; i < kRepeats; ++i) std::copy_n(line, width_, repeated + i * width_);
    const Loop loop = find_loop(op, kDType, 0);
    for (int64_t i = 0; i < lines; i += kRepeats, block += kRepeats * width_) {
      loop(block, block, repeated, nullptr, std::min(kRepeats, lines - i) * width_);
    }
  }

  Offsets table(int number, int64_t count, int64_t step) const {
    int64_t* offsets = tables_.as<int64_t>() + number * longest_;
    for (int64_t i = 0; i < count; ++i) offsets[i] = i * step;
    return Offsets(offsets, count);
  }

  // A copy in a buffer, with lines of whole vectors.
  Matrix<T> load(Matrix<T> source, int64_t rows, int64_t columns, int number) const {
    const Matrix<T> copy = buffer(number, round_up(columns, kernels_.lanes));
    kernels_.pack({copy.data, copy.row_stride, 0}, source.data,
                  table(0, columns, source.column_stride), table(1, rows, source.row_stride));
    return copy;
  }

  void store_transposed(Matrix<T> block, Matrix<T> target, int64_t lines) const {
    kernels_.unpack({block.data, width_, 0}, target.from(first_).data,
                    table(0, count_, target.row_stride), table(1, lines, 1), false);
  }

  // `b` is in a buffer, and the rows of `out` are contiguous.
  void multiply(Matrix<T> a, Matrix<T> b, Matrix<T> out, int64_t rows, int64_t columns,
                int64_t k_dim, bool accumulate) const {
    kernels_.multiply_block({a.data, b.data, out.data, table(0, rows, a.row_stride).data(),
                             table(1, rows, out.row_stride).data(),
                             table(2, k_dim, a.column_stride).data(),
                             table(3, k_dim, b.row_stride).data(), rows, columns, k_dim,
                             kernels_.tile_width, accumulate});
  }

  const MicroKernels<T>& kernels_ = micro_kernels<T>();
  const Problem& problem_;
  int64_t longest_;
  Scratch tables_, buffers_;
  // The block has `count_` queries from `first_` on, in lines of `width_`.
  int64_t head_ = 0, first_ = 0, count_ = 0, width_ = 0, key_end_ = 0;
};

// (queries, keys, values[, mask]) to (output, statistics).
template <class T>
void attend(const KernelCall& call) {
  const Problem problem(call, 3);
  parallel_for(problem.heads * problem.blocks, problem.grain(), [&](int64_t first, int64_t end) {
    QueryBlock<T> block(problem);
    for (int64_t i = first; i < end; ++i) {
      block.forward(i / problem.blocks, i % problem.blocks, call.outputs);
    }
  });
}

// (queries, keys, values, output's gradient, output, statistics[, mask]) to the first three's
// gradients. With fewer heads than threads, a head is cut into parts that have sums of their own.
template <class T>
void attend_backward(const KernelCall& call) {
  const Problem problem(call, 6);
  const int64_t most_parts = std::max<int64_t>(problem.blocks / problem.grain(), 1);
  const int64_t parts = std::min(most_parts, ceil_div(get_num_threads(), problem.heads));
  const int64_t key_count = problem.keys * problem.key_size;
  const int64_t value_count = problem.keys * problem.value_size;
  const Scratch extra(problem.heads * (parts - 1) * (key_count + value_count) * sizeof(T));
  const auto sums = [&](int64_t head, int64_t part) -> std::pair<T*, T*> {
    if (part == 0)
      return {head_of<T>(call.outputs[1], head).data, head_of<T>(call.outputs[2], head).data};
    T* own = extra.as<T>() + (head * (parts - 1) + part - 1) * (key_count + value_count);
    return {own, own + key_count};
  };
  const int64_t grain = ceil_div(problem.grain() * parts, problem.blocks);
  parallel_for(problem.heads * parts, grain, [&](int64_t first, int64_t end) {
    QueryBlock<T> block(problem);
    for (int64_t task = first; task < end; ++task) {
      const int64_t head = task / parts;
      const auto [for_keys, for_values] = sums(head, task % parts);
      std::fill_n(for_keys, key_count, 0);
      std::fill_n(for_values, value_count, 0);
      for (int64_t i = task % parts; i < problem.blocks; i += parts) {
        block.backward(head, i, head_of<T>(call.outputs[0], head), {for_keys, problem.key_size},
                       {for_values, problem.value_size});
      }
    }
  });
  const Loop add = find_loop(Op::kAdd, dtype_of<T>(), 0);
  for (int64_t head = 0; head < problem.heads; ++head) {
    for (int64_t part = 1; part < parts; ++part) {
      const auto [for_keys, for_values] = sums(head, 0);
      add(for_keys, for_keys, sums(head, part).first, nullptr, key_count);
      add(for_values, for_values, sums(head, part).second, nullptr, value_count);
    }
  }
}

template <Kernel kForFloat, Kernel kForDouble>
void by_dtype(const KernelCall& call) {
  (call.inputs[0].dtype() == float32 ? kForFloat : kForDouble)(call);
}

const KernelRegistration registration{
    {"attention", by_dtype<attend<float>, attend<double>>},
    {"attention_backward", by_dtype<attend_backward<float>, attend_backward<double>>}};

}  // namespace
}  // namespace taper::detail::cpu
