#include "core/bytes/jobs.h"
#include "cuda/bytes/pair_keccak.cuh"
#include "cuda/bytes/segments.cuh"
#include "cuda/bytes/warp_keccak.cuh"

namespace torchkem::cuda {
namespace {

constexpr int kMostRowsByPair = 8192;  // beyond it, warps share the integer units and gain nothing

// Only the last has a length for each row. The compiler knows that the others' threads keep step.
enum Message { kWholeWords, kBytes, kRagged };

// XORs in bytes begin ... end-1 of a block that starts at `block`. All three are multiples of 8.
template <int Rate, class Word>
__device__ __forceinline__ void absorb_words(Word (&state)[25], const uint8_t* block, int begin, int end) {
  if (end - begin == Rate) {  // the comparisons would take 2% of a long message's time
    TORCHKEM_UNROLL
    for (int i = 0; i < Rate / 8; ++i) state[i] ^= load<uint64_t>(block, i);
    return;
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < Rate / 8; ++i) state[i] ^= 8 * i >= begin && 8 * i < end ? load<uint64_t>(block, i) : 0;
}

// The bytes begin ... end-1, which lie within one aligned word, in their places in it.
__device__ __forceinline__ uint64_t partial_word(const uint8_t* words, int begin, int end) {
  uint64_t word = 0;
  for (int i = begin; i < end; ++i) word |= uint64_t{words[i]} << 8 * (i & 7);
  return word;
}

// The same at any alignment: whole aligned words, shifted into place. The ragged ends are read by the byte.
template <int Rate, class Word>
__device__ __forceinline__ void absorb_bytes(Word (&state)[25], const uint8_t* block, int begin, int end) {
  int offset = reinterpret_cast<uintptr_t>(block) % 8;
  const uint8_t* words = block - offset;
  begin += offset;
  end += offset;
  int first = begin >> 3, last = (end - 1) >> 3;
  uint64_t head = partial_word(words, begin, min(end, 8 * first + 8));
  uint64_t tail = partial_word(words, max(begin, 8 * last), end);

  uint64_t word[Rate / 8 + 1];
  TORCHKEM_UNROLL
  for (int i = 0; i <= Rate / 8; ++i) {
    word[i] = i > first && i < last ? load<uint64_t>(words, i) : i == first ? head : i == last ? tail : 0;
  }
  TORCHKEM_UNROLL
  for (int i = 0; i < Rate / 8; ++i) state[i] ^= word[i] >> 8 * offset | word[i + 1] << 1 << (63 - 8 * offset);
}

// Layout   A thread per row or, with HalfWord, two, with the state in registers. Those past the last row repeat it.
// Secrets  The message and the output. Branches and addresses depend only on lengths and alignment.
template <int Rate, Message Kind, class Word>
__global__ void __launch_bounds__(kBlock) sponge(const __grid_constant__ Sponge job, int64_t rows) {
  int64_t row = min(thread_index() >> (sizeof(Word) < 8), rows - 1);
  Word state[25] = {};
  int squeezed = 0, bytes = Kind == kRagged ? job.bytes(row) : job.message.bytes;

  for (int absorbed = 0; squeezed < job.out.width; absorbed += Rate) {
    // Absorb what each segment has in this block.
    int start = -absorbed;
    for (int i = 0; i < job.message.count; ++i) {
      const Bytes& part = job.message.parts[i];
      int begin = max(start, 0), end = min(start + part.width, Kind == kRagged ? min(bytes - absorbed, Rate) : Rate);
      if (begin < end)
        (Kind == kWholeWords ? absorb_words<Rate, Word> : absorb_bytes<Rate, Word>)(state, part[row] - start, begin,
                                                                                    end);
      start += part.width;
    }

    // Pad, if the message ends in this block.
    int left = bytes - absorbed;
    if (left >= 0 && left < Rate) {
      uint64_t suffix = static_cast<uint64_t>(job.suffix) << 8 * (left & 7);
      TORCHKEM_UNROLL
      for (int i = 0; i < Rate / 8; ++i) state[i] ^= i == left >> 3 ? suffix : 0;
      state[Rate / 8 - 1] ^= keccak::kLastPadBit;
    }

    keccak::permute(state);

    // Squeeze, once it has ended.
    if (left < Rate) {
      TORCHKEM_UNROLL
      for (int i = 0; i < Rate / 8; ++i) {
        if (squeezed + 8 * i < job.out.width) store(job.out[row] + squeezed, i, state[i]);
      }
      squeezed += Rate;
    }
  }
}

// Word `lane()` of the padded message's block that starts at byte `start`.
template <Message Kind>
__device__ __forceinline__ uint64_t padded_word(const Sponge& job, int64_t row, int bytes, int start) {
  if (8 * lane() >= job.rate) return 0;
  int first = start + 8 * lane(), left = bytes - first;
  uint64_t word = left >= 0 && left < 8 ? static_cast<uint64_t>(job.suffix) << 8 * left : 0;
  if (8 * lane() + 8 == job.rate && left < 8) word |= keccak::kLastPadBit;
  for (int i = 0; i < job.message.count; ++i) {
    const Bytes& part = job.message.parts[i];
    if (first > -8 && first < part.width) {
      const uint8_t* data = part[row];
      if constexpr (Kind == kWholeWords) {
        word = load<uint64_t>(data + first);
      } else {
        TORCHKEM_UNROLL
        for (int j = 0; j < 8; ++j)
          word |= first + j >= 0 && first + j < part.width && (Kind != kRagged || j < left)
                      ? uint64_t{data[first + j]} << 8 * j
                      : 0;
      }
    }
    first -= part.width;
  }
  return word;
}

// Layout   A warp per row, for a batch so small that only the time of one sponge counts.
// Secrets  As above.
template <Message Kind>
__global__ void __launch_bounds__(kBlock) sponge_by_warp(const __grid_constant__ Sponge job, int64_t rows) {
  int64_t row = warp_index();
  if (row >= rows) return;
  WarpKeccak state;
  int bytes = Kind == kRagged ? job.bytes(row) : job.message.bytes;
  state.word = padded_word<Kind>(job, row, bytes, 0);
  for (int next = job.rate, squeezed = 0; squeezed < job.out.width; next += job.rate) {
    uint64_t word = next <= bytes ? padded_word<Kind>(job, row, bytes, next) : 0;  // it arrives meanwhile
    state.permute();
    state.word ^= word;
    if (next <= bytes) continue;
    if (8 * lane() < min(job.rate, job.out.width - squeezed)) store(job.out[row] + squeezed, lane(), state.word);
    squeezed += job.rate;
  }
}

template <Message Kind, class Word>
void run_on(const Sponge& job, int64_t rows, Stream stream) {
  auto kernel = job.rate == 72    ? sponge<72, Kind, Word>
                : job.rate == 136 ? sponge<136, Kind, Word>
                                  : sponge<168, Kind, Word>;
  launch(kernel, rows * (8 / sizeof(Word)), kBlock, stream, job, rows);
}

template <Message Kind>
void run_with(const Sponge& job, int64_t rows, Stream stream) {
  if (rows <= WarpKeccak::kMostAtOnce) return launch_beside_others(sponge_by_warp<Kind>, job, rows, stream);
  if constexpr (Kind != kRagged) {  // pairs shuffle across the whole warp, so their rows must have one length
    if (rows <= kMostRowsByPair) return run_on<Kind, HalfWord>(job, rows, stream);
  }
  run_on<Kind, uint64_t>(job, rows, stream);
}

}  // namespace

template <>
void run(const Sponge& job, int64_t rows, Stream stream) {
  if (job.lengths.data) return run_with<kRagged>(job, rows, stream);
  (made_of_units(job.message, 8) ? run_with<kWholeWords> : run_with<kBytes>)(job, rows, stream);
}

}  // namespace torchkem::cuda
