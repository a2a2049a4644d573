// libtaper_mpi: the only code that links to MPI.
#include <mpi.h>

#include <cstdlib>

#include "distributed/transport.h"

namespace taper::detail {
namespace {

class MpiTransport final : public Transport {
 public:
  MpiTransport() {
    int is_initialized = 0;
    MPI_Initialized(&is_initialized);
    owns_mpi_ = !is_initialized;
    if (owns_mpi_) {
      // Without mpirun this is a world of one, which needs no daemon.
      setenv("OMPI_MCA_ess_singleton_isolated", "1", 0);
      int provided = 0;
      MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided);
    }
    for (MPI_Comm& channel : channels_) {
      MPI_Comm_dup(MPI_COMM_WORLD, &channel);
      MPI_Comm_set_errhandler(channel, MPI_ERRORS_ARE_FATAL);
    }
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }

  void* start(const Exchange& e) override {
    const MPI_Datatype types[] = {MPI_UINT8_T, MPI_INT16_T, MPI_INT32_T,
                                  MPI_INT64_T, MPI_FLOAT,   MPI_DOUBLE};
    const MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_BAND, MPI_BOR, MPI_BXOR};
    MPI_Datatype type = types[static_cast<int>(e.element)];
    MPI_Op op = ops[static_cast<int>(e.reduction)];
    MPI_Comm channel = channels_[e.in_background];
    auto* request = new MPI_Request;
    switch (e.kind) {
      case Exchange::kAllReduce:
        MPI_Iallreduce(MPI_IN_PLACE, e.target, e.count, type, op, channel, request);
        break;
      case Exchange::kBroadcast:
        MPI_Ibcast(e.target, e.count, type, e.root, channel, request);
        break;
      case Exchange::kAllGather:
        MPI_Iallgather(e.source, e.count, type, e.target, e.count, type, channel, request);
        break;
      case Exchange::kReduceScatter:
        MPI_Ireduce_scatter_block(e.source, e.target, e.count, type, op, channel, request);
    }
    return request;
  }

  bool is_done(void* handle) override {
    int is_done = 0;
    MPI_Test(static_cast<MPI_Request*>(handle), &is_done, MPI_STATUS_IGNORE);
    if (is_done) delete static_cast<MPI_Request*>(handle);
    return is_done;
  }

  void finish() override {
    if (owns_mpi_) MPI_Finalize();
  }

  bool is_open() const override {
    int is_finalized = 0;
    MPI_Finalized(&is_finalized);
    return !is_finalized;
  }

 private:
  bool owns_mpi_;
  MPI_Comm channels_[2];
};

}  // namespace
}  // namespace taper::detail

taper::detail::Transport* taper_open_transport() {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  return is_finalized ? nullptr : new taper::detail::MpiTransport;
}
