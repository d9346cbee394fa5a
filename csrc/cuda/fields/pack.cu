// Values to and from strings of bit fields.
//
// Layout   A warp per row. Byte rows start anywhere, so they pass through a Mirror in shared memory.
// Secrets  Both sides. Branches and addresses depend only on sizes and alignment.
#include <array>
#include <utility>

#include "core/fields/jobs.h"
#include "cuda/common/move.cuh"
#include "cuda/fields/octets.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kPiece = 1024;  // fields that a warp moves at a time
using FieldBytes = Mirror<2 * kPiece>;

template <int Bits>
__global__ void __launch_bounds__(kBlock, 12) pack_bits(PackBits job, int64_t rows) {
  __shared__ FieldBytes mirrors[kWarps];
  __shared__ Mirror<kPiece> less_mirrors[kWarps];
  int64_t row = warp_index();
  if (row >= rows) return;
  FieldBytes& mirror = mirrors[warp_in_block()];
  Mirror<kPiece>& less_mirror = less_mirrors[warp_in_block()];
  auto rounded = [&, offset = job.offset * 0x10001u](uint32_t pair) {
    return __vadd2(pair, offset) >> job.shift & ((1u << Bits) - 1) * 0x10001;
  };
  auto two = [&](uint32_t pair) { return (pair & 0xffff) | pair >> 16 << Bits; };
  auto four = [&](uint32_t low, uint32_t high) { return two(low) | uint64_t{two(high)} << 2 * Bits; };

#pragma unroll 1
  for (int done = 0; done < job.count; done += kPiece) {
    int count = min(job.count - done, kPiece);
    const int16_t* a = job.a[row] + done;
    const uint8_t* less = job.less[row] + done / 8 * job.less_bits;
    uint8_t *piece = job.out[row] + done / 8 * Bits, *bytes = mirror.of(piece);
    uint4 next = load<uint4>(a, min(lane(), (count - 1) >> 3));
    if (job.less_bits) less_mirror.fetch(less, ceil_div(count * job.less_bits, 8));

#pragma unroll 1
    for (int octet = lane(); 8 * octet < count; octet += kWarp) {
      uint4 x = next;
      if (8 * (octet + kWarp) < count) next = load<uint4>(a, octet + kWarp);
      if (job.less_bits) {
        uint4 y = unpack_octet(job.less_bits,
                               [&](int bit) { return less_mirror.bits_at(less, 8 * octet * job.less_bits + bit); });
        auto minus = [&](uint32_t pair, uint32_t fields) { return __vsub2(pair, fields << job.less_shift()); };
        x = {minus(x.x, y.x), minus(x.y, y.y), minus(x.z, y.z), minus(x.w, y.w)};
      }
      x = first_values({rounded(x.x), rounded(x.y), rounded(x.z), rounded(x.w)}, count - 8 * octet);
      // Eight fields fill exactly Bits bytes.
      uint64_t low = four(x.x, x.y), high = four(x.z, x.w);
      uint64_t fields[2] = {low | high << 1 << (4 * Bits - 1), high >> (64 - 4 * Bits)};
      TORCHKEM_UNROLL
      for (int i = 0; i < Bits; ++i) bytes[octet * Bits + i] = fields[i / 8] >> i % 8 * 8;
    }
    mirror.flush(piece, ceil_div(count * Bits, 8));
    __syncwarp();
  }
  if (job.tail.width) move(job.out[row] + job.out.width - job.tail.width, job.tail[row], job.tail.width);
}

template <int... Smaller>
auto pack_kernel(int bits, std::integer_sequence<int, Smaller...>) {
  return std::array{pack_bits<Smaller + 1>...}[bits - 1];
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

}  // namespace

template <>
void run(const PackBits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(pack_kernel(job.bits, std::make_integer_sequence<int, 16>{}), job, rows, stream);
}

template <>
void run(const UnpackBits& job, int64_t rows, Stream stream) {
  launch_warp_per_row(unpack_bits, job, rows, stream);
}

}  // namespace torchkem::cuda
