#include "dispatch/primitive_observer.h"

namespace taper::detail {

constinit thread_local PrimitiveObserver* primitive_observer = nullptr;

}  // namespace taper::detail
