// ML-KEM's "ntt" engine: its matrix-vector products, each fused with the transforms, rounding and packing around it.
//
// Layout   A team of 16 threads per row (see transform.cuh).
// Bounds   An unscaled inverse is below 160q, and what is added to it below 136q, so the last multiply() is exact.
// Secrets  All but the matrix and t_hat. Branches and addresses depend only on the thread's position.
#include "core/ntt/jobs.h"
#include "core/ntt/mod3329.h"
#include "cuda/ntt/transform.cuh"

namespace torchkem::cuda {
namespace {

using namespace mod3329;
using Team = ntt::Team<Transform, 16, 16>;
using F = Team::F;
using Part = Team::Part;

constexpr F::Factor kScale = F::factor(Transform::kScale);

// The sum over j of MultiplyNTTs(a_j, b[j]) (Algorithm 11), in (-q/4, 5q/4). read(j, a) fetches the run of a_j.
// With a below 4096 and |b| below 8q, the 2K terms of a sum stay below 2^30.
template <int K, class Read>
__device__ __forceinline__ void dot(const Team& team, Read read, const Part (&b)[K], Part& out) {
  int high[8] = {};
  TORCHKEM_UNROLL
  for (int& x : out) x = 0;
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) {
    Part a;
    read(j, a);
    TORCHKEM_UNROLL
    for (int i = 0; i < 16; i += 2) {
      out[i] += a[i] * b[j][i];
      out[i + 1] += a[i] * b[j][i + 1] + a[i + 1] * b[j][i];
      high[i / 2] += a[i + 1] * b[j][i + 1];
    }
  }
  TORCHKEM_UNROLL
  for (int pair = 0; pair < 8; ++pair) {
    // Neighbouring pairs are reduced by x^2 - zeta and x^2 + zeta.
    int wrapped = F::multiply(F::reduce(high[pair]), ntt::kZetas<Transform>.of[64 + 4 * team.t + pair / 2]);
    out[2 * pair] = F::reduce(out[2 * pair] + (pair % 2 ? -wrapped : wrapped));
    out[2 * pair + 1] = F::reduce(out[2 * pair + 1]);
  }
}

template <int K>
__device__ __forceinline__ void transform_noise(const Team& team, const int8_t* noise, Part (&out)[K]) {
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) team.read_comb(noise + j * kN, out[j]);
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) team.forward(out[j]);
}

template <int K>
__global__ void __launch_bounds__(kBlock) ntt_key_product(NttKeyProduct job, int64_t rows) {
  __shared__ Team::Tile tiles[Team::kPerBlock];
  Team team(tiles);
  int64_t row = Team::row(rows);

  Part s[K];
  transform_noise(team, job.s[row], s);
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) {
    TORCHKEM_UNROLL
    for (int& x : s[j]) x = F::residue(x);
    team.encode<12>(s[j], job.s_hat[row] + j * poly_bytes(12));
  }

#pragma unroll 1
  for (int i = 0; i < K; ++i) {
    Part t, e;
    team.read_comb(job.e[row] + i * kN, e);
    dot(team, [&](int j, Part& a) { team.decode<16>(job.a[row] + (i * K + j) * kN, a); }, s, t);
    team.forward(e);
    TORCHKEM_UNROLL
    for (int c = 0; c < 16; ++c) t[c] = F::residue(t[c] + e[c]);
    team.encode<12>(t, job.t_hat[row] + i * poly_bytes(12));
  }
  job.copy_tail(row, team.t, Team::kThreads);
}

// ByteEncode_D(Compress_D(NTT^-1(x) + noise + Decompress_1(message))), given this thread's 16 message bits.
template <int D>
__device__ __forceinline__ void finish(const Team& team, Part& x, const int8_t* noise, uint32_t message, uint8_t* out) {
  Part e;
  team.decode<8>(noise, e);
  team.inverse_unscaled(x);
  team.comb_to_run(x);
  TORCHKEM_UNROLL
  for (int c = 0; c < 16; ++c) {
    int addend = static_cast<int8_t>(e[c]) + (message >> c & 1) * kHalfQ;
    x[c] = F::compress<D>(F::multiply(x[c] + 128 * addend, kScale));
  }
  team.encode<D>(x, out);
}

template <int K>
__global__ void __launch_bounds__(kBlock) ntt_encrypt_product(NttEncryptProduct job, int64_t rows) {
  __shared__ Team::Tile tiles[Team::kPerBlock];
  Team team(tiles);
  int64_t row = Team::row(rows);

  Part y[K], x;
  transform_noise(team, job.y[row], y);

#pragma unroll 1
  for (int i = 0; i < K; ++i) {
    dot(team, [&](int j, Part& a) { team.decode<16>(job.a[row] + (j * K + i) * kN, a); }, y, x);
    finish<du(K)>(team, x, job.e[row] + i * kN, 0, job.out[row] + i * poly_bytes(du(K)));
  }

  dot(team, [&](int j, Part& t) { team.decode<12>(job.t_hat[row] + j * poly_bytes(12), t); }, y, x);
  finish<dv(K)>(team, x, job.e[row] + K * kN, load<uint16_t>(job.m[row], team.t), job.out[row] + K * poly_bytes(du(K)));
}

template <int K>
__global__ void __launch_bounds__(kBlock) ntt_decrypt_product(NttDecryptProduct job, int64_t rows) {
  __shared__ Team::Tile tiles[Team::kPerBlock];
  Team team(tiles);
  int64_t row = Team::row(rows);

  Part u[K], v, w;
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) team.decode<du(K)>(job.c[row] + j * poly_bytes(du(K)), u[j]);
  TORCHKEM_UNROLL
  for (int j = 0; j < K; ++j) {
    TORCHKEM_UNROLL
    for (int& x : u[j]) x = F::decompress<du(K)>(x);
    team.run_to_comb(u[j]);
    team.forward(u[j]);
  }

  dot(team, [&](int j, Part& s) { team.decode<12>(job.s_hat[row] + j * poly_bytes(12), s); }, u, w);
  team.decode<dv(K)>(job.c[row] + K * poly_bytes(du(K)), v);
  team.inverse_unscaled(w);
  team.comb_to_run(w);
  TORCHKEM_UNROLL
  for (int c = 0; c < 16; ++c) w[c] = F::compress<1>(F::multiply(128 * F::decompress<dv(K)>(v[c]) - w[c], kScale));
  team.encode<1>(w, job.m[row]);
}

// Kernels for ranks 2, 3 and 4.
template <class Job>
void launch_rank(void (*const (&kernels)[3])(Job, int64_t), const Job& job, int64_t rows, Stream stream) {
  launch(kernels[job.k - 2], rows * Team::kThreads, kBlock, stream, job, rows);
}

}  // namespace

template <>
void run(const NttKeyProduct& job, int64_t rows, Stream stream) {
  launch_rank({ntt_key_product<2>, ntt_key_product<3>, ntt_key_product<4>}, job, rows, stream);
}

template <>
void run(const NttEncryptProduct& job, int64_t rows, Stream stream) {
  launch_rank({ntt_encrypt_product<2>, ntt_encrypt_product<3>, ntt_encrypt_product<4>}, job, rows, stream);
}

template <>
void run(const NttDecryptProduct& job, int64_t rows, Stream stream) {
  launch_rank({ntt_decrypt_product<2>, ntt_decrypt_product<3>, ntt_decrypt_product<4>}, job, rows, stream);
}

}  // namespace torchkem::cuda
