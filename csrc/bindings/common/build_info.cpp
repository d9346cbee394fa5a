// torchkem._build_info: how the library was compiled. It needs no torch, but is tied to one Python version.
#include <pybind11/pybind11.h>

PYBIND11_MODULE(_build_info, module) {
#ifdef __clang__
  module.attr("compiler") = "clang " __clang_version__;
#else
  module.attr("compiler") = "gcc " __VERSION__;
#endif
  module.attr("cuda_architectures") = TORCHKEM_CUDA_ARCHITECTURES;
}
