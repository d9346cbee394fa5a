// Products of polynomials, and the parts of the "cublas" engine.
#include <string>

#include "bindings/convolve.h"

namespace torchkem::bindings::convolve_ops {
namespace {

constexpr int kMaxWindow = 2 * kMaxRank * kMaxConvolution;

Ring ring_named(const std::string& name) {
  if (name == "cyclic") return {.constant = 1, .linear = 0};
  if (name == "negacyclic") return {.constant = -1, .linear = 0};
  STD_TORCH_CHECK(name == "prime", "torchkem: there is no ring ", name);
  return {.constant = 1, .linear = 1};
}

Convolve convolve_job(ConvolveCall& call, const Tensor& a, const Tensor& b, const std::string& ring, int64_t height,
                      int64_t depth, bool transposed, bool small, bool int32) {
  int lines = within(height, 1, kMaxRank, "height"), columns = within(depth, 1, kMaxRank, "depth");
  return {.a = call.polys(a, lines * columns, call.q),
          .b = call.polys(b, columns, small ? Modulus::of(256) : call.q),
          .out = call.products(lines, int32),
          .n = call.n,
          .q = call.q,
          .ring = ring_named(ring),
          .height = lines,
          .depth = columns,
          .transposed = transposed,
          .small = small};
}

Tensor convolve(const Tensor& a, const Tensor& b, int64_t n, int64_t q, StringHandle ring_name, int64_t height,
                int64_t depth, bool transposed, bool small, bool int32, StringHandle engine_name) {
  std::string ring = take(ring_name), engine = take(engine_name);
  ConvolveCall call({a, b}, n, q);
  STD_TORCH_CHECK(a.is_cuda() != (engine == "cpu"), "torchkem: this device has no engine ", engine);
  Convolve job = convolve_job(call, a, b, ring, height, depth, transposed, small, int32);
  if (engine == "dp2a") return call.run_on_cuda(ConvolveDp2a{job});
  if (engine == "int32") return call.run_on_cuda(ConvolveInt32{job});
  if (engine == "ntt") return call.run_on_cuda(ConvolveNtt{job});
  if (engine == "tensor_core") return call.run_on_cuda(job);

  STD_TORCH_CHECK(engine == "cpu", "torchkem: there is no engine ", engine);
  job.a = call.narrow(a, job.a, job.height * job.depth);
  job.b = call.narrow(b, job.b, job.depth);
  return call.run(job);
}

Tensor residues(const Tensor& a, int64_t n, int64_t q) {
  ConvolveCall call({a}, n, q);
  return call.run(
      Narrow{.in = call.polys(a, 1, call.q), .out = call.output<int16_t>(padded(call.n)), .n = call.n, .count = 1});
}

Tensor limb_windows(const Tensor& a, int64_t n, int64_t q, StringHandle ring_name, int64_t depth, bool extended,
                    int64_t count, int64_t step, int64_t length, int64_t shift, int64_t bits) {
  std::string ring = take(ring_name);
  ConvolveCall call({a}, n, q);
  LimbWindows job{.n = call.n,
                  .ring = ring_named(ring),
                  .depth = within(depth, 1, kMaxRank, "depth"),
                  .extended = extended,
                  .count = within(count, 1, padded(call.n), "count"),
                  .step = within(step, 1, padded(call.n), "step"),
                  .length = within(length, 8, 2 * kMaxConvolution, "length"),
                  .shift = within(shift, 0, 15, "shift"),
                  .bits = within(bits, 1, 12, "bits")};
  STD_TORCH_CHECK(length % 8 == 0, "torchkem: length must be a multiple of 8, got ", length);
  within(call.rows() * count * depth * (length / 8), 0, INT32_MAX, "the number of octets");
  for (int at = 0; 1 << at < q; at += job.bits) job.bias += 1 << (at + job.bits - 1);
  job.a = call.narrow(a, call.polys(a, job.depth, call.q), job.depth);
  job.out = call.output<uint16_t>(count * depth * length);
  return call.run_on_cuda(job);
}

// The dot product of each of a row's windows in `left` with each of its windows in `right`.
Tensor multiply_windows(const Tensor& left, const Tensor& right, int64_t length) {
  Call call({left, right});
  int depth = within(length, 8, kMaxWindow, "length");
  int left_count = within(width_of(left) / depth, 1, kMaxWindow, "the number of left windows");
  int right_count = within(width_of(right) / depth, 1, kMaxWindow, "the number of right windows");
  STD_TORCH_CHECK(left.is_contiguous() && right.is_contiguous(), "torchkem: expected contiguous windows");
  const void* left_data = call.aligned<uint16_t>(left, left_count * depth).data;
  const void* right_data = call.aligned<uint16_t>(right, right_count * depth).data;
  float* out = call.output<float>(left_count * right_count).data;
  if (call.rows() == 0) return call.result(0);

  STD_TORCH_CHECK(left.size(0) == call.rows(), "torchkem: only the right windows may be shared");
  int batch = right.size(0), m = within(call.rows() / batch * left_count, 1, INT32_MAX, "the number of windows");
  torch::stable::accelerator::DeviceGuard guard(left.get_device_index());
  run_cublas({left_data, right_data, out, batch, m, right_count, depth});
  return call.result(0);
}

Tensor join_limbs(const std::vector<Tensor>& products, const std::vector<int64_t>& shifts, const Tensor& a,
                  const Tensor& b, int64_t n, int64_t q, StringHandle ring_name, int64_t height, int64_t depth,
                  bool small, bool int32) {
  std::string ring = take(ring_name);
  ConvolveCall call({a, b}, n, q);
  JoinLimbs job{convolve_job(call, a, b, ring, height, depth, false, small, int32)};
  job.count = within(products.size(), 1, JoinLimbs::kMax, "the number of products");
  STD_TORCH_CHECK(shifts.size() == products.size(), "torchkem: expected a shift for each product");
  for (int i = 0; i < job.count; ++i) {
    job.products[i] = call.aligned<float>(products[i], job.height * padded(call.n));
    job.weights[i] = call.q.reduce(1u << within(shifts[i], 0, 31, "a shift"));
  }
  return call.run_on_cuda(job);
}

void define(Library& library) {
  TORCHKEM_OP(convolve);
  TORCHKEM_OP(residues);
}

void define_cublas(Library& library) {
  TORCHKEM_OP(limb_windows);
  TORCHKEM_OP(multiply_windows);
  TORCHKEM_OP(join_limbs);
}

}  // namespace

TORCHKEM_REGISTER(define)
TORCHKEM_REGISTER_CUDA(define_cublas)

}  // namespace torchkem::bindings::convolve_ops
