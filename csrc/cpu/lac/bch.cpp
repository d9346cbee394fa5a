// BCH codes, a row per 16-bit lane.
#include "core/lac/bch.h"

#include "cpu/common/gang.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

// Calls f(in, out) for each gang, with a vector for each byte.
template <class F>
void map_bytes(const Bytes& from, const Rows<uint8_t>& to, Range rows, F f) {
  Scratch<U16> in(from.width + 1), out(to.width + 1), words(to.width / 2 + 1);
  for_each_gang(rows, [&](const Gang& gang) {
    gang.read_bytes(from, in);
    f(in, out);
    pack_fields(out, to.width, 8, words);
    gang.write(to, 0, to.width, words);
  });
}

}  // namespace

template <>
void run(const BchEncode& job, Range rows) {
  map_bytes(job.message, job.out, rows, [&](const U16* in, U16* out) { bch::encode<U16>(job, in, out); });
}

template <>
void run(const BchDecode& job, Range rows) {
  Scratch<bch::Decoder<U16>> decoder(1);
  map_bytes(job.word, job.out, rows, [&](const U16* in, U16* out) { decoder[0].decode(job, in, out); });
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
