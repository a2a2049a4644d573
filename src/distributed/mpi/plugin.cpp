// libtaper_mpi: the only code that links to MPI.
#include <mpi.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <vector>

#include "distributed/transport.h"

namespace taper::detail {
namespace {

// MPI counts in ints, also where it adds up the parts of all ranks, or their bytes. A longer
// exchange goes as several messages.
constexpr int64_t kMaxMessage = 1 << 24;

using Requests = std::vector<MPI_Request>;

// MPI_MIN and MPI_MAX keep or drop a NaN, depending on the rank that has it.
template <class T, class Beats>
void keep_extreme(void* offered, void* kept, int* count, MPI_Datatype*) {
  const T* first = static_cast<const T*>(offered);
  std::transform(first, first + *count, static_cast<T*>(kept), static_cast<T*>(kept),
                 [](T a, T b) { return std::isnan(a) || Beats()(a, b) ? a : b; });
}

template <class T, class Beats>
MPI_Op extreme_op() {
  static MPI_Op op = [] {
    MPI_Op made = MPI_OP_NULL;
    MPI_Op_create(keep_extreme<T, Beats>, /*commute=*/1, &made);
    return made;
  }();
  return op;
}

template <class Beats>
MPI_Op extreme_op(Element element, MPI_Op for_integers) {
  if (element == Element::kFloat32) return extreme_op<float, Beats>();
  return element == Element::kFloat64 ? extreme_op<double, Beats>() : for_integers;
}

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
    // A message that is too long for its receiver is cut short, and its header says why.
    MPI_Comm_dup(MPI_COMM_WORLD, &messages_);
    MPI_Comm_set_errhandler(messages_, MPI_ERRORS_RETURN);
    groups_.push_back(channels_[0]);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
  }

  void* start(const Exchange& e) override {
    const MPI_Datatype types[] = {MPI_UINT8_T, MPI_INT16_T, MPI_INT32_T,
                                  MPI_INT64_T, MPI_FLOAT,   MPI_DOUBLE};
    const MPI_Op ops[] = {MPI_SUM,
                          MPI_PROD,
                          extreme_op<std::less<>>(e.element, MPI_MIN),
                          extreme_op<std::greater<>>(e.element, MPI_MAX),
                          MPI_BAND,
                          MPI_BOR,
                          MPI_BXOR};
    MPI_Datatype type = types[static_cast<int>(e.element)];
    MPI_Op op = ops[static_cast<int>(e.reduction)];
    MPI_Comm channel = e.in_background ? channels_[1] : groups_[e.group];
    int width = 0, rank = 0, size = 0;
    MPI_Comm_rank(channel, &rank);
    MPI_Comm_size(channel, &size);
    MPI_Type_size(type, &width);
    auto* requests = new Requests;
    const auto next = [&] { return &requests->emplace_back(); };
    if (e.kind == Exchange::kSend)
      MPI_Isend(e.source, static_cast<int>(e.count), type, e.root, e.tag, messages_, next());
    if (e.kind == Exchange::kReceive) {
      MPI_Irecv(e.target, static_cast<int>(e.count), type, e.root < 0 ? MPI_ANY_SOURCE : e.root,
                e.tag, messages_, next());
    }
    if (!requests->empty()) return requests;
    const bool is_one_message = e.count * size <= kMaxMessage;
    for (int64_t done = 0; done < e.count; done += kMaxMessage) {
      const int count = static_cast<int>(std::min(e.count - done, kMaxMessage));
      // Where this message starts in a rank's part.
      const auto offset = [&](int part) { return (part * e.count + done) * width; };
      auto* const target = static_cast<char*>(e.target);
      const auto* const source = static_cast<const char*>(e.source);
      switch (e.kind) {
        case Exchange::kSend:
        case Exchange::kReceive: break;
        case Exchange::kAllReduce:
          MPI_Iallreduce(MPI_IN_PLACE, target + offset(0), count, type, op, channel, next());
          break;
        case Exchange::kBroadcast:
          MPI_Ibcast(target + offset(0), count, type, e.root, channel, next());
          break;
        case Exchange::kAllGather:
          if (is_one_message) {
            MPI_Iallgather(source, count, type, target, count, type, channel, next());
            break;
          }
          std::copy_n(source + offset(0), count * width, target + offset(rank));
          for (int root = 0; root < size; ++root)
            MPI_Ibcast(target + offset(root), count, type, root, channel, next());
          break;
        case Exchange::kReduceScatter:
          if (is_one_message) {
            MPI_Ireduce_scatter_block(source, target, count, type, op, channel, next());
            break;
          }
          for (int root = 0; root < size; ++root) {
            MPI_Ireduce(source + offset(root), target + offset(0), count, type, op, root, channel,
                        next());
          }
      }
    }
    return requests;
  }

  bool is_done(void* handle) override {
    auto* requests = static_cast<Requests*>(handle);
    int is_done = 0;
    MPI_Testall(static_cast<int>(requests->size()), requests->data(), &is_done,
                MPI_STATUSES_IGNORE);
    if (is_done) delete requests;
    return is_done;
  }

  int add_group(const std::vector<int>& ranks) override {
    MPI_Group all = MPI_GROUP_NULL, chosen = MPI_GROUP_NULL;
    MPI_Comm_group(channels_[0], &all);
    MPI_Group_incl(all, static_cast<int>(ranks.size()), ranks.data(), &chosen);
    MPI_Comm_create_group(channels_[0], chosen, 0, &groups_.emplace_back());
    MPI_Group_free(&chosen);
    MPI_Group_free(&all);
    return static_cast<int>(groups_.size()) - 1;
  }

  void finish() override {
    if (owns_mpi_) MPI_Finalize();
  }

  bool is_open() const override {
    int is_finalized = 0;
    MPI_Finalized(&is_finalized);
    return !is_finalized;
  }

  std::string version() const override {
    char details[MPI_MAX_LIBRARY_VERSION_STRING] = {};
    int length = 0;
    MPI_Get_library_version(details, &length);
    return {details, std::strcspn(details, ",\n")};
  }

 private:
  bool owns_mpi_;
  MPI_Comm channels_[2], messages_;
  std::vector<MPI_Comm> groups_;
};

}  // namespace
}  // namespace taper::detail

taper::detail::Transport* taper_open_transport() {
  int is_finalized = 0;
  MPI_Finalized(&is_finalized);
  return is_finalized ? nullptr : new taper::detail::MpiTransport;
}
