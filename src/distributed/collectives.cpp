#include <cstring>
#include <memory>

#include "dispatch/deferral.h"
#include "distributed/world.h"
#include "taper/ops/arithmetic.h"
#include "taper/ops/factories.h"
#include "taper/ops/shape/joining.h"
#include "taper/tensor/modes.h"
#include "tensor/access.h"
#include "tensor/read_only.h"

namespace taper::detail {
namespace {

using distributed::get_world_size;
using distributed::ReduceOp;
using distributed::Work;

// In the order of ReduceOp.
constexpr const char* kOpNames[] = {"SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"};

std::string describe(const Tensor& tensor, const char* op) {
  if (!tensor.defined()) fail<ValueError>(op, "got an undefined tensor");
  const Value& value = value_of(tensor).innermost();
  if (!will_have_elements(value))
    fail(op, "got a fake or meta tensor, which has no elements to send");
  return to_string(value.type());
}

std::string describe(const Tensor& tensor, ReduceOp how, const char* op) {
  const std::string details = text(describe(tensor, op), ", ", kOpNames[static_cast<int>(how)]);
  const DType dtype = tensor.dtype();
  const bool is_mean = how == ReduceOp::kAvg;
  if (is_inexact(dtype) ? how >= ReduceOp::kBand || (is_complex(dtype) && how > ReduceOp::kAvg)
                        : is_mean) {
    fail<ValueError>(op, kOpNames[static_cast<int>(how)], " is not defined for ", dtype);
  }
  return details;
}

// MPI has no 16-bit floats, and its vector code saturates where narrow integers should wrap.
DType reduced_as(DType dtype) {
  return is_inexact(dtype) ? compute_dtype(dtype) : (itemsize(dtype) < 4 ? int32 : dtype);
}

// Dense elements on the CPU: the tensor's own, if they are so already.
Tensor staged(const Tensor& tensor, DType dtype) {
  return tensor.detach().to(Device()).to(dtype).contiguous();
}

void write_back(const Tensor& tensor, const Tensor& elements) {
  const NoGrad no_grad;
  const Value& memory = value_of(tensor).innermost();
  if (!memory.is_same_view(value_of(elements).innermost())) {
    tensor.copy_(elements);
  } else {
    ++memory.storage()->version;
  }
}

// An exchange of `count` elements for each rank. A complex number travels as two reals.
Exchange exchange_of(Exchange::Kind kind, const Tensor& target, const Tensor& source,
                     const Size& count) {
  require_writable(value_of(target), "distributed");
  const DType real = to_real(target.dtype());
  const int64_t reals = count.concrete() * (is_complex(target.dtype()) ? 2 : 1);
  const int64_t width = itemsize(real);
  Element element = width == 1   ? Element::kUint8
                    : width == 2 ? Element::kInt16
                    : width == 4 ? Element::kInt32
                                 : Element::kInt64;
  if (real == float32 || real == float64)
    element = real == float32 ? Element::kFloat32 : Element::kFloat64;
  const auto address = [](const Tensor& tensor) {
    if (tensor.defined()) prepare_for_write(value_of(tensor).innermost());
    return tensor.defined() ? value_of(tensor).innermost().bytes() : nullptr;
  };
  return {kind, address(target), address(source), reals, element};
}

// Combines into `output`: the ranks' outputs, or their parts of `parts` if that is defined.
Work reduce(const Tensor& output, const Tensor& parts, ReduceOp how, const char* op,
            bool in_background = false) {
  const DType dtype = reduced_as(output.dtype());
  const Tensor source = parts.defined() ? staged(parts, dtype) : Tensor();
  const Tensor target =
      parts.defined() ? empty(output.shape(), {dtype, Device()}) : staged(output, dtype);
  Exchange exchange = exchange_of(parts.defined() ? Exchange::kReduceScatter : Exchange::kAllReduce,
                                  target, source, target.numel());
  exchange.reduction = static_cast<Reduction>(std::max(static_cast<int>(how) - 1, 0));
  exchange.in_background = in_background;
  return start_exchange(op, exchange, [output, source, target, how, ranks = get_world_size()] {
    if (how == ReduceOp::kAvg) target.div_(ranks);
    write_back(output, target);
  });
}

Work gather(const Tensor& input, const char* op,
            const std::function<void(const Tensor&)>& deliver) {
  agree(op, describe(input, op));
  Shape shape = input.shape();
  shape.insert_at(0, get_world_size());
  const Tensor source = staged(input, input.dtype()), all = empty(shape, {input.dtype(), Device()});
  return start_exchange(op, exchange_of(Exchange::kAllGather, all, source, source.numel()),
                        [source, all, deliver] { deliver(all); });
}

void check_parts(const Tensors& parts, const Tensor& like, const char* op) {
  check_ready(op);
  if (std::ssize(parts) != get_world_size()) {
    fail<ValueError>(op, "needs a list of ", get_world_size(), " tensors, one a rank, and got ",
                     parts.size());
  }
  for (const Tensor& part : parts) {
    if (describe(part, op) == describe(like, op)) continue;
    fail<ValueError>(op, "the list's tensors must be ", describe(like, op), ", and one is ",
                     describe(part, op));
  }
}

void check_whole(const Tensor& whole, const Tensor& part, const char* op) {
  check_ready(op);
  const std::string got = describe(whole, op), each = describe(part, op);
  Shape stacked = part.shape(), joined = part.shape();
  stacked.insert_at(0, get_world_size());
  if (!joined.empty()) joined[0] = joined[0] * get_world_size();
  const bool fits = whole.shape() == stacked || (!joined.empty() && whole.shape() == joined) ||
                    (whole.dim() == 1 && whole.numel() == part.numel() * get_world_size());
  if (!fits || whole.dtype() != part.dtype())
    fail<ValueError>(op, got, " does not hold ", get_world_size(), " times ", each);
}

// A message is this header and then the elements, in words of eight bytes.
struct Header {
  int64_t sender;
  std::size_t hash;
  char type[112];
};

struct Message {
  Message(const Tensor& tensor, int64_t peer, int64_t tag, const char* op)
      : type(describe(tensor, op)), bytes((tensor.numel() * itemsize(tensor.dtype())).concrete()) {
    constexpr int64_t kMaxTag = 32767;  // The most that every MPI allows.
    check_ready(op);
    const int64_t count = (bytes + int64_t{sizeof(Header)} + 7) / 8;
    if (peer < 0 || peer >= transport().size)
      fail<ValueError>(op, "there is no rank ", peer, " among ", transport().size);
    if (tag < 0 || tag > kMaxTag)
      fail<ValueError>(op, "needs a tag up to ", kMaxTag, ", got ", tag);
    if (count > INT32_MAX) fail<ValueError>(op, "a message holds under 16 GiB, got ", type);
    words = std::make_unique_for_overwrite<int64_t[]>(count);
    std::memset(words.get(), 0, sizeof(Header));
    exchange = {.target = words.get(),
                .source = words.get(),
                .count = count,
                .element = Element::kInt64,
                .tag = static_cast<int>(tag)};
  }

  Header& header() const { return *reinterpret_cast<Header*>(words.get()); }
  void* elements() const { return &header() + 1; }

  std::string type;
  int64_t bytes;
  std::unique_ptr<int64_t[]> words;
  Exchange exchange{};
};

void* address_of(const Tensor& dense) {
  prepare_for_write(value_of(dense).innermost());
  return value_of(dense).innermost().bytes();
}

}  // namespace

Work average_in_background(const Tensor& tensor, const char* op) {
  return reduce(tensor, {}, ReduceOp::kAvg, op, true);
}

}  // namespace taper::detail

namespace taper::distributed {

using namespace detail;

Work all_reduce(const Tensor& tensor, ReduceOp how) {
  const char* op = "all_reduce";
  check_ready(op);
  agree(op, describe(tensor, how, op));
  return reduce(tensor, {}, how, op);
}

Work broadcast(const Tensor& tensor, int64_t source) {
  const char* op = "broadcast";
  check_ready(op);
  if (source < 0 || source >= get_world_size())
    fail<ValueError>(op, "there is no rank ", source, " among ", get_world_size());
  agree(op, text(describe(tensor, op), ", from rank ", source));
  const Tensor target = staged(tensor, tensor.dtype());
  Exchange exchange = exchange_of(Exchange::kBroadcast, target, {}, target.numel());
  exchange.root = static_cast<int>(source);
  return start_exchange(op, exchange, [tensor, target, receives = get_rank() != source] {
    if (receives) write_back(tensor, target);
  });
}

Work all_gather(const Tensors& outputs, const Tensor& input) {
  check_parts(outputs, input, "all_gather");
  return gather(input, "all_gather", [outputs](const Tensor& all) {
    for (std::size_t rank = 0; rank < outputs.size(); ++rank)
      write_back(outputs[rank], all.select(0, rank));
  });
}

Work all_gather_into_tensor(const Tensor& output, const Tensor& input) {
  check_whole(output, input, "all_gather_into_tensor");
  return gather(input, "all_gather_into_tensor",
                [output](const Tensor& all) { write_back(output, all.reshape(output.shape())); });
}

Work reduce_scatter(const Tensor& output, const Tensors& inputs, ReduceOp how) {
  const char* op = "reduce_scatter";
  check_parts(inputs, output, op);
  agree(op, describe(output, how, op));
  return reduce(output, stack(inputs), how, op);
}

Work reduce_scatter_tensor(const Tensor& output, const Tensor& input, ReduceOp how) {
  const char* op = "reduce_scatter_tensor";
  check_whole(input, output, op);
  agree(op, describe(output, how, op));
  return reduce(output, input, how, op);
}

Work send(const Tensor& tensor, int64_t destination, int64_t tag) {
  const auto message = std::make_shared<Message>(tensor, destination, tag, "send");
  Header& header = message->header();
  header.sender = transport().rank;
  header.hash = std::hash<std::string>()(message->type);
  message->type.copy(header.type, sizeof(header.type) - 1);
  const Tensor source = staged(tensor, tensor.dtype());
  if (message->bytes > 0) std::memcpy(message->elements(), address_of(source), message->bytes);
  message->exchange.kind = Exchange::kSend;
  message->exchange.root = static_cast<int>(destination);
  return start_exchange("send", message->exchange, [message] {});
}

Work recv(const Tensor& tensor, int64_t source, int64_t tag, std::function<void(int64_t)> sender) {
  const auto message = std::make_shared<Message>(tensor, source == -1 ? 0 : source, tag, "recv");
  message->exchange.kind = Exchange::kReceive;
  message->exchange.root = static_cast<int>(source);
  return start_exchange("recv", message->exchange, [message, tensor, sender = std::move(sender)] {
    const Header& header = message->header();
    if (header.hash != std::hash<std::string>()(message->type)) {
      fail("recv", "the tensor is ", message->type, ", and the message is ",
           header.type[0] ? header.type : "longer");
    }
    const Tensor received = empty(tensor.shape(), {tensor.dtype(), Device()});
    if (message->bytes > 0) std::memcpy(address_of(received), message->elements(), message->bytes);
    write_back(tensor, received);
    if (sender) sender(header.sender);
  });
}

}  // namespace taper::distributed
