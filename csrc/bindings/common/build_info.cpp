// How this library was built, and which of its CPU levels is in use.
#include <string>

#include "bindings/common/call.h"

namespace torchkem::bindings::build_info_ops {
namespace {

std::string cpu_level() { return cpu::level_name(); }

#ifdef __clang__
std::string compiler() { return "clang " __clang_version__; }
#else
std::string compiler() { return "gcc " __VERSION__; }
#endif

// Both are empty in a build for the CPU alone.
std::string nvcc_version() { return TORCHKEM_NVCC; }
std::string cuda_architectures() { return TORCHKEM_CUDA_ARCHITECTURES; }

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchkem, CompositeExplicitAutograd, library) {
  TORCHKEM_OP(cpu_level);
  TORCHKEM_OP(compiler);
  TORCHKEM_OP(nvcc_version);
  TORCHKEM_OP(cuda_architectures);
}

}  // namespace torchkem::bindings::build_info_ops
