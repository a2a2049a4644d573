// Between Tensor and Value: what composites are built from.
#pragma once

#include <functional>

#include "core/primitive.h"
#include "loop_ir/op.h"
#include "taper/tensor/tensor.h"

namespace taper::detail {

/// The tensor's current value. A write to the tensor invalidates the reference.
const Value& value_of(const Tensor& tensor);
Values values_of(const Tensors& tensors);
/// A new tensor. The value must not be a view of another tensor's: use make_view or wrap_apart.
/// An undefined value gives an undefined tensor.
Tensor wrap(Value value);
Tensors wrap_all(Inputs values);
/// As wrap, for a result that might be, or be a view of, `input`'s value. It is then copied.
Tensor wrap_apart(Value result, const Tensor& input);
/// A tensor with the elements of a fresh CPU value, which the current mode and the options see to.
Tensor from_host(Value host, const Options& options = {});
/// The last step of a factory: applies `options.requires_grad`.
Tensor finish(Value value, const Options& options);
/// A tensor on CPU memory that something else owns. `owner` may be null.
Tensor from_memory(void* first, Layout layout, Ref<Object> owner);

/// A view, by one of the view primitives. A write to either tensor shows in the other.
Tensor make_view(const Tensor& tensor, const Primitive& primitive, Attrs attrs);
/// Whether both are views of the same base, or one is the other's.
bool share_base(const Tensor& a, const Tensor& b);

// Writing. These handle views, autograd and the transforms, and raise in `op`'s name.

/// Overwrites the tensor with a value of exactly its type.
void assign(const Tensor& tensor, Value replacement, Piece op);
/// Overwrites the tensor with `update(its value)`, at the cost of the change alone. `update` may
/// only take views of its argument and pass it as the base of one prim::scatter or
/// prim::update_slice. `source` is what is being put there.
void modify(const Tensor& tensor, const Value& source,
            const std::function<Value(const Value&)>& update, Piece op);
/// Stores an operator's result in the tensor, as `tensor.op_()` and `out=` do.
void store_result(const Tensor& tensor, Tensor result, Piece op);
/// The in-place form of an operator: `function` gets the tensor, or a copy if backward needs one.
const Tensor& in_place(const Tensor& tensor, Piece op,
                       const std::function<Tensor(const Tensor&)>& function);
/// The in-place form of binary(), which makes no temporary where it can avoid one.
const Tensor& binary_in_place(Op op, const Tensor& tensor, const Operand& other, const char* name,
                              bool to_float = false);

// Promotion.

/// The dtype itself if it is floating point or complex, and otherwise the default one.
inline DType inexact(DType dtype) { return is_inexact(dtype) ? dtype : get_default_dtype(); }
/// The tensor's value, converted if it holds integers or bools.
Value inexact_value(const Tensor& tensor);
/// An operand for an elementwise primitive that works in `dtype`. A number becomes a literal, and
/// a symbolic size a value on `device`, that of the other operands.
Value operand_value(const Operand& operand, DType dtype, Device device);
/// The operand as a tensor of this dtype on this device. A number becomes a 0-d tensor.
Tensor as_tensor(const Operand& operand, DType dtype, Device device);
/// Promotes and applies. With `to_float`, integers and bools become the default dtype.
Tensor binary(Op op, const Operand& a, const Operand& b, bool to_float = false);

// Autocast. Both leave undefined, integer and float64 tensors as they are.

/// For the operands of products and convolutions.
Tensor autocast_lower(const Tensor& tensor);
/// For the operands of losses and of other operators that need float32's range.
Tensor autocast_float32(const Tensor& tensor);

}  // namespace taper::detail
