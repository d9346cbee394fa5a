#include "bindings/common/torch_cuda.h"

#include <dlfcn.h>
#include <torch/headeronly/util/Exception.h>

#include <type_traits>

#include "bindings/common/call.h"

namespace torchkem::bindings {
namespace {

// A function of libtorch_cuda, or of a library that it loaded. Each of these returns 0 for success.
template <class... Parameters>
auto find(const char* name) {
  void* library = dlopen("libtorch_cuda.so", RTLD_NOW | RTLD_NOLOAD);
  void* function = library ? dlsym(library, name) : nullptr;
  STD_TORCH_CHECK(function, "torchkem: this build of torch does not provide ", name);
  return reinterpret_cast<int32_t (*)(Parameters...)>(function);
}

// The values of cuBLAS's enums, whose headers a CUDA compiler need not come with.
constexpr int kAsIs = 0, kTransposed = 1, kDefaultAlgorithm = -1;

struct Types {
  int operands, result, arithmetic;
};
constexpr Types kHalfToFloat = {2, 0, 68}, kInt8ToInt32 = {3, 10, 72};

// Not torch.bmm, whose precision follows process-wide settings.
template <class Gemm>
void run_gemm(const Gemm& gemm, int left_pitch, Types types) {
  static const auto get_handle = find<void**>("torch_get_current_cuda_blas_handle");
  static const auto multiply =
      find<void*, int, int, int, int, int, const void*, const void*, int, int, int64_t, const void*, int, int, int64_t,
           const void*, void*, int, int, int64_t, int, int, int>("cublasGemmStridedBatchedEx");
  cannot_replay();
  void* handle = nullptr;
  STD_TORCH_CHECK(get_handle(&handle) == 0, "torchkem: torch gave no cuBLAS handle");

  // cuBLAS is column-major, so it is asked for out^T = right * left^T.
  const std::remove_pointer_t<decltype(gemm.out)> one = 1, zero = 0;
  const int m = gemm.m, n = gemm.n, depth = gemm.depth;
  int status = multiply(handle, kTransposed, kAsIs, n, m, depth, &one,                          //
                        gemm.right, types.operands, depth, int64_t{n} * depth,                  //
                        gemm.left, types.operands, left_pitch, int64_t{m} * left_pitch, &zero,  //
                        gemm.out, types.result, n, int64_t{m} * n, gemm.batch, types.arithmetic, kDefaultAlgorithm);
  STD_TORCH_CHECK(status == 0, "torchkem: cuBLAS failed with status ", status);
}

}  // namespace

cuda::Stream current_stream(int32_t device) {
  static const auto get_stream = find<int32_t, cuda::Stream*>("aoti_torch_get_current_cuda_stream");
  cuda::Stream stream = nullptr;
  STD_TORCH_CHECK(get_stream(device, &stream) == 0, "torchkem: torch gave no CUDA stream");
  return stream;
}

void run_cublas(const HalfGemm& gemm) { run_gemm(gemm, gemm.depth, kHalfToFloat); }
void run_cublas(const ByteGemm& gemm) { run_gemm(gemm, gemm.left_pitch, kInt8ToInt32); }

}  // namespace torchkem::bindings
