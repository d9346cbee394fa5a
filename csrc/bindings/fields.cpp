// Ops on strings of bit fields.
#include "bindings/common/call.h"
#include "core/bytes/keccak.h"
#include "core/fields/jobs.h"

namespace torchkem::bindings::fields_ops {
namespace {

constexpr int kMaxFields = 1 << 16;

Tensor pack_bits(const Tensor& a, int64_t count, int64_t bits, int64_t offset, int64_t shift,
                 const std::optional<Tensor>& less, int64_t less_bits, const std::optional<Tensor>& tail) {
  Call call({a, less.value_or(a), tail.value_or(a)});
  int fields = within(count, 1, kMaxFields, "count"), size = within(bits, 1, 16, "bits");
  PackBits job{.a = call.aligned<int16_t>(a, within(width_of(a), padded(fields), kMaxFields, "a's length")),
               .count = fields,
               .bits = size,
               .offset = within(offset, 0, 65535, "offset"),
               .shift = within(shift, 0, 16 - size, "shift")};
  if (less) {
    job.less_bits = within(less_bits, 1, std::min(8, size + job.shift), "less_bits");
    job.less = call.input(*less, ceil_div(fields * job.less_bits, 8));
  }
  if (tail) job.tail = call.input(*tail, width_of(*tail));
  job.out = call.output(ceil_div(fields * size, 8) + job.tail.width);
  return call.run(job);
}

Tensor unpack_bits(const Tensor& data, int64_t count, int64_t bits, bool zero_sum) {
  Call call({data});
  int fields = within(count, 1, kMaxFields, "count"), size = within(bits, 1, 16, "bits");
  return call.run(UnpackBits{.in = call.input(data, ceil_div(fields * size, 8)),
                             .out = call.output<int16_t>(padded(fields + zero_sum)),
                             .count = fields,
                             .bits = size,
                             .zero_sum = zero_sum});
}

Tensor sample_fields(const Tensor& seed, int64_t count, int64_t bits, bool binomial, int64_t shake, int64_t skip) {
  Call call({seed});
  int fields = within(count, 1, kMaxFields, "count");
  STD_TORCH_CHECK(shake == 128 || shake == 256, "torchkem: shake must be 128 or 256, got ", shake);
  STD_TORCH_CHECK(!binomial || bits % 2 == 0, "torchkem: a binomial field must have two equal halves");
  return call.run(SampleFields{.seed = call.aligned(seed, 32),
                               .out = call.output<int16_t>(padded(fields)),
                               .bits = within(bits, 1, 16, "bits"),
                               .binomial = binomial,
                               .count = fields,
                               .rate = shake == 128 ? keccak::kShake128Rate : keccak::kShake256Rate,
                               .skip = within(skip, 0, 2 * kMaxFields, "skip")},
                  2 + count * bits / (8 * keccak::kShake256Rate));
}

Tensor combine(const Tensor& a, int64_t a_factor, const Tensor& b, int64_t b_factor, int64_t offset, int64_t constant,
               bool absolute) {
  Call call({a, b});
  int count = multiple_of(8, width_of(a), kMaxFields, "a's length");
  auto small = [](int64_t value) -> int16_t { return within(value, INT16_MIN, INT16_MAX, "a factor or addend"); };
  return call.run(Combine{call.aligned<int16_t>(a, count), call.aligned<int16_t>(b, count),
                          call.output<int16_t>(padded(count)), small(a_factor), small(b_factor), small(offset),
                          small(constant), absolute});
}

void define(Library& library) {
  TORCHKEM_OP(pack_bits);
  TORCHKEM_OP(unpack_bits);
  TORCHKEM_OP(sample_fields);
  TORCHKEM_OP(combine);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::fields_ops
