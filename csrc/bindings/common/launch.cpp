#include "bindings/common/launch.h"

namespace torchkem::bindings {

OnDevice::OnDevice([[maybe_unused]] const Tensor& tensor) {
#ifdef TORCHKEM_CUDA
  if (int device = tensor.get_device_index(); tensor.is_cuda()) {
    guard.emplace(device);
    streams = cuda::borrow_streams(device, current_stream(device));
    return;
  }
#endif
  streams = std::make_unique<cuda::Streams>();
}

bool is_capturing([[maybe_unused]] const Tensor& tensor) {
#ifdef TORCHKEM_CUDA
  // The default stream cannot be captured, and asking about it could start a context on another device.
  cuda::Stream stream = tensor.is_cuda() ? current_stream(tensor.get_device_index()) : nullptr;
  return stream && cuda::is_capturing(stream);
#else
  return false;
#endif
}

}  // namespace torchkem::bindings
