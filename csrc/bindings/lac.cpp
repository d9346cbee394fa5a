// The ops that only LAC has so far.
#include <bit>

#include "bindings/common/call.h"
#include "core/lac/jobs.h"

namespace torchkem::bindings::lac_ops {
namespace {

int places(int64_t n) {
  STD_TORCH_CHECK(std::has_single_bit<unsigned>(within(n, 64, kMaxPlaces, "n")), "torchkem: n must be a power of two");
  return n;
}

Tensor replace_large_bytes(const Tensor& data, const Tensor& first_link, int64_t bound) {
  Call call({data, first_link});
  int link = multiple_of(16, width_of(first_link), 32, "a link's length");
  return call.run(ReplaceLargeBytes{.in = call.aligned(data, width_of(data)),
                                    .first_link = call.input(first_link, link),
                                    .out = call.output(width_of(data)),
                                    .bound = static_cast<uint32_t>(within(bound, 128, 255, "bound"))});
}

Tensor sample_positions(const Tensor& words, int64_t n, int64_t count) {
  Call call({words});
  int size = multiple_of(2, width_of(words), 1 << 14, "the words' length");
  int most = std::min(places(n), kMaxPositions);
  return call.run(SamplePositions{
      .words = call.input(words, size), .out = call.output(2 * multiple_of(64, count, most, "count")), .n = places(n)});
}

Tensor place_signs(const Tensor& positions, int64_t n) {
  Call call({positions});
  int size = multiple_of(2 * 64, width_of(positions), 2 * kMaxPositions, "the positions' length");
  return call.run(PlaceSigns{.positions = call.input(positions, size), .out = call.output<int16_t>(places(n))});
}

Tensor bch_encode(const Tensor& message, int64_t size, const std::vector<int64_t>& generator) {
  Call call({message});
  int parity = within(generator.size(), 1, BchEncode::kMaxParityBytes, "the generator's length");
  BchEncode job{.message = call.input(message, within(size, 1, BchDecode::kMaxOrder / 8, "size")),
                .out = call.output(size + parity)};
  for (int i = 0; i < parity; ++i) job.generator[i] = within(generator[i], 0, 255, "a byte of the generator");
  return call.run(job);
}

Tensor bch_decode(const Tensor& word, int64_t size, int64_t length, int64_t t, int64_t field) {
  Call call({word});
  BchDecode job{.t = within(t, 1, BchDecode::kMaxErrors, "t")};
  job.polynomial = within(field, 1 << 4, 2 * BchDecode::kMaxOrder + 1, "field");
  job.field_bits = std::bit_width(job.polynomial) - 1;
  job.order = (1 << job.field_bits) - 1;
  int bytes = within(width_of(word), 1, job.order / 8, "a word's length");
  job.padding = 8 * bytes - within(length, 8, 8 * bytes, "length");
  job.word = call.input(word, bytes);
  job.out = call.output(within(size, 1, length / 8, "size"));
  uint16_t power = 1;
  for (uint16_t& entry : job.powers) {
    entry = power;
    power = power << 1 ^ (power >> (job.field_bits - 1)) * job.polynomial;
  }
  return call.run(job);
}

void define(Library& library) {
  TORCHKEM_OP(replace_large_bytes);
  TORCHKEM_OP(sample_positions);
  TORCHKEM_OP(place_signs);
  TORCHKEM_OP(bch_encode);
  TORCHKEM_OP(bch_decode);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::lac_ops
