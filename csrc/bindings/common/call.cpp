#include "bindings/common/call.h"

#include <stdexcept>
#include <string>

#include "core/bytes/jobs.h"

namespace torchkem::bindings {
namespace {

using replay::Recorder;

int64_t batch_of(const std::vector<Tensor>& operands) {
  int64_t rows = 1;
  for (const Tensor& operand : operands) {
    width_of(operand);
    rows = rows == 0 || operand.size(0) == 0 ? 0 : std::max(rows, operand.size(0));
  }
  return rows;
}

const Tensor& first_of(const std::vector<Tensor>& operands) {
  STD_TORCH_CHECK(!operands.empty(), "torchkem: expected at least one tensor");
  return operands[0];
}

}  // namespace

int within(int64_t value, int64_t low, int64_t high, const char* name) {
  STD_TORCH_CHECK(low <= value && value <= high, "torchkem: ", name, " must be in [", low, ", ", high, "], got ",
                  value);
  return static_cast<int>(value);
}

int multiple_of(int unit, int64_t value, int64_t most, const char* name) {
  STD_TORCH_CHECK(value % unit == 0, "torchkem: ", name, " must be a multiple of ", unit, ", got ", value);
  return within(value, unit, most, name);
}

int width_of(const Tensor& tensor) {
  STD_TORCH_CHECK(tensor.dim() == 2, "torchkem: expected a [rows, width] tensor, got ", tensor.dim(), " dimensions");
  return within(tensor.size(1), 0, kMaxWidth, "a row's length");
}

std::string take(StringHandle handle) {
  const char* data;
  size_t length;
  TORCH_ERROR_CODE_CHECK(torch_string_c_str(handle, &data));
  TORCH_ERROR_CODE_CHECK(torch_string_length(handle, &length));
  std::string text(data, length);
  TORCH_ERROR_CODE_CHECK(torch_delete_string(handle));
  return text;
}

std::optional<Tensor> try_allocate(const Tensor& like, const std::vector<int64_t>& sizes, int32_t dtype) {
  std::vector<int64_t> strides(sizes.size(), 1);
  for (int dim = std::ssize(sizes) - 2; dim >= 0; --dim)
    strides[dim] = strides[dim + 1] * std::max<int64_t>(sizes[dim + 1], 1);
  int32_t device = like.is_cuda() ? aoti_torch_device_type_cuda() : aoti_torch_device_type_cpu();
  AtenTensorHandle made;
  if (aoti_torch_empty_strided(sizes.size(), sizes.data(), strides.data(), dtype, device, like.get_device_index(),
                               &made))
    return std::nullopt;
  return Tensor(made);
}

Call::Call(const std::vector<Tensor>& operands) : Call(first_of(operands), batch_of(operands)) {}

Call::Call(const Tensor& on_device_of, int64_t rows) : first_(on_device_of), rows_(within(rows, 0, kMaxRows, "rows")) {}

void Call::expect_device(const Tensor& tensor) const {
  STD_TORCH_CHECK(tensor.is_cuda() == first_.is_cuda() && tensor.get_device_index() == first_.get_device_index(),
                  "torchkem: expected every tensor on one device");
}

Tensor Call::allocate(int64_t rows, int64_t width, ScalarType dtype, int64_t element_bytes) const {
  namespace abi = torch::stable::detail;
  std::optional<Tensor> made = try_allocate(first_, {rows, width}, abi::to<int32_t>(abi::from(dtype)));
  if (!made) {
    std::string device = first_.is_cuda() ? "cuda:" + std::to_string(first_.get_device_index()) : "cpu";
    throw std::runtime_error("torchkem: cannot allocate " + std::to_string(rows * width * element_bytes) +
                             " bytes on " + device);
  }
  if (Recorder::active) Recorder::active->add_buffer(made->const_data_ptr(), rows, width * element_bytes);
  return *made;
}

Tensor Call::readable(const Tensor& tensor, ScalarType dtype, int64_t width, int alignment) {
  expect_device(tensor);
  STD_TORCH_CHECK(tensor.scalar_type() == dtype, "torchkem: expected ", dtype, ", got ", tensor.scalar_type());
  STD_TORCH_CHECK(width_of(tensor) == width, "torchkem: expected rows of ", width, ", got ", tensor.size(1));
  int64_t count = tensor.size(0);
  STD_TORCH_CHECK(rows_ == 0 || (count > 0 && rows_ % count == 0), "torchkem: ", count, " rows cannot serve ", rows_);
  STD_TORCH_CHECK(width * tensor.element_size() % alignment == 0, "torchkem: expected whole 16-byte blocks");

  uintptr_t starts = reinterpret_cast<uintptr_t>(tensor.const_data_ptr());
  if (count > 1) starts |= tensor.stride(0) * tensor.element_size();
  if (starts % alignment == 0 && (tensor.stride(1) == 1 || width <= 1)) return tensor;
  int size = tensor.element_size();
  Tensor& copy = copies_.emplace_back(allocate(count, width, dtype, size));
  if (tensor.stride(1) == 1) {
    Call pass(tensor, count);
    pass.launch(Concat{{{pass.view<const uint8_t>(tensor, size)}, 1, static_cast<int>(width * size)},
                       pass.view<uint8_t>(copy, size)});
  } else {
    cannot_replay();
    torch::stable::copy_(copy, tensor);
  }
  return copy;
}

Rows<int> Call::alarm(cuda::Streams& streams) {
  int* word = streams.alarm();
  *word = 0;
  if (Recorder::active) {
    Recorder::active->add_buffer(word, 1, sizeof *word, replay::Buffer::alarm);
    operands_.push_back({word, 1, sizeof *word, true, true});
  }
  return {.data = word, .width = 1};
}

void Call::run_now(const void* job, replay::Runner run) const {
  if (rows_ == 0) return;
  std::optional<torch::stable::accelerator::DeviceGuard> guard;
  if (first_.is_cuda()) guard.emplace(first_.get_device_index());
  run(job, rows_, guard ? current_stream(first_.get_device_index()) : nullptr);
  if (Recorder::active) clear_stack();
}

Segments Call::segments(const std::vector<Tensor>& tensors) {
  within(tensors.size(), 1, Segments::kMax, "the number of segments");
  Segments all;
  for (const Tensor& tensor : tensors) {
    all.parts[all.count++] = input(tensor, width_of(tensor));
    all.bytes += width_of(tensor);
  }
  return all;
}

}  // namespace torchkem::bindings
