// AES-GCM over records: AES bitsliced, and the hash by integer products.
//
// Layout   A team of 1 to 32 lanes per message: as few as keep the GPU busy, since a lane with no batch is idle. A lane
//          makes a batch of eight keystream blocks at a time, and the first batch starts with H and the tag's mask.
//          Of a team of n, lane l hashes every nth block by Horner's rule in H^n, ending with the block that needs
//          H^(l + 1).
// Opening  Another process may change the ciphertext. So the hash copies it to the output, where it is decrypted.
// Secrets  The key, the plaintext, and whether a record is authentic. Branches and addresses depend only on lengths
//          and alignment.
#include <algorithm>

#include "core/ciphers/aes.h"
#include "core/ciphers/ghash.h"
#include "core/common/select.h"
#include "cuda/ciphers/aes_gcm.cuh"
#include "cuda/common/move.cuh"

namespace torchkem::cuda {
namespace {

using ghash::Element;

constexpr int64_t kBusyThreads = 1 << 16;
constexpr int kFirstCounter = 2;  // of the text

__host__ __device__ int batches_for(int size) { return ceil_div(size + 16 * kFirstCounter, 16 * aes::kBatch); }

// A block that starts `shift` bytes into an aligned word has three whole words, and four bytes around them. This is
// where byte i of the first word lies or, if that is before the block, byte i of the fifth.
__device__ __forceinline__ int edge_byte(int i, int shift) { return (i - shift) & 15; }

// Only the first `count` bytes of the block lie in memory, if that is below 16. The others read as zeros.
__device__ __forceinline__ uint4 read_block(const uint8_t* from, int count) {
  if (count >= 16 && reinterpret_cast<uintptr_t>(from) % 16 == 0) return load<uint4>(from);
  uint32_t words[4] = {};
  int shift = count >= 16 ? reinterpret_cast<uintptr_t>(from) % 4 : 0;
  if (count >= 16) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      words[0] |= uint32_t{from[edge_byte(i, shift)]} << 8 * i;
      if (i > 0) words[i] = load<uint32_t>(from - shift, i);
    }
  } else {
    TORCHKEM_UNROLL
    for (int i = 0; i < 15; ++i) {
      if (i < count) words[i / 4] |= uint32_t{from[i]} << i % 4 * 8;
    }
  }
  auto word = [&](int i) { return __funnelshift_r(words[i], words[(i + 1) % 4], 8 * shift); };
  return {word(0), word(1), word(2), word(3)};
}

__device__ __forceinline__ void write_block(uint8_t* to, int count, uint4 block) {
  if (count >= 16 && reinterpret_cast<uintptr_t>(to) % 16 == 0) return store(to, 0, block);
  uint32_t words[4] = {block.x, block.y, block.z, block.w};
  if (count >= 16) {
    int shift = reinterpret_cast<uintptr_t>(to) % 4;
    auto word = [&](int i) { return __funnelshift_l(words[(i + 3) % 4], words[i], 8 * shift); };
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      to[edge_byte(i, shift)] = word(0) >> 8 * i;
      if (i > 0) store(to - shift, i, word(i));
    }
  } else {
    TORCHKEM_UNROLL
    for (int i = 0; i < 15; ++i) {
      if (i < count) to[i] = words[i / 4] >> i % 4 * 8;
    }
  }
}

__device__ __forceinline__ Element element_of(uint4 block) {
  return ghash::element(uint64_t{block.y} << 32 | block.x, uint64_t{block.w} << 32 | block.z);
}

__device__ __forceinline__ uint4 block_of(Element x) {
  auto word = [&](int i) { return swap_bytes(static_cast<uint32_t>(x >> (96 - 32 * i))); };
  return {word(0), word(1), word(2), word(3)};
}

struct Team {
  int size, member;
  unsigned lanes;

  __device__ explicit Team(int size)
      : size(size), member(lane() & (size - 1)), lanes(kAllLanes >> (kWarp - size) << (lane() - member)) {}

  __device__ __forceinline__ Element from(int source, Element x) const {
    auto half = [&](uint64_t value) { return __shfl_sync(lanes, value, source, size); };
    return Element{half(x >> 64)} << 64 | half(x);
  }
};

// GHASH, in every lane of the team. With Keep, `copy` gets the text as it was hashed.
template <bool Keep>
__device__ __forceinline__ Element hash(const Team& team, Element key, const uint8_t* aad, int aad_size,
                                        const uint8_t* text, int size, uint8_t* copy) {
  Element power = key;  // H^(member + 1)
#pragma unroll 1
  for (int gap = 1; gap < team.size; gap *= 2) {
    Element product = ghash::multiply(power, team.from(team.member - gap, power));
    if (team.member >= gap) power = product;
  }
  Element stride = team.from(team.size - 1, power), sum = 0;

  // Positions count from the start of the text, and the lengths follow it.
  int start = -16 * ceil_div(aad_size, 16), end = 16 * ceil_div(size, 16), step = 16 * team.size;
  int last = end - 16 * team.member;
#pragma unroll 1
  for (int at = start + ((last - start) & (step - 1)); at <= last; at += step) {
    uint4 block = read_block(at < 0 ? aad + (at - start) : text + at, at < 0 ? aad_size - (at - start) : size - at);
    if (Keep && at >= 0) write_block(copy + at, size - at, block);
    sum ^= at == end ? ghash::lengths(aad_size, size) : element_of(block);
    sum = ghash::multiply(sum, at == last ? power : stride);
  }
#pragma unroll 1
  for (int gap = 1; gap < team.size; gap *= 2) sum ^= team.from(team.member ^ gap, sum);
  return sum;
}

template <bool Opening>
__device__ __forceinline__ uint32_t crypt(const Records& job, int64_t row, int size, const Team& team) {
  const uint8_t* in = job.in[row] + (Opening ? job.header_bytes : 0);
  uint8_t* out = job.out[row] + (Opening ? 0 : job.header_bytes);
  uint32_t key[8], nonce[4], keep = ~0u;
  job.start_of(row, key, nonce);
  __syncwarp(team.lanes);
  for (int i = team.member; i < job.spent.width; i += team.size) job.spent[row][i] = 0;
  Element hash_key, mask;
  auto tag = [&] {
    return mask ^ hash<Opening>(team, hash_key, job.aad[row], job.aad_size_of(row), Opening ? in : out, size, out);
  };

#pragma unroll 1
  for (int batch = team.member; batch == team.member || batch < batches_for(size); batch += team.size) {
    uint32_t counter = aes::kBatch * batch, start[4] = {nonce[1], nonce[2], nonce[3], swap_bytes(counter)};
    uint32_t columns[4 * aes::kBatch];
    aes::keystream(key, aes::rounds_for(job.key.width), start, uint32_t{batch == 0}, columns);
    auto pad = [&](int i) { return uint4{columns[i], columns[8 + i], columns[16 + i], columns[24 + i]}; };

    if (batch == team.member) {
      hash_key = team.from(0, element_of(pad(0))), mask = team.from(0, element_of(pad(1)));
      if constexpr (Opening) {
        // One lane reads the tag, so that there is one verdict.
        uint4 defects = block_of(team.from(0, tag() ^ element_of(read_block(in + size, team.member ? 0 : 16))));
        keep = zero_mask(defects.x | defects.y | defects.z | defects.w);
        __syncwarp(team.lanes);
      }
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < aes::kBatch; ++i) {
      int at = 16 * (aes::kBatch * batch + i - kFirstCounter);
      if (at < 0 || at >= size) continue;
      uint4 x = read_block((Opening ? out : in) + at, size - at), y = pad(i);
      write_block(out + at, size - at,
                  {(x.x ^ y.x) & keep, (x.y ^ y.y) & keep, (x.z ^ y.z) & keep, (x.w ^ y.w) & keep});
    }
  }
  if constexpr (!Opening) {
    __syncwarp(team.lanes);
    write_block(out + size, team.member ? 0 : kTagBytes, block_of(tag()));
  }
  return keep;
}

template <bool Opening>
__global__ void __launch_bounds__(kBlock, 4)
    aes_gcm_records(const __grid_constant__ Records job, int64_t rows, int log_team) {
  Team team(1 << log_team);
  int64_t row = thread_index() >> log_team;
  int size = row < rows ? job.size_of(row) : -1;
  uint32_t valid = size >= 0 ? crypt<Opening>(job, row, size, team) : 0;
  if (Opening && row < rows && team.member == 0) *job.valid[row] = valid & 1;

  // The whole warp writes each of its rows' headers and padding.
  __syncwarp();
  int written = size < 0 ? 0 : Opening ? size : job.header_bytes + size + kTagBytes;
  bool has_more = row < rows && team.member == 0 && (written < job.out.width || (!Opening && job.header_bytes > 0));
  for (unsigned left = __ballot_sync(kAllLanes, has_more); left != 0; left &= left - 1) {
    int owner = __ffs(left) - 1, end = __shfl_sync(kAllLanes, written, owner);
    int64_t other = __shfl_sync(kAllLanes, row, owner);
    if (!Opening && end > 0) move(job.out[other], job.header[other], job.header_bytes);
    clear(job.out[other] + end, job.out.width - end);
  }
}

}  // namespace

void run_aes_gcm(const Records& job, int64_t rows, Stream stream) {
  int width = job.opening ? job.out.width : job.in.width, log_team = 0;
  int useful = std::min(kWarp, batches_for(std::max(width, job.aad.width)));
  while (1 << log_team < useful && rows << log_team < kBusyThreads) ++log_team;
  auto kernel = job.opening ? aes_gcm_records<true> : aes_gcm_records<false>;
  launch(kernel, rows << log_team, kBlock, stream, job, rows, log_team);
}

}  // namespace torchkem::cuda
