// Ops on byte strings: making, hashing, joining, comparing, choosing and clearing.
#include "bindings/common/call.h"
#include "core/bytes/blake3.h"
#include "core/bytes/jobs.h"

namespace torchkem::bindings::bytes_ops {
namespace {

std::vector<Tensor> with(std::vector<Tensor> operands, const std::optional<Tensor>& another) {
  if (another) operands.push_back(*another);
  return operands;
}

Tensor sponge(const std::vector<Tensor>& message, int64_t rate, int64_t suffix, int64_t size,
              const std::optional<Tensor>& lengths) {
  Call call(with(message, lengths));
  STD_TORCH_CHECK(rate == 72 || rate == 136 || rate == 168, "torchkem: rate must be 72, 136 or 168, got ", rate);
  STD_TORCH_CHECK(within(size, 8, kMaxWidth, "size") % 8 == 0, "torchkem: size must be a multiple of 8, got ", size);
  Sponge job{.message = call.segments(message),
             .out = call.output(size),
             .rate = static_cast<int>(rate),
             .suffix = within(suffix, 1, 127, "suffix"),
             .lengths = call.column<int64_t>(lengths)};
  return call.run(job, 2 + (job.message.bytes + size) / rate);
}

Tensor hash_sha2(const std::optional<Tensor>& key, const std::vector<Tensor>& message, int64_t size) {
  Call call(with(message, key));
  STD_TORCH_CHECK(size == 32 || size == 48 || size == 64, "torchkem: size must be 32, 48 or 64, got ", size);
  if (key) within(width_of(*key), 0, size == 32 ? 64 : 128, "a key's length");
  return call.run(
      Sha2{
          .key = key ? call.segments({*key}) : Segments{}, .message = call.segments(message), .out = call.output(size)},
      3);
}

Tensor blake3_pieces(const std::vector<Tensor>& tensors) {
  within(tensors.size(), 1, INT32_MAX, "the number of tensors");
  std::vector<Blake3::Message> messages;
  for (const Tensor& tensor : tensors) {
    Call(tensors[0], 0).expect_device(tensor);
    STD_TORCH_CHECK(tensor.is_contiguous(), "torchkem: expected contiguous tensors");
    auto data = static_cast<const uint8_t*>(tensor.const_data_ptr());
    for (int64_t done = 0, size = tensor.numel() * tensor.element_size(); done < size; done += Blake3::kMaxBytes) {
      messages.push_back({data + done, static_cast<int>(std::min<int64_t>(size - done, Blake3::kMaxBytes))});
    }
  }
  Call call(tensors[0], messages.size());
  return call.run(Blake3{.messages = messages.data(),
                         .device_messages = call.device_table<Blake3::Message>(call.rows()),
                         .out = call.output(blake3::kDigestBytes)});
}

Tensor short_constant(const Tensor& anchor, const std::vector<int64_t>& data) {
  Call call(anchor, 1);
  Constant job{call.output(within(data.size(), 1, Constant::kMaxBytes, "a constant's length"))};
  for (size_t i = 0; i < data.size(); ++i) job.bytes[i] = within(data[i], 0, 255, "a byte");
  return call.run(job);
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

Tensor rows_equal(const Tensor& a, const Tensor& b, const std::optional<Tensor>& also) {
  Call call(with({a, b}, also));
  return call.run(
      RowsEqual{call.input(a, width_of(a)), call.input(b, width_of(a)), call.column<bool>(also), call.output<bool>(1)});
}

bool all_true(const Tensor& flags) {
  Call call({flags});
  OnDevice device(flags);
  AllTrue job{call.input<bool>(flags, 1), call.alarm(*device.streams)};
  call.launch(job);
  device.streams->signal(0, 0);
  device.streams->wait_on_host(0);
  if (*job.alarm.data) cannot_replay();  // a replay goes on only as a call does that passes its checks
  return !*job.alarm.data;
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
      if (replay::Recorder::active && secret.numel()) replay::Recorder::active->add_secret(job.data[job.count]);
    }
    Call(secrets[0], ceil_div(std::ranges::max(job.bytes), Wipe::kRowBytes)).run_now(&job, runner<Wipe>(secrets[0]));
  }
}

void discard(const Tensor& secret, const Tensor&) { wipe({secret}); }

void define(Library& library) {
  TORCHKEM_OP(sponge);
  TORCHKEM_OP(hash_sha2);
  TORCHKEM_OP(blake3_pieces);
  TORCHKEM_OP(short_constant);
  TORCHKEM_OP(concat);
  TORCHKEM_OP(select_if_equal);
  TORCHKEM_OP(rows_equal);
  TORCHKEM_OP(all_true);
  TORCHKEM_OP(wipe);
  TORCHKEM_OP(discard);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::bytes_ops
