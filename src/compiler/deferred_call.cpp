#include "compiler/deferred_call.h"

namespace taper::detail {

struct DeferredCalls::State {};

DeferredCalls::DeferredCalls() : state_(std::make_unique<State>()) {}
DeferredCalls::~DeferredCalls() = default;

void DeferredCalls::run(const std::function<void()>& body) { body(); }
int64_t DeferredCalls::program_count() const { return 0; }
std::string DeferredCalls::explain() const { return "The body ran in eager.\n"; }
void DeferredCalls::clear() {}

}  // namespace taper::detail
