#include "bindings/replay/recorder.h"

#include <algorithm>
#include <numeric>

#include "core/common/rows.h"

namespace torchkem::bindings::replay {
namespace {

constexpr size_t kMaxSteps = 128;

uintptr_t address(const void* data) { return reinterpret_cast<uintptr_t>(data); }

}  // namespace

Count Recorder::count(int64_t rows) {
  if (lead_ == 1 || rows == 1) return {rows, false};
  spoilt_ |= rows % lead_ != 0;
  return {rows / lead_, true};
}

void Recorder::add_input(const void* data, int64_t row_bytes, bool grows) {
  Place place{address(data), address(data) + row_bytes};
  // Where two overlap, an address does not tell which one a job was given.
  for (const Place& other : places_) spoilt_ |= std::max(place.start, other.start) < std::min(place.end, other.end);
  places_.push_back(place);
  tape_.buffers.push_back({Buffer::input, {row_bytes, grows}});
}

void Recorder::add_buffer(const void* data, int64_t rows, int64_t row_bytes, Buffer::Kind kind) {
  if (spoilt_) return;
  Count bytes = count(rows);
  bytes.each *= row_bytes;
  places_.push_back({address(data), address(data) + rows * row_bytes});
  tape_.buffers.push_back({kind, bytes});
}

// The newest, since the allocator hands out freed memory again.
int Recorder::buffer_at(const void* data) {
  int index = places_.size() - 1;
  while (index >= 0 && (address(data) < places_[index].start || address(data) >= places_[index].end)) --index;
  spoilt_ |= index < 0;
  return index;
}

void Recorder::add_secret(const void* data) {
  int index = buffer_at(data);
  if (spoilt_) return;
  spoilt_ |= tape_.buffers[index].kind == Buffer::input;
  tape_.buffers[index].kind = Buffer::secret;
}

void Recorder::add_result(const void* data, int64_t bytes, int32_t dtype, std::vector<int64_t> sizes) {
  int index = buffer_at(data);
  if (spoilt_) return;
  Buffer& buffer = tape_.buffers[index];
  spoilt_ |= buffer.kind != Buffer::scratch || buffer.bytes.at(lead_) != bytes || places_[index].writer < 0;
  if (lead_ > 1) spoilt_ |= !buffer.bytes.grows || sizes.empty() || sizes[0] % lead_ != 0;
  if (!sizes.empty()) sizes[0] /= lead_;
  buffer.kind = Buffer::result;
  tape_.results.push_back({index, dtype, sizes});
}

void Recorder::add_step(Step step, const std::vector<Operand>& operands) {
  spoilt_ |= step.rows.each == 0 || tape_.steps.size() == kMaxSteps;

  // A job is plain data, so its Rows are found by their marks.
  for (size_t word = 0; word + sizeof(Bytes) / 8 <= step.job.size() && !spoilt_; ++word) {
    Bytes rows;
    std::memcpy(static_cast<void*>(&rows), &step.job[word], sizeof rows);
    if (rows.mark != Mark::rows || !rows.data) continue;
    step.job[word] = 0;
    step.pointers.push_back({static_cast<int>(word), rows.width > 0 ? buffer_at(rows.data) : 0});
    if (rows.width > 0 && !spoilt_) step.job[word] = address(rows.data) - places_[step.pointers.back().buffer].start;
  }
  spoilt_ |= std::ssize(step.pointers) > std::ranges::count_if(operands, &Operand::data);  // a constant holds the mark

  for (const Operand& operand : operands) {
    int index = operand.bytes > 0 ? buffer_at(operand.data) : -1;
    if (spoilt_ || index < 0) continue;
    const Buffer& buffer = tape_.buffers[index];
    Place& place = places_[index];
    // Its first row is in the same place for any lead, and the others follow as far as the buffer grows.
    spoilt_ |= address(operand.data) + operand.bytes > place.start + buffer.bytes.each;
    spoilt_ |= count(operand.count).grows && !buffer.bytes.grows && !operand.repeats;
    // A step writes new memory, and reads an input or what another step wrote, unless that has been cleared.
    spoilt_ |= buffer.kind == Buffer::secret;
    spoilt_ |= operand.written != (buffer.kind != Buffer::input && place.writer < 0);
    if (place.writer >= 0) step.needs.push_back(place.writer);
    if (operand.written) place.writer = tape_.steps.size();
    step.is_check |= buffer.kind == Buffer::alarm;
  }
  if (!spoilt_) tape_.steps.push_back(std::move(step));
}

std::shared_ptr<const Tape> Recorder::finish(bool for_gpu) {
  if (spoilt_ || tape_.results.empty()) return nullptr;
  Step last{.length = 1, .needs = std::vector<int>(tape_.steps.size())};
  std::iota(last.needs.begin(), last.needs.end(), 0);
  tape_.steps.push_back(last);
  if (for_gpu) schedule(tape_, lead_);
  return std::make_shared<const Tape>(std::move(tape_));
}

}  // namespace torchkem::bindings::replay
