// The seed from the operating system, and its expansion.
#include "bindings/common/call.h"
#include "core/ciphers/chacha.h"
#include "core/randomness/jobs.h"

namespace torchkem::bindings::randomness_ops {
namespace {

Tensor entropy(const Tensor& anchor) {
  Call call(anchor, 1);
  DrawSeed job{call.output(kSeedBytes)};
  call.run_now(&job, runner<DrawSeed>(anchor));
  if (replay::Recorder::active) replay::Recorder::active->add_seed(job.out.data);
  return call.result(0);
}

Tensor expand_seed(const Tensor& seed, int64_t first_row, int64_t rows, int64_t blocks) {
  Call call(seed, rows);
  STD_TORCH_CHECK(width_of(seed) == kSeedBytes && seed.size(0) == 1, "torchkem: expected one 32-byte seed");
  STD_TORCH_CHECK(first_row >= 0 && first_row <= INT64_MAX - 2 * kMaxRows, "torchkem: first_row is out of range");
  within(blocks, 1, INT32_MAX / kMaxRows, "blocks");
  ExpandSeed job{
      .out = call.output(blocks * chacha::kBlockBytes), .first_row = first_row, .blocks = Divider::by(blocks)};
  bool draws_again = replay::Recorder::active && replay::Recorder::active->take_seed(seed.const_data_ptr());
  if (draws_again) replay::Recorder::active->add_job(job, runner<ExpandSeed>(seed), rows, 1, call.operands());
  job.seed = call.aligned(seed, kSeedBytes);
  draws_again ? call.run_now(&job, runner<ExpandSeed>(seed)) : call.launch(job);
  return call.result(0);
}

void define(Library& library) {
  TORCHKEM_OP(entropy);
  TORCHKEM_OP(expand_seed);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::randomness_ops
