// Polynomials to and from bytes.
//
// Secrets  Both sides, except in FieldsBelow. Branches and addresses depend only on sizes.
#include "cpu/ternary.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {

template <>
void run(const PackTrits& job, Range rows) {
  Scratch<U16> a(padded(job.n) + 10), words(padded(job.n) / 10 + 1);
  auto byte = [&](int i) {
    U16 sum{};
    for (int j = 4; j >= 0; --j) sum = sum * 3 + digit_of(a[5 * i + j]);
    return sum;
  };
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, job.n - 1, a);
    for (int i = 0; i < job.out.width; i += 2) words[i / 2] = byte(i) | byte(i + 1) << 8;
    gang.write(job.out, 0, job.out.width, words);
  });
}

template <>
void run(const UnpackTrits& job, Range rows) {
  Scratch<U16> bytes(job.in.width + 1), a(padded(job.n) + 5);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_bytes(job.in, bytes);
    for (int i = 0; i < job.in.width; ++i) {
      U16 rest = bytes[i];
      for (int j = 0; j < 5; ++j, rest = third(rest)) a[5 * i + j] = value_of(mod3(rest));
    }
    gang.write_poly(job.out, job.n - 1, a);
  });
}

template <>
void run(const PackBits& job, Range rows) {
  Scratch<U16> a(job.a.width), words(job.count + 1);
  int bytes = job.out.width - job.tail.width;
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_poly(job.a, job.count, a);
    if (job.less_bits) {
      gang.read(job.less, 0, job.less.width, words);
      for (int i = 0; i < job.count; ++i) a[i] -= bits_at(words, i * job.less_bits) << job.less_shift();
    }
    for (int i = 0; i < job.count; ++i) a[i] = (a[i] + splat(job.offset)) >> job.shift;
    pack_fields(a, job.count, job.bits, words);
    gang.write(job.out, 0, bytes, words);
  });
  for (int64_t row = rows.begin; job.tail.width && row < rows.end; ++row) {
    std::memcpy(job.out[row] + bytes, job.tail[row], job.tail.width);
  }
}

template <>
void run(const UnpackBits& job, Range rows) {
  Scratch<U16> words(job.count + 1), a(job.out.width);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.in, 0, job.in.width, words);
    unpack_fields(words, job.count, job.bits, a);
    if (job.zero_sum) {
      U16 sum{};
      for (int i = 0; i < job.count; ++i) sum += a[i];
      a[job.count] = -sum & splat((1 << job.bits) - 1);
    }
    gang.write_poly(job.out, job.count + job.zero_sum, a);
  });
}

template <>
void run(const FieldsBelow& job, Range rows) {
  Scratch<U16> words(job.fields.width / 2 + 1);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read(job.fields, 0, job.fields.width, words);
    U16 room{};  // turns negative with the first field that is too large
    for (int word = 0; word < job.fields.width / 2; word += 3) {
      TORCHKEM_UNROLL
      for (int bit = 0; bit < 48; bit += 12) room |= splat(job.bound - 1) - (bits_at(words + word, bit) & 0xfff);
    }
    U16 below = ~room >> 15;
    gang.write(job.out, 0, 1, &below);
  });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
