// The jobs on matrices that go entry by entry.
//
// Layout   A thread per octet: eight consecutive entries of the output or, in Pack, of the sequence.
// Secrets  Every entry. Branches and addresses depend only on sizes, alignment and the thread's position.
#include "core/matrices/jobs.h"
#include "cuda/common/warp.cuh"

namespace torchkem::cuda {
namespace {

using namespace matrix;

// Four pairs of 16-bit entries.
struct Pairs {
  uint32_t of[4];

  static __device__ __forceinline__ Pairs read(const int16_t* from) {
    uint4 x = load<uint4>(from);
    return {x.x, x.y, x.z, x.w};
  }

  // f(0) ... f(count - 1), then zeros.
  template <class F>
  static __device__ __forceinline__ Pairs make(int count, F f) {
    Pairs pairs{};
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) pairs.of[i / 2] |= (i < count ? f(i) & 0xffffu : 0) << i % 2 * 16;
    return pairs;
  }

  __device__ __forceinline__ uint32_t operator[](int i) const { return of[i / 2] >> i % 2 * 16 & 0xffff; }
  __device__ __forceinline__ void write(int16_t* to) const { store(to, 0, uint4{of[0], of[1], of[2], of[3]}); }

  // Writes the low bytes.
  __device__ __forceinline__ void write(int8_t* to) const {
    store(to, 0, uint2{__byte_perm(of[0], of[1], 0x6420), __byte_perm(of[2], of[3], 0x6420)});
  }
};

__device__ __forceinline__ void compute(const Residues& job, int64_t row, int first) {
  Pairs::make(8, [&](int i) { return job.of(load<uint64_t>(job.in[row], first + i)); }).write(job.out[row] + first);
}

template <class T>
__device__ __forceinline__ void compute(const Sample<T>& job, int64_t row, int first) {
  const Layout& layout = job.layout;
  int line = layout.by_pitch(first), at = first - line * layout.pitch(), count = layout.length - at;
  const int16_t* from = job.words[row] + layout.number(line, at);
  int step = layout.transposed ? layout.lines : 1;
  bool whole = step == 1 && count >= 8 && reinterpret_cast<uintptr_t>(from) % 16 == 0;
  Pairs words = whole ? Pairs::read(from) : Pairs::make(count, [&](int i) { return from[i * step]; }), noise{};

  // Two words at a time. Adding 2^15 - 1 - threshold sets bit 15 of the halves that are above the threshold.
  TORCHKEM_UNROLL
  for (int t = 0; t < Sample<T>::kMaxThresholds; ++t) {
    if (t >= job.count) break;
    uint32_t room = (0x7fff - job.thresholds[t]) * 0x10001;
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) noise.of[i] += (((words.of[i] >> 1 & 0x7fff7fff) + room) & 0x80008000) >> 15;
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i) {
    uint32_t negated = noise.of[i] & (words.of[i] & 0x10001) * 0xffff;
    noise.of[i] = (noise.of[i] + 0x80008000 - 2 * negated) ^ 0x80008000;  // the offset keeps the halves apart
  }
  noise.write(job.out[row] + first);
}

__device__ __forceinline__ void compute(const Unpack& job, int64_t row, int first) {
  const Layout& layout = job.layout;
  int line = layout.by_pitch(first), at = first - line * layout.pitch(), last = job.in.width - 1;
  const uint8_t* in = job.in[row];
  auto field = [&](int i) {
    int bit = layout.number(line, at + i) * job.bits, byte = bit >> 3;
    uint32_t window = in[byte] << 24 | in[min(byte + 1, last)] << 16;
    if (job.bits != 16) window |= in[min(byte + 2, last)] << 8;
    return window << (bit & 7) >> (32 - job.bits);
  };
  Pairs::make(layout.length - at, field).write(job.out[row] + first);
}

// An octet makes `bits` whole bytes, which its warp collects and writes together.
__device__ __forceinline__ void compute(const Pack& job, int64_t row, int first) {
  __shared__ Mirror<16 * kWarp> mirrors[kWarps];
  const Layout& layout = job.layout;
  const int16_t* in = job.in[row];
  int count = layout.entries() - first;
  bool whole = !layout.transposed && layout.length % 8 == 0 && count >= 8;
  Pairs entries = whole ? Pairs::read(in + layout.offset(first))
                        : Pairs::make(count, [&](int i) { return in[layout.offset(first + i)]; });

  uint64_t halves[2] = {};
  TORCHKEM_UNROLL
  for (int i = 0; i < 8; ++i) halves[i / 4] = halves[i / 4] << job.bits | (entries[i] & ((1 << job.bits) - 1));
  auto string = (static_cast<unsigned __int128>(halves[0]) << 4 * job.bits | halves[1]) << (128 - 8 * job.bits);

  int start = (first / 8 - lane()) * job.bits;
  Mirror<16 * kWarp>& mirror = mirrors[warp_in_block()];
  uint8_t *out = job.out[row] + start, *mine = mirror.of(out) + lane() * job.bits;
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) {
    if (i < job.bits) mine[i] = string >> (120 - 8 * i);
  }
  mirror.flush(out, min(kWarp * job.bits, job.out.width - start));
}

__device__ __forceinline__ void compute(const SplitBytes& job, int64_t row, int first) {
  constexpr int kLargest = 127 + 256 * 127;
  Pairs wide = first < job.wide.width ? Pairs::read(job.wide[row] + first) : Pairs{};
  Pairs low = Pairs::make(8, [&](int i) { return wide[i] - (job.modulus.value & int(kLargest - wide[i]) >> 31); });
  low.write(job.out[row] + first);
  Pairs::make(8, [&](int i) { return (low[i] + 128) >> 8; }).write(job.out[row] + job.out.width / 2 + first);
}

__device__ __forceinline__ void compute(const JoinBytes& job, int64_t row, int first) {
  const Product& product = job.product;
  const Modulus& modulus = product.modulus;
  int line = job.by_pitch(first), at = first - line * pitch_of(product.wide_lines);
  Pairs out{};
  if (at < product.wide_lines) {
    const int32_t* sums = job.sums + (row * product.small_lines + line) * 2 * job.half + at;
    uint32_t low[8], high[8];
    load_words<8>(sums, low);
    load_words<8>(sums + job.half, high);
    Pairs addend = product.addend.data ? Pairs::read(product.addend[row] + first) : Pairs{};
    out = Pairs::make(product.wide_lines - at, [&](int i) {
      return modulus.reduce_signed(low[i] + 256 * modulus.reduce_signed(high[i]) + product.scale * addend[i]);
    });
  }
  out.write(product.out[row] + first);
}

template <class Job>
__global__ void __launch_bounds__(kBlock)
    by_octets(const __grid_constant__ Job job, int64_t total, int octets, Divider by_row) {
  if (thread_index() >= total) return;
  int index = thread_index(), row = by_row(index);
  compute(job, row, 8 * (index - row * octets));
}

template <class Job>
void run_by_octets(const Job& job, int64_t rows, int octets, Stream stream) {
  launch(by_octets<Job>, rows * octets, kBlock, stream, job, rows * octets, octets, Divider::by(octets));
}

}  // namespace

template <>
void run(const Residues& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, job.out.width / 8, stream);
}

template <>
void run(const Sample<int8_t>& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, job.out.width / 8, stream);
}

template <>
void run(const Sample<int16_t>& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, job.out.width / 8, stream);
}

template <>
void run(const Unpack& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, job.out.width / 8, stream);
}

template <>
void run(const Pack& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, ceil_div(job.layout.entries(), 8 * kWarp) * kWarp, stream);
}

template <>
void run(const SplitBytes& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, job.out.width / 16, stream);
}

template <>
void run(const JoinBytes& job, int64_t rows, Stream stream) {
  run_by_octets(job, rows, job.product.out.width / 8, stream);
}

}  // namespace torchkem::cuda
