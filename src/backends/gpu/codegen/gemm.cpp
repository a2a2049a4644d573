// Contractions and convolutions as one tiled matrix product. Its batch, rows, columns and K are
// each a nest of axes. In a convolution the left operand slides: its position along each spatial
// axis comes from a row and a K together, and it reads as zero out of range.
#include <algorithm>
#include <array>

#include "backends/gpu/codegen/launchers.h"

namespace taper::detail::codegen {
namespace {

using prim::Convolution;

// A group makes a square tile, kContracted terms at a time. Each work item makes kPatch by kPatch
// sums.
constexpr int kPatch = 4, kTile = 32, kContracted = 16;
constexpr int kSide = kTile / kPatch;
constexpr int kLoads = kTile * kContracted / kGroupSize;
static_assert(kSide * kSide == kGroupSize);

// The position along a spatial axis is (row's part + K's part + shift) / divisor.
struct Slide {
  int64_t shift, divisor, size, stride;
};

// The nests' operands: the left, the right, the output, and then a position for each slide.
struct Gemm {
  Gemm(const Value& out, const Value& a, const Value& b, const Convolution& gemm)
      : batch(3), rows(3 + gemm.stride.size()), columns(3), k_dim(rows.operands()) {
    const bool transposed = gemm.roles[2] == Convolution::kInput;
    const bool swapped = gemm.roles[0] != (transposed ? Convolution::kOutput : Convolution::kInput);
    values = {swapped ? b : a, swapped ? a : b, out};
    add_labels({swapped ? gemm.labels.right : gemm.labels.left,
                swapped ? gemm.labels.left : gemm.labels.right, gemm.labels.out});
    for (int64_t axis = 0; axis < gemm.stride.ssize(); ++axis) add_slide(gemm, axis);
  }

  void add_labels(const std::array<Ints, 3>& lists) {
    Ints labels = lists[2];
    for (const int64_t label : lists[0]) {
      if (!labels.contains(label)) labels.push_back(label);
    }
    for (const int64_t label : labels) {
      int64_t size = 1;
      Ints strides;
      for (int k = 0; k < 3; ++k) {
        const int64_t axis = lists[k].index_of(label);
        strides.push_back(axis < 0 ? 0 : values[k].strides()[axis].concrete());
        if (axis >= 0) size = values[k].size(axis).concrete();
      }
      Nest& nest =
          !lists[2].contains(label)
              ? k_dim
              : (!lists[0].contains(label) ? columns : (lists[1].contains(label) ? batch : rows));
      strides.resize(nest.operands(), 0);
      nest.add(size, std::move(strides));
    }
  }
  void add_slide(const Convolution& gemm, int64_t axis) {
    const auto size = [&](int k) { return values[k].size(axis - gemm.stride.ssize()).concrete(); };
    const auto stride = [&](int k) {
      return values[k].strides()[values[k].rank() - gemm.stride.ssize() + axis].concrete();
    };
    const auto add = [&](Nest& nest, int k, int64_t step) {
      Ints strides(nest.operands(), 0);
      strides[k] = stride(k);
      strides[3 + axis] = step;
      nest.add(size(k), std::move(strides));
    };
    const Convolution::Role role = gemm.roles[2];
    const bool transposed = role == Convolution::kInput;
    const int64_t step = gemm.stride[axis];
    const int64_t dilation = gemm.dilation[axis];
    add(rows, 2, transposed ? 1 : (role == Convolution::kOutput ? step : dilation));
    add(k_dim, 1, transposed ? -dilation : (role == Convolution::kOutput ? dilation : step));
    slides.push_back({transposed ? gemm.padding[axis] : -gemm.padding[axis], transposed ? step : 1,
                      size(0), stride(0)});
  }

  Values values;
  Nest batch, rows, columns, k_dim;
  std::vector<Slide> slides;
};

// A GEMM that would leave tiles almost empty is a reduction instead, or just elementwise.
void multiply_thin(Queue& queue, const Gemm& gemm) {
  Nest outer(3);
  for (const Nest* nest : {&gemm.batch, &gemm.rows, &gemm.columns}) {
    for (const Nest::Axis& axis : nest->axes()) outer.add(axis.size, axis.strides);
  }
  if (gemm.k_dim.count() > 1) {
    const auto times = [](Writer& writer, const std::vector<Term>& in) {
      const DType wide = compute_dtype(in[0].dtype);
      const Term first = convert(writer, in[0], wide);
      return std::vector{combine(writer, Combine::kProd, first, convert(writer, in[1], wide))};
    };
    return reduce(queue, gemm.values[2], {{gemm.values.data(), 2}, times}, outer, gemm.k_dim,
                  Combine::kSum);
  }
  Values views;
  for (std::size_t k = 0; k < 3; ++k) {
    Ints shape;
    Ints strides;
    for (const Nest::Axis& axis : outer.axes()) {
      shape.push_back(axis.size);
      strides.push_back(axis.strides[k]);
    }
    views.push_back(restrided(gemm.values[k], shape, strides));
  }
  map(queue, {&views[2], 1}, {views.data(), 2}, [](Writer& writer, const std::vector<Term>& in) {
    return std::vector{combine(writer, Combine::kProd, in[0], in[1])};
  });
}

class TiledKernel {
 public:
  // K is cut into `parts`, whose results follow each other in `out`.
  TiledKernel(Queue& queue, const Gemm& gemm, const Value& out, int64_t parts)
      : writer_(queue),
        gemm_(gemm),
        wide_(compute_dtype(out.dtype())),
        operands_(writer_.operands(Values{gemm.values[0], gemm.values[1], out})),
        rows_(writer_.number(gemm.rows.count())),
        columns_(writer_.number(gemm.columns.count())) {
    locate_tile(parts);
    writer_.line("for (long first = part * span; first < last; first += ", kContracted, ") {");
    load_tiles();
    writer_.line("BARRIER;");
    accumulate();
    writer_.line("BARRIER;\n}");
    store_patch();
    writer_.launch(tile_count(gemm) * parts * kGroupSize);
  }

  static int64_t tile_count(const Gemm& gemm) {
    return gemm.batch.count() * ceil_div(gemm.rows.count(), kTile) *
           ceil_div(gemm.columns.count(), kTile);
  }

 private:
  // The offsets of the tile's rows and columns go to shared memory, once.
  void locate_tile(int64_t parts) {
    const char* type = writer_.type(wide_);
    writer_.line("SHARED ", type, " left[", kContracted, "][", kTile + 1, "], right[", kContracted,
                 "][", kTile + 1, "];");
    writer_.line("SHARED long row_at[", gemm_.rows.operands(), "][", kTile, "], column_at[3][",
                 kTile, "];");
    Nest tiles(4);
    tiles.add(parts, {1, 0, 0, 0});
    tiles.add(gemm_.batch.count(), {0, 1, 0, 0});
    tiles.add(ceil_div(gemm_.rows.count(), kTile), {0, 0, kTile, 0});
    tiles.add(ceil_div(gemm_.columns.count(), kTile), {0, 0, 0, kTile});
    const std::vector<Code> tile = writer_.offsets(tiles, "GROUP_ID");
    start_ = writer_.offsets(gemm_.batch, tile[1]);
    writer_.line("const long part = ", tile[0], ", row = ", tile[2], ", column = ", tile[3],
                 ", span = ", writer_.number(ceil_div(gemm_.k_dim.count(), parts)), ";");
    writer_.line("const long last = min(part * span + span, ", writer_.number(gemm_.k_dim.count()),
                 ");\nif (LOCAL_ID < ", kTile, ") {");
    for (const auto& [nest, name] :
         {std::pair{&gemm_.rows, "row"}, std::pair{&gemm_.columns, "column"}}) {
      const std::vector<Code> at = writer_.offsets(*nest, text(name, " + LOCAL_ID"));
      for (std::size_t k = 0; k < at.size(); ++k)
        writer_.line(name, "_at[", k, "][LOCAL_ID] = ", at[k], ";");
    }
    writer_.line("}\nBARRIER;\nconst int across = LOCAL_ID % ", kSide, ", down = LOCAL_ID / ",
                 kSide, ";");
    zero_ = zero(writer_, wide_).code;
    writer_.line(type, " sums[", kPatch * kPatch, "];\nfor (int i = 0; i < ", kPatch * kPatch,
                 "; ++i) sums[i] = ", zero_, ";");
  }

  void load_tiles() {
    writer_.line("const int k = LOCAL_ID % ", kContracted,
                 ";\nconst bool is_term = first + k < last;");
    const std::vector<Code> at = writer_.offsets(gemm_.k_dim, "first + k");
    writer_.line("for (int j = 0, i = LOCAL_ID / ", kContracted, "; j < ", kLoads,
                 "; ++j, i += ", kGroupSize / kContracted, ") {");
    writer_.line("bool inside = is_term && row + i < ", rows_, ";\nlong offset = ", start_[0],
                 " + ", at[0], " + row_at[0][i];");
    for (std::size_t axis = 0; axis < gemm_.slides.size(); ++axis) {
      const Slide& slide = gemm_.slides[axis];
      const Code divisor = writer_.number(slide.divisor);
      const Code scaled = writer_.let_index(
          text("row_at[", 3 + axis, "][i] + ", at[3 + axis], " + ", writer_.number(slide.shift)));
      const Code position = writer_.let_index(
          text(divisor, " == 1 ? ", scaled, " : quotient(", scaled, ", ", divisor, ")"));
      writer_.line("inside = inside && (ulong)", position, " < (ulong)", writer_.number(slide.size),
                   " && ", position, " * ", divisor, " == ", scaled, ";");
      writer_.line("offset += ", position, " * ", writer_.number(slide.stride), ";");
    }
    load("left", "inside", operands_[0]["offset"]);
    load("right", text("is_term && column + i < ", columns_),
         operands_[1][text(start_[1], " + ", at[1], " + column_at[1][i]")]);
    writer_.line("}");
  }
  void load(const char* tile, const Code& condition, const Term& element) {
    writer_.line("if (", condition, ") {");
    writer_.line(tile, "[k][i] = ", convert(writer_, element, wide_).code, ";\n} else ", tile,
                 "[k][i] = ", zero_, ";");
  }

  // Opens a loop over the patch, in which sum `n` is at row `i` and column `j` of the tile.
  void for_patch() {
    writer_.line("for (int n = 0; n < ", kPatch * kPatch, "; ++n) {\nconst int i = down + n / ",
                 kPatch, " * ", kSide, ", j = across + n % ", kPatch, " * ", kSide, ";");
  }
  void accumulate() {
    writer_.line("for (int step = 0; step < ", kContracted, "; ++step) {\n#pragma unroll");
    for_patch();
    if (is_floating_point(wide_)) {
      writer_.line("sums[n] = fma(left[step][i], right[step][j], sums[n]);");
    } else {
      const Term term =
          combine(writer_, Combine::kProd, {"left[step][i]", wide_}, {"right[step][j]", wide_});
      writer_.line("sums[n] = ", combine(writer_, Combine::kSum, {"sums[n]", wide_}, term).code,
                   ";");
    }
    writer_.line("}\n}");
  }
  void store_patch() {
    for_patch();
    writer_.line("if (row + i >= ", rows_, " || column + j >= ", columns_, ") continue;");
    const Code offset = text(start_[2], " + row_at[2][i] + column_at[2][j] + part * ",
                             writer_.number(gemm_.values[2].numel().concrete()));
    writer_.store(operands_[2], offset, convert(writer_, {"sums[n]", wide_}, operands_[2].dtype));
    writer_.line("}");
  }

  Writer writer_;
  const Gemm& gemm_;
  DType wide_;
  std::vector<KernelOperand> operands_;
  Code rows_, columns_, zero_;
  std::vector<Code> start_;
};

}  // namespace

void multiply(Queue& queue, const Value& out, const Value& left, const Value& right,
              const Convolution& convolution) {
  constexpr int64_t kEnoughTiles = 256;
  constexpr int64_t kMinPartLength = 512;
  if (left.numel().is(0) || right.numel().is(0)) return fill(queue, out, 0);
  const Gemm gemm(out, left, right, convolution);
  const bool is_thin =
      std::min(gemm.rows.count(), gemm.columns.count()) <= kPatch || gemm.k_dim.count() == 1;
  if (is_thin && gemm.slides.empty()) return multiply_thin(queue, gemm);
  const int64_t parts = std::max<int64_t>(1, std::min(kEnoughTiles / TiledKernel::tile_count(gemm),
                                                      gemm.k_dim.count() / kMinPartLength));
  if (parts == 1) {
    const TiledKernel launched(queue, gemm, out, 1);
    return;
  }
  // A partial result has the output's own dense strides.
  const int64_t count = out.numel().concrete();
  const Value partial = queue.temporary({parts, count}, compute_dtype(out.dtype()));
  const TiledKernel launched(queue, gemm, partial, parts);
  Nest elements(2);
  elements.add(count, {1, 1});
  Nest across(1);
  across.add(parts, {count});
  reduce(queue, out, {{&partial, 1}}, elements, across, Combine::kSum);
}

}  // namespace taper::detail::codegen
