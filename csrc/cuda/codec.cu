// Polynomials to and from bytes.
//
// Layout   A warp per row. Byte rows start anywhere, so they pass through a Mirror in shared memory.
// Secrets  Both sides, except in fields_below. Branches and addresses depend only on sizes and alignment.
#include "cuda/fields.cuh"
#include "cuda/ternary.cuh"

namespace torchkem::cuda {
namespace {

using TritBytes = Mirror<ceil_div(kMaxCoefficients, 5)>;

constexpr int kPiece = 1024;  // fields that a warp moves at a time
using FieldBytes = Mirror<2 * kPiece>;

__global__ void pack_trits(PackTrits job, int64_t rows) {
  __shared__ TritBytes mirrors[kWarps];
  __shared__ alignas(16) int16_t all_digits[kWarps][kMaxCoefficients + 8];
  int64_t row = warp_index();
  if (row >= rows) return;
  int16_t* digits = all_digits[warp_in_block()];
  for_each_octet(job.n, [&](int first) { store(digits + first, 0, load<uint4>(job.a[row] + first)); });
  __syncwarp();

  TritBytes& mirror = mirrors[warp_in_block()];
  for (int i = lane(); i < job.out.width; i += kWarp) {
    int byte = 0;
    TORCHKEM_UNROLL
    for (int j = 4; j >= 0; --j) byte = 3 * byte + (5 * i + j < job.n - 1 ? digit_of<int>(digits[5 * i + j]) : 0);
    mirror.of(job.out[row])[i] = byte;
  }
  mirror.flush(job.out[row], job.out.width);
}

__global__ void unpack_trits(UnpackTrits job, int64_t rows) {
  __shared__ alignas(16) int16_t all_values[kWarps][kMaxCoefficients + 8];
  int64_t row = warp_index();
  if (row >= rows) return;
  int16_t* values = all_values[warp_in_block()];
  for (int i = lane(); i < job.in.width; i += kWarp) {
    int rest = job.in[row][i];
    TORCHKEM_UNROLL
    for (int j = 0; j < 5; ++j, rest = third(rest)) values[5 * i + j] = value_of(mod3(rest));
  }
  __syncwarp();
  for_each_octet(job.n, [&](int first) { Octet::read(values, first).write(job.out[row], first, job.n - 1); });
}

__global__ void pack_bits(PackBits job, int64_t rows) {
  __shared__ FieldBytes mirrors[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  FieldBytes& mirror = mirrors[warp_in_block()];
  const int bits = job.bits;
  auto rounded = [&, offset = job.offset * 0x10001u, mask = ((1u << bits) - 1) * 0x10001](uint32_t pair) {
    return __vadd2(pair, offset) >> job.shift & mask;
  };
  auto two = [&](uint32_t pair) { return (pair & 0xffff) | pair >> 16 << bits; };
  auto four = [&](uint32_t low, uint32_t high) { return two(low) | uint64_t{two(high)} << 2 * bits; };

#pragma unroll 1
  for (int done = 0; done < job.count; done += kPiece) {
    int count = min(job.count - done, kPiece);
    const int16_t* a = job.a[row] + done;
    uint8_t *piece = job.out[row] + done / 8 * bits, *bytes = mirror.of(piece);
#pragma unroll 1
    for (int octet = lane(); 8 * octet < count; octet += kWarp) {
      uint4 x = load<uint4>(a, octet);
      x = first_values({rounded(x.x), rounded(x.y), rounded(x.z), rounded(x.w)}, count - 8 * octet);
      // Eight fields fill exactly `bits` bytes.
      uint64_t low = four(x.x, x.y), high = four(x.z, x.w);
      uint64_t fields[2] = {low | high << 1 << (4 * bits - 1), high >> (64 - 4 * bits)};
      TORCHKEM_UNROLL
      for (int i = 0; i < 16; ++i) {
        if (i < bits) bytes[octet * bits + i] = fields[i / 8] >> i % 8 * 8;
      }
    }
    mirror.flush(piece, ceil_div(count * bits, 8));
    __syncwarp();
  }
}

__global__ void unpack_bits(UnpackBits job, int64_t rows) {
  __shared__ FieldBytes mirrors[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  FieldBytes& mirror = mirrors[warp_in_block()];
  int16_t* out = job.out[row];
  uint32_t sums = 0;

#pragma unroll 1
  for (int done = 0; done < job.out.width; done += kPiece) {
    int count = min(job.count - done, kPiece);
    const uint8_t* piece = job.in[row] + done / 8 * job.bits;
    mirror.fetch(piece, ceil_div(count * job.bits, 8));
#pragma unroll 1
    for (int first = 8 * lane(); first < min(job.out.width - done, kPiece); first += 8 * kWarp) {
      uint4 x = unpack_octet(job.bits, [&](int bit) { return mirror.bits_at(piece, first * job.bits + bit); });
      x = first_values(x, count - first);
      sums = __vadd2(__vadd2(sums, __vadd2(x.x, x.y)), __vadd2(x.z, x.w));
      store(out + done + first, 0, x);
    }
    __syncwarp();
  }
  if (!job.zero_sum) return;
  uint32_t sum = __reduce_add_sync(kAllLanes, sums + (sums >> 16));
  if (lane() == 0) out[job.count] = -sum & ((1 << job.bits) - 1);
}

__global__ void fields_below(FieldsBelow job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  uint32_t largest = 0;
  for (int i = 3 * lane(); i < job.fields.width / 4; i += 3 * kWarp) {
    uint32_t words[4] = {};
    TORCHKEM_UNROLL
    for (int j = 0; j < 3; ++j) words[j] = load<uint32_t>(job.fields[row], i + j);
    TORCHKEM_UNROLL
    for (int bit = 0; bit < 96; bit += 12) {
      largest = max(largest, __funnelshift_r(words[bit / 32], words[bit / 32 + 1], bit) & 0xfff);
    }
  }
  largest = __reduce_max_sync(kAllLanes, largest);
  if (lane() == 0) *job.out[row] = largest < job.bound;
}

}  // namespace

template <>
void run(const PackTrits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(pack_trits, job, rows, stream);
}

template <>
void run(const UnpackTrits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(unpack_trits, job, rows, stream);
}

template <>
void run(const PackBits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(pack_bits, job, rows, stream);
}

template <>
void run(const UnpackBits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(unpack_bits, job, rows, stream);
}

template <>
void run(const FieldsBelow& job, int64_t rows, Stream stream) {
  launch_warp_per_row(fields_below, job, rows, stream);
}

}  // namespace torchkem::cuda
