// ChaCha20-Poly1305 over many chunks or records, straight from and to the tensors that hold the plaintext.
//
// Layout   A warp per message, a tile of 32 ChaCha20 blocks at a time. The tile is in shared memory, where it is
//          aligned wherever its bytes came from. Lane l makes block l's keystream, and hashes the 16-byte units l,
//          l + 32, ... of the message by Horner's rule in r^32. Whole tiles of aligned plaintext, which are nearly all
//          of a checkpoint, take a shorter path. When chunks are too few to fill the GPU, a block's warps share one:
//          each takes a run of tiles, and multiplies its sum by r to the number of units that follow.
// Opening  Another process may change the ciphertext, so the hash and the cipher both take it from one fetch.
// Secrets  The key, the plaintext, and whether a record is authentic. Branches and addresses depend only on lengths,
//          alignment, and whether a chunk is authentic.
#include <cuda_pipeline_primitives.h>

#include "core/ciphers/chacha.h"
#include "core/ciphers/jobs.h"
#include "core/ciphers/poly1305.h"
#include "core/common/select.h"
#include "cuda/ciphers/aes_gcm.cuh"
#include "cuda/common/move.cuh"

namespace torchkem::cuda {
namespace {

using poly1305::Scalar;

constexpr int kTileBytes = kWarp * chacha::kBlockBytes;
constexpr int kFewChunks = 512;  // up to which a block takes each

__device__ __forceinline__ Scalar from_lane(Scalar x, int source) {
  TORCHKEM_UNROLL
  for (uint32_t& limb : x.limb) limb = __shfl_sync(kAllLanes, limb, source);
  return x;
}

class WarpHash {
 public:
  __device__ __forceinline__ explicit WarpHash(const poly1305::Key& key) : power_(key.r) {
#pragma unroll 1
    for (int gap = 1; gap < kWarp; gap *= 2) {
      Scalar product = power_ * from_lane(power_, lane() - gap);
      if (lane() >= gap) power_ = product;
    }
    stride_ = from_lane(power_, kWarp - 1);
    two_strides_ = from_lane(stride_ * stride_, 0);
  }

  // This lane's units of a whole tile. Two products share each carry.
  __device__ __forceinline__ void absorb(const uint4 (&units)[4]) {
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; i += 2) {
      uint64_t sums[5] = {};
      sum_.add_product_to(sums, two_strides_);
      number(units[i]).add_product_to(sums, stride_);
      sum_ = Scalar::carry(sums) + number(units[i + 1]);
    }
  }

  // Fills the last unit with zeros, as the AEAD does. The tile's first unit goes to the lane `first` mod 32.
  __device__ __forceinline__ void absorb(uint8_t* tile, int size, int first = 0) {
    int mine = (lane() - first) & (kWarp - 1);
    if (lane() < (-size & 15)) tile[size + lane()] = 0;
    __syncwarp();
    TORCHKEM_UNROLL
    for (int i = 0; i < kTileBytes / 16; i += kWarp) {
      if (16 * (i + mine) >= size) break;
      sum_ = sum_ * stride_ + number(load<uint4>(tile, i + mine));
    }
    __syncwarp();
  }

  // The polynomial over `size` bytes, in every lane. 32 limbs just over 2^26 still fit a word.
  __device__ __forceinline__ Scalar total(int size) const {
    Scalar mine = sum_ * from_lane(power_, (size + 15) / 16 - 1 - lane());
    TORCHKEM_UNROLL
    for (uint32_t& limb : mine.limb) limb = __reduce_add_sync(kAllLanes, limb);
    return mine;
  }

  // r^exponent, in every lane. The exponent is public.
  __device__ __forceinline__ Scalar power(int exponent) const {
    Scalar result = exponent % kWarp ? from_lane(power_, exponent % kWarp - 1) : Scalar{{1}}, square = stride_;
#pragma unroll 1
    for (int strides = exponent / kWarp; strides > 0; strides /= 2, square = square * square) {
      if (strides % 2) result = result * square;
    }
    return result;
  }

 private:
  static __device__ __forceinline__ Scalar number(uint4 unit) {
    return Scalar::from(poly1305::join(unit.x, unit.y), poly1305::join(unit.z, unit.w), 1);
  }

  Scalar power_;  // r^(lane + 1)
  Scalar stride_, two_strides_, sum_ = {};
};

// The keystream block that this lane makes for the tile at byte `done` of the message.
__device__ __forceinline__ uint32_t block_number(int done) { return 1 + done / chacha::kBlockBytes + lane(); }

// tile = (tile ^ the lanes' blocks) & keep.
__device__ __forceinline__ void apply(uint8_t* tile, const uint32_t (&block)[16], uint32_t keep = ~0u) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i) {
    uint4 x = load<uint4>(tile, 4 * lane() + i);
    const uint32_t* pad = block + 4 * i;
    store(tile, 4 * lane() + i,
          uint4{(x.x ^ pad[0]) & keep, (x.y ^ pad[1]) & keep, (x.z ^ pad[2]) & keep, (x.w ^ pad[3]) & keep});
  }
  __syncwarp();
}

// Writes the tag after `size` bytes of ciphertext or, when opening, returns 0 if that is what lies there.
template <bool Opening, class Byte>
__device__ __forceinline__ uint32_t finish(poly1305::Tag tag, Byte* sealed, int size) {
  int index = lane() % kTagBytes;
  uint8_t byte = (index < 8 ? tag.low : tag.high) >> 8 * (index % 8);
  if constexpr (Opening) {
    return __reduce_or_sync(kAllLanes, static_cast<uint32_t>(byte ^ sealed[size + index]));
  } else {
    if (lane() < kTagBytes) sealed[size + index] = byte;
    return 0;
  }
}

// Calls f(plaintext, offset in the tile, size) for each piece that meets bytes begin ... end-1, from `piece` on.
template <class F>
__device__ __forceinline__ void for_each_piece(const Chunks& job, int& piece, int64_t begin, int64_t end, F f) {
  for (; piece < job.piece_count; ++piece) {
    Piece at = job.device_pieces[piece];
    int64_t low = max(begin, at.begin), high = min(end, at.end);
    if (low < high) f(at.data + (low - at.begin), static_cast<int>(low - begin), static_cast<int>(high - low));
    if (at.end >= end) return;
  }
}

// The keystream of a tile, as each lane's units l, l + 32, ... A spare unit after every eight avoids bank conflicts.
__device__ __forceinline__ void spread(uint8_t* buffer, const uint32_t (&block)[16], uint4 (&units)[4]) {
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i) {
    store(buffer, 4 * lane() + lane() / 2 + i,
          uint4{block[4 * i], block[4 * i + 1], block[4 * i + 2], block[4 * i + 3]});
  }
  __syncwarp();
  TORCHKEM_UNROLL
  for (int i = 0; i < 4; ++i) units[i] = load<uint4>(buffer, lane() + lane() / 8 + i * (kWarp + kWarp / 8));
}

__device__ __forceinline__ uint4 operator^(uint4 a, uint4 b) { return {a.x ^ b.x, a.y ^ b.y, a.z ^ b.z, a.w ^ b.w}; }

// Starts to copy a tile and one more unit from an aligned address. They arrive while the keystream is made.
__device__ __forceinline__ void start_fetch(uint8_t* tile, const uint8_t* from) {
  TORCHKEM_UNROLL
  for (int i = 0; i <= kTileBytes; i += 16 * kWarp) {
    if (i < kTileBytes || lane() == 0) __pipeline_memcpy_async(tile + i + 16 * lane(), from + i + 16 * lane(), 16);
  }
  __pipeline_commit();
}

// The 16 bytes from any byte of a tile on.
__device__ __forceinline__ uint4 unit_at(const uint8_t* tile, unsigned byte) {
  auto word = [&](int i) {
    return __funnelshift_r(load<uint32_t>(tile, byte / 4 + i), load<uint32_t>(tile, byte / 4 + i + 1), 8 * byte);
  };
  return {word(0), word(1), word(2), word(3)};
}

// `count` whole tiles of aligned plaintext. The keystream crosses between lanes, and the plaintext does not.
// Opening also fetches, and ignores, up to 15 bytes before the tiles and 16 after them, where there is at least a tag.
template <bool Opening>
__device__ __forceinline__ void crypt_whole_tiles(const uint32_t (&key)[8], uint32_t (&position)[4], WarpHash& hash,
                                                  uint8_t* plain, uint8_t* sealed, int count, uint8_t* tile,
                                                  uint8_t* keystream) {
  __builtin_assume(__isGlobal(plain));
  int shift = reinterpret_cast<uintptr_t>(sealed) % 16;
#pragma unroll 1
  for (int at = 0; at < count; ++at, position[0] += kWarp) {
    uint8_t *plain_tile = plain + at * kTileBytes, *sealed_tile = sealed + at * kTileBytes;
    uint4 text[4], pad[4];
    uint32_t block[16];
    if (Opening) {
      start_fetch(tile, sealed_tile - shift);
    } else {
      TORCHKEM_UNROLL
      for (int i = 0; i < 4; ++i) text[i] = load<uint4>(plain_tile, lane() + i * kWarp);
    }
    chacha::block<true>(key, position, block);
    spread(keystream, block, pad);
    if (Opening) {
      __pipeline_wait_prior(0);  // before `spread`, it would be scheduled ahead of the rounds
      __syncwarp();
    }
    TORCHKEM_UNROLL
    for (int i = 0; i < 4; ++i) {
      int unit = lane() + i * kWarp;
      if (Opening) {
        text[i] = unit_at(tile, 16 * unit + shift);
        store(plain_tile, unit, text[i] ^ pad[i]);
      } else {
        store(tile, unit, text[i] = text[i] ^ pad[i]);
      }
    }
    hash.absorb(text);
    __syncwarp();
    if (!Opening) move<kTileBytes>(sealed_tile, tile);
  }
  __syncwarp();
}

// The sum of the values of a block's warps, in every thread. Each limb must be below 2^30.
__device__ __forceinline__ Scalar sum_over_block(Scalar mine) {
  __shared__ Scalar parts[kWarps];
  if (lane() == 0) parts[warp_in_block()] = mine;
  __syncthreads();
  Scalar sum = {};
  TORCHKEM_UNROLL
  for (const Scalar& part : parts) sum = sum + part;
  return sum;
}

// Team is the number of warps to a chunk: one, or the whole block.
template <bool Opening, int Team>
__global__ void __launch_bounds__(kBlock, 4) chacha20_poly1305(Chunks job, int64_t chunks) {
  constexpr int kShareBytes = kChunkBytes / Team;
  __shared__ alignas(16) uint8_t tiles[kWarps][kTileBytes + 16], keystreams[kWarps][kTileBytes + kTileBytes / 8];
  int warp = uniform_warp_in_block(), member = warp % Team;
  int64_t chunk = int64_t{blockIdx.x} * (kWarps / Team) + warp / Team;
  if (chunk >= chunks) return;
  uint8_t *tile = tiles[warp], *sealed = job.sealed_at(chunk);
  int size = job.size_of(chunk), first = min(size, member * kShareBytes), stop = min(size, first + kShareBytes);
  int piece = job.piece_at(job.device_pieces, chunk * kChunkBytes + first);

  uint32_t position[4] = {0, job.nonce(chunk, 0), job.nonce(chunk, 1), job.nonce(chunk, 2)}, block[16];
  chacha::block(job.key, position, block);
  poly1305::Key key = poly1305::Key::from(block);
  WarpHash hash(key);

  for (int done = first; done < stop; done += kTileBytes) {
    int count = min(stop - done, kTileBytes);
    int64_t begin = chunk * kChunkBytes + done;
    position[0] = block_number(done);

    if (piece < job.piece_count) {
      Piece at = job.device_pieces[piece];
      uint8_t* plain = at.data + (begin - at.begin);
      int whole = min(at.end - begin, int64_t{stop - done}) / kTileBytes;
      bool has_room = !Opening || begin > 0;  // nothing of the job lies before its first tile
      if (at.begin <= begin && whole > 0 && has_room && reinterpret_cast<uintptr_t>(plain) % 16 == 0) {
        crypt_whole_tiles<Opening>(job.key, position, hash, plain, sealed + done, whole, tile, keystreams[warp]);
        done += (whole - 1) * kTileBytes;
        continue;
      }
    }

    // Fetch.
    if (Opening) {
      move(tile, sealed + done, count);
      hash.absorb(tile, count);
    } else {
      for_each_piece(job, piece, begin, begin + count,
                     [&](uint8_t* plain, int at, int n) { move(tile + at, plain, n); });
      __syncwarp();
    }

    // Encrypt or decrypt in place.
    chacha::block(job.key, position, block);
    apply(tile, block);

    // Deliver.
    if (Opening) {
      for_each_piece(job, piece, begin, begin + count,
                     [&](uint8_t* plain, int at, int n) { move(plain, tile + at, n); });
    } else {
      hash.absorb(tile, count);
      move(sealed + done, tile, count);
    }
    __syncwarp();
  }

  Scalar sum = hash.total(stop - first);
  if constexpr (Team > 1) sum = sum_over_block(sum * hash.power((size - stop + 15) / 16));
  if (member > 0) return;  // one warp reads the tag, so that there is one verdict
  uint32_t defects = finish<Opening>(key.tag(sum, size), sealed, size);
  if (Opening && lane() == 0) job.valid[chunk] = defects == 0;

  // A chunk is too large to hold back until its tag is known, so one that fails is taken back.
  if (Opening && defects != 0) {
    int64_t begin = chunk * kChunkBytes;
    piece = job.piece_at(job.device_pieces, begin);
    for_each_piece(job, piece, begin, begin + size, [](uint8_t* plain, int, int n) { clear(plain, n); });
  }
}

template <int Team>
void launch_chunks(const Chunks& job, int64_t chunks, Stream stream) {
  auto kernel = job.opening() ? chacha20_poly1305<true, Team> : chacha20_poly1305<false, Team>;
  launch(kernel, chunks * Team * kWarp, kBlock, stream, job, chunks);
}

template <bool Opening>
__global__ void __launch_bounds__(kBlock) chacha20_poly1305_records(const __grid_constant__ Records job, int64_t rows) {
  __shared__ alignas(16) uint8_t tiles[kWarps][kTileBytes];
  int64_t row = warp_index();
  if (row >= rows) return;
  uint8_t *tile = tiles[warp_in_block()], *out = job.out[row];
  int size = job.size_of(row);
  if (size < 0) {
    clear(out, job.out.width);
    if (Opening && lane() == 0) *job.valid[row] = false;
    return;
  }

  // Calls f(bytes before the tile, bytes in it) with each tile of `from` fetched in turn.
  auto for_each_tile = [&](const uint8_t* from, int bytes, auto f) {
    for (int done = 0; done < bytes; done += kTileBytes) {
      int count = min(bytes - done, kTileBytes);
      move(tile, from + done, count);
      __syncwarp();
      f(done, count);
      __syncwarp();
    }
  };

  uint32_t cipher_key[8], position[4], block[16];
  job.start_of(row, cipher_key, position);
  __syncwarp();
  clear(job.spent[row], job.spent.width);
  chacha::block(cipher_key, position, block);
  poly1305::Key key = poly1305::Key::from(block);
  WarpHash hash(key);
  int aad_size = job.aad_size_of(row), aad_units = ceil_div(aad_size, 16);
  for_each_tile(job.aad[row], aad_size, [&](int, int count) { hash.absorb(tile, count); });
  auto crypt = [&](int done, uint32_t keep) {
    position[0] = block_number(done);
    chacha::block(cipher_key, position, block);
    apply(tile, block, keep);
  };
  auto tag = [&] { return key.tag(hash.total(16 * aad_units + size), size, aad_size); };

  if constexpr (Opening) {
    const uint8_t* body = job.in[row] + job.header_bytes;
    // Until the tag is known, the ciphertext's last tile waits where it is, and the others wait in `out`.
    int last = max(size - 1, 0) / kTileBytes * kTileBytes;
    for_each_tile(body, size, [&](int done, int count) {
      hash.absorb(tile, count, aad_units);
      if (done < last) move(out + done, tile, count);
    });
    uint32_t valid = zero_mask(finish<true>(tag(), body, size));
    for (int done = last; done >= 0; done -= kTileBytes) {
      int count = min(size - done, kTileBytes);
      if (done < last) move(tile, out + done, count);
      __syncwarp();
      crypt(done, valid);
      move(out + done, tile, count);
      __syncwarp();
    }
    clear(out + size, job.out.width - size);
    if (lane() == 0) *job.valid[row] = valid & 1;
  } else {
    uint8_t* body = out + job.header_bytes;
    move(out, job.header[row], job.header_bytes);
    for_each_tile(job.in[row], size, [&](int done, int count) {
      crypt(done, ~0u);
      hash.absorb(tile, count, aad_units);
      move(body + done, tile, count);
    });
    finish<false>(tag(), body, size);
    clear(body + size + kTagBytes, job.in.width - size);
  }
}

}  // namespace

template <>
void run(const Chunks& job, int64_t rows, Stream stream) {
  upload(job.device_pieces, job.pieces, job.piece_count, stream);
  (rows <= kFewChunks ? launch_chunks<kWarps> : launch_chunks<1>)(job, rows, stream);
}

template <>
void run(const Records& job, int64_t rows, Stream stream) {
  if (job.cipher != Cipher::chacha20_poly1305) return run_aes_gcm(job, rows, stream);
  launch_warp_per_row(job.opening ? chacha20_poly1305_records<true> : chacha20_poly1305_records<false>, job, rows,
                      stream);
}

}  // namespace torchkem::cuda
