// NewHope's products, each fused with the transforms, rounding and packing around it.
//
// Layout   A team of N / 32 threads per row (transform.cuh). Products are taken in runs, in the order of the encodings.
// Bounds   A transform of noise is below 11q in size, where multiply() has room for 28q. A product of a uint16 and a
//          residue, or of two fields, is below 2^30.
// Secrets  All but a and t_hat. Branches and addresses depend only on the thread's position.
#include "core/ntt/jobs.h"
#include "core/ntt/mod12289.h"
#include "cuda/ntt/transform.cuh"

namespace torchkem::cuda {
namespace {

using namespace mod12289;

constexpr int kValues = 32;
constexpr int kMessageWords = kMessageBits / kValues;

template <int N>
using Team = ntt::Team<Transform<N>, N / kValues, kValues>;
using F = ntt::Field<kQ>;
using Part = int[kValues];

template <int N>
constexpr F::Factor kScale = F::factor(Transform<N>::kScale);

// x = Fwd(noise), unreduced.
template <int N>
__device__ __forceinline__ void fwd(const Team<N>& team, const int8_t* noise, Part& x) {
  team.read_reversed_comb(noise, x);
  team.forward(x);
  team.reverse(x);
}

// x = N * Inv(x * the packed polynomial), unreduced.
template <int N>
__device__ __forceinline__ void inv_of_product(const Team<N>& team, const uint8_t* packed, Part& x) {
  Part other;
  team.template decode<kFieldBits>(packed, other);
  TORCHKEM_UNROLL
  for (int c = 0; c < kValues; ++c) x[c] = F::reduce(x[c] * other[c]);
  team.reverse(x);
  team.inverse_unscaled(x);
  team.comb_to_run(x);
}

// s_hat = Fwd(s) in [0, q), and out = pack14(a * s_hat + Fwd(e)).
template <int N>
__device__ __forceinline__ void noisy_product(const Team<N>& team, const int16_t* a, const int8_t* s, const int8_t* e,
                                              Part& s_hat, uint8_t* out) {
  Part x, a_hat;
  fwd<N>(team, s, s_hat);
  TORCHKEM_UNROLL
  for (int& value : s_hat) value = F::residue(value);
  fwd<N>(team, e, x);
  team.template decode<16>(a, a_hat);
  TORCHKEM_UNROLL
  for (int c = 0; c < kValues; ++c) x[c] = F::residue(F::reduce(a_hat[c] * s_hat[c] + x[c]));
  team.template encode<kFieldBits>(x, out);
}

template <int N>
__global__ void __launch_bounds__(kBlock) ntt_key_product_12289(NttKeyProduct job, int64_t rows) {
  __shared__ typename Team<N>::Tile tiles[Team<N>::kPerBlock];
  Team<N> team(tiles);
  int64_t row = team.row(rows);

  Part s_hat;
  noisy_product<N>(team, job.a[row], job.s[row], job.e[row], s_hat, job.t_hat[row]);
  team.template encode<kFieldBits>(s_hat, job.s_hat[row]);
}

template <int N>
__global__ void __launch_bounds__(kBlock) ntt_encrypt_product_12289(NttEncryptProduct job, int64_t rows) {
  __shared__ typename Team<N>::Tile tiles[Team<N>::kPerBlock];
  Team<N> team(tiles);
  int64_t row = team.row(rows);

  Part x, e;
  noisy_product<N>(team, job.a[row], job.y[row], job.e[row], x, job.out[row]);
  inv_of_product<N>(team, job.t_hat[row], x);
  team.template decode<8>(job.e[row] + N, e);
  uint32_t message = load<uint32_t>(job.m[row], team.t % kMessageWords);
  TORCHKEM_UNROLL
  for (int c = 0; c < kValues; ++c) {
    int addend = static_cast<int8_t>(e[c]) + (message >> c & 1) * kHalfQ;
    x[c] = F::compress<kCompressedBits>(F::multiply(F::reduce(x[c] + N * addend), kScale<N>));
  }
  team.template encode<kCompressedBits>(x, job.out[row] + packed_bytes(N));
}

template <int N>
__global__ void __launch_bounds__(kBlock) ntt_decrypt_product_12289(NttDecryptProduct job, int64_t rows) {
  __shared__ typename Team<N>::Tile tiles[Team<N>::kPerBlock];
  Team<N> team(tiles);
  int64_t row = team.row(rows);

  Part x, v;
  team.template decode<kFieldBits>(job.c[row], x);
  team.template decode<kCompressedBits>(job.c[row] + packed_bytes(N), v);
  inv_of_product<N>(team, job.s_hat[row], x);
  uint32_t message = 0;
  TORCHKEM_UNROLL
  for (int c = 0; c < kValues; ++c) {
    int y = F::multiply(F::reduce(x[c] - N * F::decompress<kCompressedBits>(v[c])), kScale<N>);
    int distance = 2 * max(y, kHalfQ) - y - kHalfQ;  // |y - q/2|, which abs() would compute under a predicate
    TORCHKEM_UNROLL
    for (int apart = kMessageWords; apart < team.kThreads; apart *= 2) {
      distance += __shfl_xor_sync(kAllLanes, distance, apart);
    }
    message |= static_cast<uint32_t>(distance - threshold(N)) >> 31 << c;
  }
  if (team.t < kMessageWords) store(job.m[row], team.t, message);
}

// Kernels for n = 512 and 1024.
template <class Job>
void launch_length(void (*const (&kernels)[2])(Job, int64_t), const Mod12289<Job>& job, int64_t rows, Stream stream) {
  launch(kernels[job.n == 1024], rows * (job.n / kValues), kBlock, stream, static_cast<const Job&>(job), rows);
}

}  // namespace

template <>
void run(const Mod12289<NttKeyProduct>& job, int64_t rows, Stream stream) {
  launch_length({ntt_key_product_12289<512>, ntt_key_product_12289<1024>}, job, rows, stream);
}

template <>
void run(const Mod12289<NttEncryptProduct>& job, int64_t rows, Stream stream) {
  launch_length({ntt_encrypt_product_12289<512>, ntt_encrypt_product_12289<1024>}, job, rows, stream);
}

template <>
void run(const Mod12289<NttDecryptProduct>& job, int64_t rows, Stream stream) {
  launch_length({ntt_decrypt_product_12289<512>, ntt_decrypt_product_12289<1024>}, job, rows, stream);
}

}  // namespace torchkem::cuda
