// Ops on byte strings: hashing, joining, choosing and clearing.
#include "bindings/common/call.h"
#include "core/bytes/jobs.h"
#include "core/bytes/sha256.h"

namespace torchkem::bindings {
namespace {

Tensor sponge(const std::vector<Tensor>& message, int64_t rate, int64_t suffix, int64_t size) {
  Call call(message);
  STD_TORCH_CHECK(rate == 72 || rate == 136 || rate == 168, "torchkem: rate must be 72, 136 or 168, got ", rate);
  STD_TORCH_CHECK(within(size, 8, kMaxWidth, "size") % 8 == 0, "torchkem: size must be a multiple of 8, got ", size);
  return call.run(Sponge{.message = call.segments(message),
                         .out = call.output(size),
                         .rate = static_cast<int>(rate),
                         .suffix = within(suffix, 1, 127, "suffix")});
}

Tensor hash_sha256(const std::optional<Tensor>& key, const std::vector<Tensor>& message) {
  std::vector<Tensor> operands = message;
  if (key) operands.push_back(*key);
  Call call(operands);
  if (key) within(width_of(*key), 0, sha256::kBlockBytes, "a key's length");
  return call.run(Sha256{.key = key ? call.segments({*key}) : Segments{},
                         .message = call.segments(message),
                         .out = call.output(sha256::kDigestBytes)});
}

Tensor concat(const std::vector<Tensor>& segments) {
  Call call(segments);
  Segments in = call.segments(segments);
  return call.run(Concat{.in = in, .out = call.output(in.bytes)});
}

Tensor select_if_equal(const Tensor& a, const Tensor& b, const Tensor& if_equal, const Tensor& otherwise) {
  Call call({a, b, if_equal, otherwise});
  int size = width_of(if_equal);
  return call.run(SelectIfEqual{.a = call.input(a, width_of(a)),
                                .b = call.input(b, width_of(a)),
                                .if_equal = call.input(if_equal, size),
                                .otherwise = call.input(otherwise, size),
                                .out = call.output(size)});
}

void wipe(const std::vector<Tensor>& secrets) {
  for (size_t next = 0; next < secrets.size();) {
    Wipe job{};
    for (; next < secrets.size() && job.count < Wipe::kMaxSpans; ++next, ++job.count) {
      const Tensor& secret = secrets[next];
      Call(secrets[0], 0).expect_device(secret);
      STD_TORCH_CHECK(secret.is_contiguous(), "torchkem: expected contiguous secrets");
      job.data[job.count] = static_cast<uint8_t*>(secret.mutable_data_ptr());
      job.bytes[job.count] = secret.numel() * secret.element_size();
    }
    Call(secrets[0], ceil_div(std::ranges::max(job.bytes), Wipe::kRowBytes)).launch(job);
  }
}

void discard(const Tensor& secret, const Tensor&) { wipe({secret}); }

void define(Library& library) {
  TORCHKEM_OP(sponge);
  TORCHKEM_OP(hash_sha256);
  TORCHKEM_OP(concat);
  TORCHKEM_OP(select_if_equal);
  TORCHKEM_OP(wipe);
  TORCHKEM_OP(discard);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings
