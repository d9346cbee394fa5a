#include "bindings/replay/play.h"

#include "core/bytes/jobs.h"

namespace torchkem::bindings::replay {

std::vector<Tensor> play(const Tape& tape, const std::vector<Tensor>& inputs, int64_t lead) {
  constexpr int64_t kMostScratchBytes = int64_t{3} << 30, kAlignment = 256;
  for (const Step& step : tape.steps) {
    if (step.rows.at(lead) > kMaxRows) return {};
  }

  // One allocation holds all scratch, with the secrets first.
  std::vector<uintptr_t> starts(tape.buffers.size());
  int64_t bytes = 0, secret_bytes = 0;
  for (Buffer::Kind kind : {Buffer::secret, Buffer::scratch}) {
    secret_bytes = bytes;
    for (size_t i = 0; i < starts.size(); ++i) {
      if (tape.buffers[i].kind != kind) continue;
      starts[i] = bytes;
      bytes += ceil_div(tape.buffers[i].bytes.at(lead), kAlignment) * kAlignment;
    }
  }
  if (bytes > kMostScratchBytes) return {};
  std::optional<Tensor> scratch = try_allocate(inputs[0], {bytes}, aoti_torch_dtype_uint8());
  if (!scratch) return {};

  OnDevice device(inputs[0]);
  cuda::Streams& streams = *device.streams;
  int* alarm = nullptr;
  for (size_t i = 0; i < starts.size(); ++i) {
    Buffer::Kind kind = tape.buffers[i].kind;
    if (kind == Buffer::alarm) *(alarm = streams.alarm()) = 0;
    const void* base = kind == Buffer::input   ? inputs[i].const_data_ptr()
                       : kind == Buffer::alarm ? alarm
                                               : scratch->const_data_ptr();
    starts[i] += reinterpret_cast<uintptr_t>(base);
  }
  std::vector<Tensor> results;
  for (auto [buffer, dtype, sizes] : tape.results) {
    if (!sizes.empty()) sizes[0] *= lead;
    std::optional<Tensor> result = try_allocate(inputs[0], sizes, dtype);
    if (!result) return {};
    starts[buffer] = reinterpret_cast<uintptr_t>(results.emplace_back(*result).mutable_data_ptr());
  }

  if (tape.forks) streams.signal(0, kStart);
  for (const Step& step : tape.steps) {
    for (int event : step.waits) streams.wait(step.stream, event);
    if (!step.run) break;
    alignas(16) uint64_t job[kMaxJobWords];
    std::ranges::copy(step.job, job);
    for (auto [word, buffer] : step.pointers) job[word] += starts[buffer];
    step.run(job, step.rows.at(lead), streams[step.stream]);
    if (step.event >= 0) streams.signal(step.stream, step.event);
  }
  auto clear = [&](const Tensor& tensor, int64_t size) {
    Wipe job{{static_cast<uint8_t*>(tensor.mutable_data_ptr())}, {size}, 1};
    if (size > 0) runner<Wipe>(tensor)(&job, ceil_div(size, Wipe::kRowBytes), streams[0]);
  };
  clear(*scratch, secret_bytes);

  for (const Step& step : tape.steps) {
    if (step.is_check) streams.wait_on_host(step.event);
  }
  if (!alarm || !*alarm) return results;
  for (const Tensor& result : results) clear(result, result.numel() * result.element_size());
  return {};
}

}  // namespace torchkem::bindings::replay
