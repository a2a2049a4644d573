// AVX2 instructions by the type of their lanes, for scalars and vectors alike, and the moves
// between registers and memory of any stride and width.
#pragma once

#define XBYAK_NO_OP_NAMES
#include <xbyak/xbyak.h>

#include "backends/cpu/native/ssa.h"

namespace taper::detail::cpu::native {

class Assembler : public Xbyak::CodeGenerator {
 public:
  using Xmm = Xbyak::Xmm;
  using Operand = Xbyak::Operand;

  Assembler(int lanes, uint8_t* buffer, std::size_t size)
      : CodeGenerator(size, buffer), lanes(lanes) {}

  /// The register, as wide as a value of these lanes is.
  Xmm sized(int reg, Lane lane) const {
    return lanes * (is_wide(lane) ? 8 : 4) == 32 ? Xmm(Operand::YMM, reg) : Xmm(reg);
  }

  /// Whether an operand in memory is read only as far as its lanes go.
  bool reads_exactly(Code code, Lane lane) const {
    const bool has_scalar_form =
        (code >= Code::kAdd && code <= Code::kMax) || (code >= Code::kEq && code <= Code::kLe);
    return lanes > 1 || (is_float(lane) && has_scalar_form);
  }

  /// `lane` is that of the operands. For kMulAdd, `to` holds the third.
  void binary(Code code, Lane lane, const Xmm& to, const Xmm& a, const Operand& b) {
    const bool wide = is_wide(lane);
    if (code == Code::kAnd) return vandps(to, a, b);
    if (code == Code::kOr) return vorps(to, a, b);
    if (code == Code::kXor) return vxorps(to, a, b);
    if (!is_float(lane)) {
      if (code == Code::kAdd) return wide ? vpaddq(to, a, b) : vpaddd(to, a, b);
      if (code == Code::kSub) return wide ? vpsubq(to, a, b) : vpsubd(to, a, b);
      if (code == Code::kEq) return wide ? vpcmpeqq(to, a, b) : vpcmpeqd(to, a, b);
      // There is only "greater", so the caller has swapped the operands of kLt.
      if (code == Code::kLt) return wide ? vpcmpgtq(to, a, b) : vpcmpgtd(to, a, b);
      return vpmulld(to, a, b);
    }
#define TAPER_FLOAT(name, ...)                                         \
  (lanes == 1 ? (wide ? name##sd(__VA_ARGS__) : name##ss(__VA_ARGS__)) \
              : (wide ? name##pd(__VA_ARGS__) : name##ps(__VA_ARGS__)))
    switch (code) {
      case Code::kAdd: return TAPER_FLOAT(vadd, to, a, b);
      case Code::kSub: return TAPER_FLOAT(vsub, to, a, b);
      case Code::kMul: return TAPER_FLOAT(vmul, to, a, b);
      case Code::kDiv: return TAPER_FLOAT(vdiv, to, a, b);
      case Code::kMulAdd: return TAPER_FLOAT(vfmadd231, to, a, b);
      case Code::kMin: return TAPER_FLOAT(vmin, to, a, b);
      case Code::kMax: return TAPER_FLOAT(vmax, to, a, b);
      case Code::kEq: return TAPER_FLOAT(vcmpeq, to, a, b);
      case Code::kNe: return TAPER_FLOAT(vcmpneq, to, a, b);
      case Code::kLt: return TAPER_FLOAT(vcmplt, to, a, b);
      default: return TAPER_FLOAT(vcmple, to, a, b);
    }
#undef TAPER_FLOAT
  }

  void unary(const Node& node, Lane from, const Xmm& to, const Xmm& x) {
    const bool wide = is_wide(node.lane);
    const auto number = static_cast<uint8_t>(node.number);
    switch (node.code) {
      case Code::kSqrt:
        if (lanes == 1) return wide ? vsqrtsd(to, x, x) : vsqrtss(to, x, x);
        return wide ? vsqrtpd(to, x) : vsqrtps(to, x);
      case Code::kRound: return wide ? vroundpd(to, x, number) : vroundps(to, x, number);
      case Code::kShiftLeft: return vpslld(to, x, number);
      case Code::kShiftRight: return vpsrld(to, x, number);
      case Code::kFromHalf: return vcvtph2ps(to, halved(x));
      case Code::kToHalf: return vcvtps2ph(first_, x, 0), vpmovzxwd(to, first_);
      default: return convert(node.lane, from, to, x);
    }
  }

  /// `at(i)` gives the address of lane i, and may emit code. `stride` is the bytes between lanes,
  /// if that is known.
  template <class At>
  void load(const Xmm& to, int width, std::optional<int64_t> stride, const At& at) {
    const Xmm low(to.getIdx());
    if (width < 4) {
      if (lanes > 1 && stride == width) {
        return width == 1 ? vpmovzxbd(to, ptr[at(0)]) : vpmovzxwd(to, ptr[at(0)]);
      }
      vpxor(low, low, low);
      for (uint8_t i = 0; i < lanes; ++i)
        width == 1 ? vpinsrb(low, low, ptr[at(i)], i) : vpinsrw(low, low, ptr[at(i)], i);
      return width == 1 ? vpmovzxbd(to, low) : vpmovzxwd(to, low);
    }
    if (lanes == 1) return width == 8 ? vmovsd(to, ptr[at(0)]) : vmovss(to, ptr[at(0)]);
    if (stride == width) return vmovups(to, ptr[at(0)]);
    if (stride == 0)
      return width == 8 ? vbroadcastsd(Xbyak::Ymm(to.getIdx()), ptr[at(0)])
                        : vbroadcastss(to, ptr[at(0)]);
    const int in_half = 16 / width;
    for (int i = 0; i < lanes; ++i) {
      const Xmm& half = i < in_half ? low : first_;
      if (i % in_half == 0) {
        width == 8 ? vmovsd(half, ptr[at(i)]) : vmovss(half, ptr[at(i)]);
      } else {
        width == 8 ? vmovhps(half, half, ptr[at(i)])
                   : vinsertps(half, half, ptr[at(i)], i % 4 << 4);
      }
    }
    if (to.isYMM()) vinsertf128(Xbyak::Ymm(to.getIdx()), Xbyak::Ymm(to.getIdx()), first_, 1);
  }

  template <class At>
  void store(const Xmm& from, int width, int64_t stride, const At& at) {
    if (lanes > 1 && stride == width && width >= 4) return vmovups(ptr[at(0)], from);
    if (lanes > 1 && stride == width) {
      halved(from);
      if (width == 1) vpackuswb(first_, first_, first_);
      if (lanes * width == 16) return vmovups(ptr[at(0)], first_);
      return lanes * width == 8 ? vmovq(ptr[at(0)], first_) : vmovd(ptr[at(0)], first_);
    }
    const Xmm low(from.getIdx());
    if (from.isYMM()) vextractf128(first_, Xbyak::Ymm(from.getIdx()), 1);
    const int in_half = width == 8 ? 2 : 4;
    for (int i = 0; i < lanes; ++i) {
      const Xmm& half = i < in_half ? low : first_;
      const auto place = static_cast<uint8_t>(i % in_half);
      if (width == 8) place == 0 ? vmovlps(ptr[at(i)], half) : vmovhps(ptr[at(i)], half);
      if (width == 4) place == 0 ? vmovss(ptr[at(i)], half) : vextractps(ptr[at(i)], half, place);
      if (width == 2) vpextrw(ptr[at(i)], half, 2 * place);
      if (width == 1) vpextrb(ptr[at(i)], half, 4 * place);
    }
  }

  const int lanes;
  /// Registers that hold no value.
  static constexpr int kFirstSpare = 15, kSecondSpare = 14;

 private:
  // Packs 32-bit lanes that hold 16-bit numbers.
  const Xmm& halved(const Xmm& x) {
    const Xmm low(x.getIdx());
    if (x.isYMM()) vextractf128(first_, Xbyak::Ymm(x.getIdx()), 1);
    vpackusdw(first_, low, x.isYMM() ? first_ : low);
    return first_;
  }

  void convert(Lane lane, Lane from, const Xmm& to, const Xmm& x) {
    if (from == Lane::kI32 && is_float(lane))
      return is_wide(lane) ? vcvtdq2pd(to, x) : vcvtdq2ps(to, x);
    if (from == Lane::kI32) return vpmovsxdq(to, x);
    if (from == Lane::kF32) return lanes == 1 ? vcvtss2sd(to, x, x) : vcvtps2pd(to, x);
    if (from == Lane::kF64) return lanes == 1 ? vcvtsd2ss(to, x, x) : vcvtpd2ps(to, x);
    const Xmm low(x.getIdx());
    if (x.isYMM()) vextractf128(first_, Xbyak::Ymm(x.getIdx()), 1);
    vshufps(to, low, x.isYMM() ? first_ : low, 0x88);
  }

  const Xmm first_{kFirstSpare};
};

}  // namespace taper::detail::cpu::native
