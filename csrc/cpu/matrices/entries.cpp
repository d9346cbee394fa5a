// The jobs on matrices that go entry by entry.
//
// Secrets  Every entry. Branches and addresses depend only on sizes.
#include "core/common/bytes.h"
#include "core/matrices/jobs.h"
#include "cpu/common/simd.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

using matrix::Layout;

template <class T>
void arrange(const int16_t* __restrict sequence, const Layout layout, T* __restrict out) {
  for (int line = 0; line < layout.lines; ++line, out += layout.pitch()) {
    for (int i = 0; i < layout.length; ++i) out[i] = sequence[layout.number(line, i)];
    for (int i = layout.length; i < layout.pitch(); ++i) out[i] = 0;
  }
}

void list(const int16_t* __restrict in, const Layout layout, int16_t* __restrict sequence) {
  for (int line = 0; line < layout.lines; ++line, in += layout.pitch()) {
    for (int i = 0; i < layout.length; ++i) sequence[layout.number(line, i)] = in[i];
  }
}

// Fields of 16 bits are the entries with their bytes swapped.
void swap_pairs(const void* __restrict in, int count, void* __restrict out) {
  for (int at = 0; at < 2 * count; at += 2) {
    uint16_t word = load<uint16_t>(static_cast<const uint8_t*>(in) + at);
    store<uint16_t>(static_cast<uint8_t*>(out) + at, word << 8 | word >> 8);
  }
}

template <class T>
void sample(const matrix::Sample<T>& job, Range rows) {
  const int entries = job.layout.entries();
  Scratch<int16_t> sequence(entries + kLanes<U16>);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    std::memcpy(sequence, job.words[row], 2 * entries);
    for (int i = 0; i < entries; i += kLanes<U16>) {
      U16 words = load<U16>(sequence + i), odd = negative_mask(words << 15), size{};
      for (int t = 0; t < job.count; ++t) size += (splat(job.thresholds[t]) - (words >> 1)) >> 15;
      store(sequence + i, (size ^ odd) - odd);
    }
    arrange(sequence, job.layout, job.out[row]);
  }
}

}  // namespace

template <>
void run(const matrix::Residues& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const int16_t* in = job.in[row];
    int16_t* out = job.out[row];
    for (int i = 0; i < job.out.width; ++i) out[i] = job.of(load<uint64_t>(in + 4 * i));
  }
}

template <>
void run(const matrix::Sample<int8_t>& job, Range rows) {
  sample(job, rows);
}

template <>
void run(const matrix::Sample<int16_t>& job, Range rows) {
  sample(job, rows);
}

template <>
void run(const matrix::Pack& job, Range rows) {
  const int entries = job.layout.entries(), bits = job.bits;
  Scratch<int16_t> sequence(entries);
  Scratch<uint8_t> bytes(job.out.width + 4);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    list(job.in[row], job.layout, sequence);
    if (bits == 16) {
      swap_pairs(sequence, entries, job.out[row]);
      continue;
    }
    uint32_t recent = 0;  // the last 32 bits of the string
    for (int i = 0, bit = 0; i < entries; ++i, bit += bits) {
      recent = recent << bits | (sequence[i] & ((1 << bits) - 1));
      store(bytes + (bit >> 3), swap_bytes(recent << (32 - bits - (bit & 7))));
    }
    std::memcpy(job.out[row], bytes, job.out.width);
  }
}

template <>
void run(const matrix::Unpack& job, Range rows) {
  const int entries = job.layout.entries(), bits = job.bits;
  Scratch<int16_t> sequence(entries);
  Scratch<uint8_t> bytes(job.in.width + 4);
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    if (bits == 16) {
      swap_pairs(job.in[row], entries, sequence);
    } else {
      std::memcpy(bytes, job.in[row], job.in.width);
      for (int i = 0, bit = 0; i < entries; ++i, bit += bits) {
        sequence[i] = swap_bytes(load<uint32_t>(bytes + (bit >> 3))) << (bit & 7) >> (32 - bits);
      }
    }
    arrange(sequence, job.layout, job.out[row]);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
