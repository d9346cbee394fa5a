#include "cuda/convolve/engines.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kMaxThreads = 1024;
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ == 1000
constexpr int kBlocksAtOnce = 2;
#else
constexpr int kBlocksAtOnce = 1;  // a multiprocessor of most other GPUs holds 1,536 threads
#endif

// The "int32" engine: the schoolbook method, as the baseline for the others.
//
// Layout   A block per polynomial of the result and a thread per coefficient, with a and B in shared memory.
// Exact    A 32-bit Sum wraps, which suits a power of two. Any other q takes a 64-bit one, of terms below 2^32.
// Secrets  a, b and out. Branches and addresses depend only on sizes and the thread's position.
template <class Sum>
__global__ void __launch_bounds__(kMaxThreads, kBlocksAtOnce) convolve_int32(ConvolveInt32 job, Divider by_height) {
  __shared__ alignas(16) uint32_t a[kMaxConvolution];
  __shared__ uint32_t extended[2 * kMaxConvolution];
  uint32_t row = by_height(blockIdx.x);
  int line = blockIdx.x - row * job.height, n = job.n;
  uint32_t* B = extended + n;
  uint8_t* out = job.out.poly(row, line);

  for (int column = 0; column < job.depth; ++column) {
    auto b = [&](int j) { return job.b_value(job.b.residue(job.b.poly(row, column), j)); };
    __syncthreads();
    for (int j = threadIdx.x; j < n; j += blockDim.x) {
      int value = b(j), wrapped = job.ring.wrap(value, job.ring.linear ? b((j ? j : n) - 1) : 0);
      a[j] = job.a.residue(job.a.poly(row, job.entry(line, column)), j);
      B[j] = job.q.reduce_signed(j == 0 && job.ring.linear ? wrapped : value);
      B[j - n] = job.q.reduce_signed(wrapped);
    }
    __syncthreads();

    for (int k = threadIdx.x; k < job.out.pitch; k += blockDim.x) {
      Sum sum = 0;
      if (k < n) {
        if (column > 0) sum = job.out.get(out, k);
#pragma unroll 16
        for (int j = 0; j < n; ++j) sum += Sum{a[j]} * B[k - j];
      }
      job.out.put(out, k, job.q.reduce_long(sum));
    }
  }
  if (!job.ring.linear) return;
  __syncthreads();
  if (threadIdx.x == 0) correct_constant_term(job, row, line);
}

}  // namespace

template <>
void run(const ConvolveInt32& job, int64_t rows, Stream stream) {
  int block = padded(job.n) <= kMaxThreads ? padded(job.n) : padded(job.n) / 2;
  launch(job.q.power_of_two ? convolve_int32<uint32_t> : convolve_int32<uint64_t>, rows * job.height * block, block,
         stream, job, Divider::by(job.height));
}

}  // namespace torchkem::cuda
