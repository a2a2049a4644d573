#include "binding/nanobind.h"
#include "taper/distributed/collectives.h"
#include "taper/distributed/data_parallel.h"

namespace taper::python {
namespace {

using namespace distributed;

// Python's destructors cannot raise. A failure here breaks the group, and the next call reports it.
struct PythonWork {
  PythonWork(Work work) : work(std::move(work)) {}
  PythonWork(PythonWork&&) = default;
  ~PythonWork() noexcept {
    try {
      work.wait();
    } catch (const std::exception&) {
      return;
    }
  }
  Work work;
};

const Extension extension([](nb::module_& parent) {
  nb::module_ module = parent.def_submodule("_distributed");
  nb::enum_<ReduceOp>(module, "ReduceOp", "How the ranks' elements are combined.")
      .value("SUM", ReduceOp::kSum)
      .value("AVG", ReduceOp::kAvg)
      .value("PRODUCT", ReduceOp::kProduct)
      .value("MIN", ReduceOp::kMin)
      .value("MAX", ReduceOp::kMax)
      .value("BAND", ReduceOp::kBand)
      .value("BOR", ReduceOp::kBor)
      .value("BXOR", ReduceOp::kBxor);
  nb::class_<PythonWork>(module, "Work", "A collective operation under way.")
      .def("wait", [](PythonWork& self) { return self.work.wait(), true; })
      .def("is_completed", [](PythonWork& self) { return self.work.is_completed(); });
  nb::class_<DistributedDataParallel>(module, "Averager")
      .def(nb::init<const Tensors&, int64_t>())
      .def("set_sync", &DistributedDataParallel::set_sync);

  module.def("is_available", is_available);
  module.def("init_process_group", init_process_group);
  module.def("is_initialized", is_initialized);
  module.def("destroy_process_group", destroy_process_group);
  module.def("get_rank", get_rank);
  module.def("get_node_local_rank", get_node_local_rank);
  module.def("get_world_size", get_world_size);
  module.def("barrier", [] { return barrier(), PythonWork(Work()); });
  [[maybe_unused]] const nb::class_<ProcessGroup> group(module, "Group");
  module.def("new_group", [](const nb::list& ranks) {
    std::vector<int64_t> numbers;
    for (const nb::handle rank : ranks) numbers.push_back(nb::cast<int64_t>(rank));
    return new_group(std::move(numbers));
  });
  module.def("in_group", [](const ProcessGroup& group, const nb::callable& function) {
    const InGroup scope(group);
    return function();
  });
  module.def("recv", [](const Tensor& tensor, int64_t source, int64_t tag, nb::handle sender) {
    return PythonWork(
        recv(tensor, source, tag, [kept = Kept(sender)](int64_t rank) { kept.get()(rank); }));
  });
  module.def("broadcast_all", broadcast_all);
  const auto collective = [&]<class... Parameters>(const char* name, Work (*start)(Parameters...)) {
    module.def(name, [start](Parameters... arguments) { return PythonWork(start(arguments...)); });
  };
  collective("all_reduce", all_reduce);
  collective("broadcast", broadcast);
  collective("send", distributed::send);
  collective("all_gather", all_gather);
  collective("all_gather_into_tensor", all_gather_into_tensor);
  collective("reduce_scatter", reduce_scatter);
  collective("reduce_scatter_tensor", reduce_scatter_tensor);
});

}  // namespace
}  // namespace taper::python
