// What this library runs on.
#include <string>

#include "bindings/common/call.h"

namespace torchkem::bindings {
namespace {

std::string cpu_level() { return cpu::level_name(); }

bool has_cuda() {
#ifdef TORCHKEM_CUDA
  return true;
#else
  return false;
#endif
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchkem, CompositeExplicitAutograd, library) {
  TORCHKEM_OP(cpu_level);
  TORCHKEM_OP(has_cuda);
}

}  // namespace torchkem::bindings
