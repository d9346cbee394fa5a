// Samplers that read SHAKE, with one stream's sponge per SIMD lane.
#include <initializer_list>

#include "core/ntt/jobs.h"
#include "core/ntt/mod12289.h"
#include "core/ntt/mod3329.h"
#include "core/ntt/mod8380417.h"
#include "core/ntt/shake_streams.h"
#include "cpu/bytes/sponge.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kCount = Sponges::kCount;

#ifdef __AVX2__
// For each set of eight 16-bit lanes, the byte shuffle that moves them to the front.
struct Compactions {
  uint8_t of[256][16] = {};
  constexpr Compactions() {
    for (int set = 0; set < 256; ++set) {
      for (int byte = 0, kept = 0; byte < 16; ++byte) {
        if (set >> byte / 2 & 1) of[set][kept++] = byte;
      }
    }
  }
};
constexpr Compactions kCompactions;
#endif

// Appends those of 16 candidates, of 12 or 16 bits, that are below `bound`. Reads up to 32 bytes and writes 16 places.
template <int Bits>
TORCHKEM_INLINE int keep_vartime(const uint8_t* bytes, int bound, int16_t* out) {
  int kept = 0;
#ifdef __AVX2__
  __m256i x = _mm256_set_m128i(load<__m128i>(bytes + Bits), load<__m128i>(bytes));
  if (Bits == 12) {
    __m128i spread = _mm_setr_epi8(0, 1, 1, 2, 3, 4, 4, 5, 6, 7, 7, 8, 9, 10, 10, 11);
    x = _mm256_shuffle_epi8(x, _mm256_set_m128i(spread, spread));
    x = _mm256_srli_epi16(_mm256_mullo_epi16(x, _mm256_set1_epi32(0x00010010)), 4);
  }
  // Comparisons are signed, so 16-bit candidates have their top bits flipped.
  __m256i flip = _mm256_set1_epi16(Bits == 16 ? INT16_MIN : 0);
  __m256i below = _mm256_cmpgt_epi16(_mm256_set1_epi16(bound) ^ flip, x ^ flip);
  uint32_t sets = _mm256_movemask_epi8(_mm256_packs_epi16(below, below));
  auto append = [&](__m128i eight, uint8_t set) {
    store(out + kept, _mm_shuffle_epi8(eight, load<__m128i>(kCompactions.of[set])));
    kept += __builtin_popcount(set);
  };
  append(_mm256_castsi256_si128(x), sets);
  append(_mm256_extracti128_si256(x, 1), sets >> 16);
#else
  TORCHKEM_UNROLL
  for (int i = 0; i < 16; ++i) {
    int candidate = load<uint16_t>(bytes + Bits * i / 8) >> Bits * i % 8 & ((1 << Bits) - 1);
    out[kept] = candidate;
    kept += candidate < bound;
  }
#endif
  return kept;
}

// The same for candidates of three bytes, of which few are rejected. Reads up to 52 bytes.
template <int Bits>
TORCHKEM_INLINE int keep_vartime(const uint8_t* bytes, int bound, int32_t* out) {
  int kept = 0;
  TORCHKEM_UNROLL
  for (const uint8_t* eight : {bytes, bytes + Bits}) {
#ifdef __AVX2__
    __m128i spread = _mm_setr_epi8(0, 1, 2, -1, 3, 4, 5, -1, 6, 7, 8, -1, 9, 10, 11, -1);
    __m256i x = _mm256_set_m128i(load<__m128i>(eight + 12), load<__m128i>(eight));
    x = _mm256_shuffle_epi8(x, _mm256_set_m128i(spread, spread)) & _mm256_set1_epi32(mod8380417::kCandidateMask);
    if (int below = _mm256_movemask_epi8(_mm256_cmpgt_epi32(_mm256_set1_epi32(bound), x)); below == -1 || !below) {
      store(out + kept, x);
      kept += below & 8;
      continue;
    }
#endif
    TORCHKEM_UNROLL
    for (int i = 0; i < 8; ++i) {
      out[kept] = load<uint32_t>(eight + 3 * i) & mod8380417::kCandidateMask;
      kept += out[kept] < bound;
    }
  }
  return kept;
}

// Secrets  None, so the number of blocks may depend on the data.
template <int N, class Value>
void sample_uniform_vartime(const SampleMatrix<Value>& job, Range rows) {
  using Streams = ShakeStreams<N>;
  constexpr int kRate = keccak::kShake128Rate, kLength = Streams::kLength;
  constexpr int kBits = sizeof(Value) == 2 ? Streams::kCandidateBits : 24;
  // A block may end within 16 candidates. Those past its end are all ones, which no bound accepts.
  uint8_t blocks[kCount][kRate + 32];
  std::memset(blocks, 0xff, sizeof blocks);
  uint8_t* block_of[kCount];
  for (int i = 0; i < kCount; ++i) block_of[i] = blocks[i];

  for (Cursor stream{rows.begin, rows.end, job.k * job.columns * Streams::kPerPoly}; !stream.done();) {
    Sponges sponges;
    Value* out[kCount];
    int live = 0;
    for (; live < kCount && !stream.done(); ++live, stream.advance()) {
      int poly = stream.index / Streams::kPerPoly, line = job.by_columns(poly);
      StreamTail tail = Streams::uniform_tail(poly - line * job.columns, line, stream.index % Streams::kPerPoly);
      sponges.start_shake(live, kRate, job.rho[stream.row], 32, tail.value, tail.bytes);
      out[live] = job.out[stream.row] + stream.index * kLength;
    }
    Value kept[kCount][kLength + 16];
    int filled[kCount] = {};
    for (int fewest = 0; fewest < kLength;) {
      sponges.permute(live);
      sponges.read(kRate / 8, block_of);
      fewest = kLength;
      for (int i = 0; i < live; ++i) {
        int count = filled[i];
        for (int at = 0; at < kRate && count < kLength; at += 2 * kBits)
          count += keep_vartime<kBits>(blocks[i] + at, job.bound, kept[i] + count);
        fewest = least(fewest, filled[i] = count);
      }
    }
    for (int i = 0; i < live; ++i) {
      TORCHKEM_UNROLL  // GCC makes memcpy a slow string instruction
          for (int at = 0; at < kLength; at += kVectorBytes / sizeof(Value))
              store(out[i] + at, load<U16>(kept[i] + at));
    }
  }
}

template <int Eta, int Length>
void decode_cbd(const uint8_t* __restrict stream, int8_t* __restrict out) {
  if constexpr (Eta == mod12289::kEta) {
    for (int i = 0; i < Length; ++i) out[i] = mod12289::cbd2(load<uint16_t>(stream + 2 * i));
  } else {
    for (int i = 0; i < Length / 4; ++i) {
      uint32_t bits = Eta == 2 ? load<uint16_t>(stream + 2 * i) : load<uint32_t>(stream + 3 * i);
      store(out + 4 * i, mod3329::cbd4<Eta>(bits));
    }
  }
}

// Secrets  The seed and the output. Branches and addresses depend only on sizes.
template <int Eta, int N>
void sample_cbd(const SampleCbd& job, Range rows) {
  using Streams = ShakeStreams<N>;
  constexpr int kRate = keccak::kShake256Rate, kLength = Streams::kLength, kRoom = 2 * kRate;
  Scratch<uint8_t> bytes(kCount * kRoom);
  for (Cursor stream{rows.begin, rows.end, job.count * Streams::kPerPoly}; !stream.done();) {
    Sponges sponges;
    int8_t* out[kCount];
    int live = 0;
    for (; live < kCount && !stream.done(); ++live, stream.advance()) {
      int nonce = job.first + stream.index / Streams::kPerPoly, block = stream.index % Streams::kPerPoly;
      StreamTail tail = Streams::noise_tail(nonce, block);
      sponges.start_shake(live, kRate, job.seed[stream.row], 32, tail.value, tail.bytes);
      out[live] = job.out[stream.row] + stream.index * kLength;
    }
    for (int done = 0; done < kLength * Eta / 4; done += kRate) {
      uint8_t* to[kCount];
      for (int i = 0; i < kCount; ++i) to[i] = bytes + i * kRoom + done;
      sponges.permute(live);
      sponges.read(kRate / 8, to);
    }
    for (int i = 0; i < live; ++i) decode_cbd<Eta, kLength>(bytes + i * kRoom, out[i]);
  }
}

}  // namespace

template <>
void run(const SampleUniform& job, Range rows) {
  sample_uniform_vartime<mod3329::kN>(job, rows);
}

template <>
void run(const Mod12289<SampleUniform>& job, Range rows) {
  (job.n == 512 ? sample_uniform_vartime<512, int16_t> : sample_uniform_vartime<1024, int16_t>)(job, rows);
}

template <>
void run(const SampleMatrix<int32_t>& job, Range rows) {
  sample_uniform_vartime<mod8380417::kN>(job, rows);
}

template <>
void run(const SampleCbd& job, Range rows) {
  (job.eta == 2 ? sample_cbd<2, mod3329::kN> : sample_cbd<3, mod3329::kN>)(job, rows);
}

template <>
void run(const Mod12289<SampleCbd>& job, Range rows) {
  (job.n == 512 ? sample_cbd<mod12289::kEta, 512> : sample_cbd<mod12289::kEta, 1024>)(job, rows);
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
