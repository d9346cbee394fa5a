// ML-KEM's "tensor_core" engine: the products of mod3329.cu, with their transforms as matrix products.
//
// Layout   A warp per row (see tensor_core.cuh).
// Secrets  All but the matrix and t_hat. Branches and addresses depend only on the thread's position, and on rho.
#include "core/ntt/jobs.h"
#include "cuda/ntt/tensor_core.cuh"
#include "cuda/ntt/uniform.cuh"

namespace torchkem::cuda {
namespace {

using namespace mod3329;

// The fractional part of x / q, to 32 bits and within 2 of the last.
__device__ __forceinline__ uint32_t fraction(int x) {
  constexpr uint64_t kReciprocal = UINT64_MAX / kQ;
  constexpr int kLow = static_cast<int>(kReciprocal);
  return x * static_cast<uint32_t>((kReciprocal - kLow) >> 32) + __mulhi(x, kLow);
}

// A transformed vector. A pair (a0, a1) times its pair (b0, b1) is (a0 b0 + a1 b1 gamma, a0 b1 + a1 b0).
template <int K>
struct Vector {
  Run b[K];  // in [0, q)
  int b1_gamma[K][4];

  __device__ __forceinline__ void set(int j, const Sums& sums, const Twist& gamma) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) b[j][i] = sums.residue(i);
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) b1_gamma[j][i] = sums.times(2 * i + 1, gamma.low[i], gamma.high[i]);
  }

  // Adds MultiplyNTTs(a_j, b_j) (Algorithm 11) for each j. read(j, a) fetches values below 4096, so that is below 2^27.
  template <class Read>
  __device__ __forceinline__ void add_dot(Read read, Run& sums) const {
    TORCHKEM_UNROLL
    for (int j = 0; j < K; ++j) {
      Run a;
      read(j, a);
      TORCHKEM_UNROLL
      for (int i = 0; i < 8; i += 2) {
        sums[i] += a[i] * b[j][i] + a[i + 1] * b1_gamma[j][i / 2];
        sums[i + 1] += a[i] * b[j][i + 1] + a[i + 1] * b[j][i];
      }
    }
  }

  // ByteEncode_D(Compress_D(NTT^-1(that sum) + addend)).
  template <int D, class Read>
  __device__ __forceinline__ void finish(Read read, const Constants& inverse, Sums addend, Encoder& encoder,
                                         uint8_t* out) const {
    Run x = {};
    add_dot(read, x);
    TORCHKEM_UNROLL
    for (int& value : x) value -= kQ * __umulhi(value, UINT32_MAX / kQ);  // below 2q
    add_inverse(inverse, Packed(x), addend);
    // q is odd, so 2^D * x / q is at least 1 / 2q from a tie.
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) x[i] = (fraction(addend.value(i)) + (1u << (31 - D))) >> (32 - D);
    encoder.write<D>(x, out);
  }
};

// A matrix whose polynomials are `pitch` apart.
struct Matrix {
  const int16_t* entries;
  int pitch;

  // Reads entries first, first + step, ...
  __device__ __forceinline__ auto along(int first, int step) const {
    return [=, *this](int j, Run& a) {
      uint4 x = load<uint4>(entries + (first + j * step) * pitch, lane());
      const uint32_t pairs[4] = {x.x, x.y, x.z, x.w};
      TORCHKEM_UNROLL
      for (int i = 0; i < 8; ++i) a[i] = i % 2 ? pairs[i / 2] >> 16 : pairs[i / 2] & 0xffff;
    };
  }
};

__device__ __forceinline__ auto encoded(const uint8_t* vector) {
  return [vector](int j, Run& a) { decode<12>(vector + j * poly_bytes(12), a); };
}

__device__ __forceinline__ Sums transformed(const Constants& constants, const int8_t* noise, int index) {
  return forward<int8_t>(constants, Packed(load<uint2>(noise + index * kN, lane())));
}

__device__ __forceinline__ Sums as_sums(const int8_t* noise, int index) {
  uint2 bytes = load<uint2>(noise + index * kN, lane());
  Sums sums;
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) sums.low[i] = signed_byte(i < 4 ? bytes.x : bytes.y, i % 4);
  return sums;
}

template <int K>
__device__ __forceinline__ void product(const NttKeyProduct& job, int64_t row, Matrix a, Encoder& encoder) {
  const Constants constants = kTables.forward.mine();
  const Twist gamma = kTables.gamma.mine();
  Vector<K> s;
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) {
    s.set(j, transformed(constants, job.s[row], j), gamma);
    encoder.write<12>(s.b[j], job.s_hat[row] + j * poly_bytes(12));
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < K; ++i) {
    Sums t = transformed(constants, job.e[row], i);
    s.add_dot(a.along(i * K, 1), t.low);
    Run x;
    TORCHKEM_UNROLL
    for (int c = 0; c < 8; ++c) x[c] = F::from_fraction(fraction(t.value(c)));
    encoder.write<12>(x, job.t_hat[row] + i * poly_bytes(12));
  }
  job.copy_tail(row, lane(), kWarp);
}

template <int K>
__device__ __forceinline__ void product(const NttEncryptProduct& job, int64_t row, Matrix a, Encoder& encoder) {
  Constants constants = kTables.forward.mine();
  const Twist gamma = kTables.gamma.mine();
  Vector<K> y;
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) y.set(j, transformed(constants, job.y[row], j), gamma);

  constants = kTables.inverse.mine();
  TORCHKEM_UNROLL
  for (int i = 0; i < K; ++i) {
    y.template finish<du(K)>(a.along(i, K), constants, as_sums(job.e[row], i), encoder,
                             job.out[row] + i * poly_bytes(du(K)));
  }

  Sums addend = as_sums(job.e[row], K);
  int message = job.m[row][lane()];
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) addend.low[i] += (message >> i & 1) * kHalfQ;
  y.template finish<dv(K)>(encoded(job.t_hat[row]), constants, addend, encoder, job.out[row] + K * poly_bytes(du(K)));
}

template <int K>
__device__ __forceinline__ void product(const NttDecryptProduct& job, int64_t row, Matrix, Encoder& encoder) {
  const Constants constants = kTables.forward.mine();
  const Twist gamma = kTables.gamma.mine();
  Vector<K> u;
  Run x;
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) {
    decode<du(K)>(job.c[row] + j * poly_bytes(du(K)), x);
    TORCHKEM_UNROLL
    for (int& value : x) value = F::decompress<du(K)>(value);
    u.set(j, forward<uint8_t>(constants, Packed(x)), gamma);
  }

  // Compress_1 gives the same for s . u - v as for its negation.
  Sums less_v;
  decode<dv(K)>(job.c[row] + K * poly_bytes(du(K)), x);
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) less_v.low[i] = -F::decompress<dv(K)>(x[i]);
  u.template finish<1>(encoded(job.s_hat[row]), kTables.inverse.mine(), less_v, encoder, job.m[row]);
}

// A lane for each cache line.
template <class... T>
__device__ __forceinline__ void prefetch_row(int64_t row, const Rows<T>&... operands) {
  ((128 * lane() < operands.width ? prefetch_l2(operands[row] + 128 * lane()) : void()), ...);
}

__device__ __forceinline__ void prefetch(const NttKeyProduct& job, int64_t row) { prefetch_row(row, job.s, job.e); }

__device__ __forceinline__ void prefetch(const NttEncryptProduct& job, int64_t row) {
  prefetch_row(row, job.y, job.e, job.t_hat, job.m);
}

// Blocks to a multiprocessor, which bounds the registers.
template <int K, class Job>
constexpr int kBlocks = K == 4                                   ? 4
                        : std::is_same_v<Job, NttDecryptProduct> ? 8
                                                                 : 5;

template <int K, class Job>
__global__ void __launch_bounds__(kBlock, kBlocks<K, Job>) product_tensor_core(Job job, int64_t rows) {
  __shared__ Encoder encoders[kWarps];
  int warp = uniform_warp_in_block();
  int64_t row = int64_t{blockIdx.x} * kWarps + warp;
  if (row >= rows) return;
  Matrix a{};
  if constexpr (requires { job.a; }) a = {job.a[row], kN};
  product<K>(job, row, a, encoders[warp]);
}

// The matrix never leaves shared memory, and while some blocks' sponges fill the integer units, others multiply.
//
// Layout   A thread per entry of the matrix, for as many rows as a block can hold. Then a warp per row.
template <int K, class Job>
__global__ void __launch_bounds__(kUniformBlock, 6) seeded_product_tensor_core(OnTensorCores<Job> job, int64_t rows) {
  constexpr int kRows = kUniformBlock / (K * K);
  __shared__ Candidates<kN> entries[kUniformBlock];
  __shared__ Encoder encoders[kUniformBlock / kWarp];
  int warp = uniform_warp_in_block();
  int64_t first = int64_t{blockIdx.x} * kRows;
  int count = min(rows - first, int64_t{kRows}), mine = min(threadIdx.x, count * K * K - 1);
  for (int i = warp; i < count; i += kUniformBlock / kWarp) prefetch(job, first + i);
  entries[threadIdx.x].fill_vartime(job.rho[first + mine / (K * K)],
                                    ShakeStreams<kN>::uniform_tail(mine % K, mine / K % K, 0), kQ);
  __syncthreads();

#pragma unroll 1
  for (int i = warp; i < count; i += kUniformBlock / kWarp) {
    product<K>(job, first + i, {entries[i * K * K].kept, Candidates<kN>::kPitch}, encoders[warp]);
  }
}

template <int K, class Job>
void run_rank(const OnTensorCores<Job>& job, int64_t rows, Stream stream) {
  if constexpr (requires { job.a; }) {
    int64_t threads = ceil_div(rows, kUniformBlock / (K * K)) * kUniformBlock;
    if (job.rho.data) return launch(seeded_product_tensor_core<K, Job>, threads, kUniformBlock, stream, job, rows);
  }
  launch_warp_per_row<Job>(product_tensor_core<K, Job>, job, rows, stream);
}

template <class Job>
void run_any_rank(const OnTensorCores<Job>& job, int64_t rows, Stream stream) {
  (job.k == 2 ? run_rank<2, Job> : job.k == 3 ? run_rank<3, Job> : run_rank<4, Job>)(job, rows, stream);
}

}  // namespace

template <>
void run(const OnTensorCores<NttKeyProduct>& job, int64_t rows, Stream stream) {
  run_any_rank(job, rows, stream);
}

template <>
void run(const OnTensorCores<NttEncryptProduct>& job, int64_t rows, Stream stream) {
  run_any_rank(job, rows, stream);
}

template <>
void run(const OnTensorCores<NttDecryptProduct>& job, int64_t rows, Stream stream) {
  run_any_rank(job, rows, stream);
}

}  // namespace torchkem::cuda
