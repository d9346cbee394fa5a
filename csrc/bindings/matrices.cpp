// Ops on matrices mod q.
#include <optional>

#include "bindings/common/call.h"
#include "core/matrices/jobs.h"

namespace torchkem::bindings::matrices_ops {
namespace {

using matrix::kLineStep;
using matrix::kMaxDepth;
using matrix::Layout;
using matrix::pitch_of;

// In the order of MATRIX_ENGINES in torchkem/ops/matrices.py. The first is also the CPU's.
enum Engine { kTensorCore, kCublas, kDp2a, kInt32 };

Modulus modulus_of(int64_t q) { return Modulus::of(within(q, 2, 1 << 16, "q")); }

// Kernels number the octets of a whole batch in 31 bits.
void check_size(const Call& call, int64_t width) {
  within(width, 1, kMaxWidth, "a matrix's size");
  within(call.rows() * ceil_div(width, 256) * 32, 0, INT32_MAX, "the number of octets");
}

Layout layout_of(const Call& call, int64_t lines, int64_t length, bool transposed) {
  Layout layout = Layout::of(within(lines, 1, kMaxDepth, "lines"), within(length, 1, kMaxDepth, "length"), transposed);
  check_size(call, layout.size());
  return layout;
}

// The pitch of a matrix of so many lines.
int pitch_in(const Tensor& tensor, int64_t lines) {
  int pitch = width_of(tensor) / within(lines, 1, kMaxWidth, "the number of lines");
  STD_TORCH_CHECK(pitch > 0 && pitch % kLineStep == 0, "torchkem: expected lines padded to a multiple of 64");
  return pitch;
}

Tensor matrix_residues(const Tensor& words, int64_t q, int64_t offset, bool is_signed) {
  Call call({words});
  Modulus modulus = modulus_of(q);
  int count = width_of(words) / 32 * 8;
  check_size(call, count);
  return call.run(matrix::Residues{.in = call.aligned<int16_t>(words, 4 * count),
                                   .out = call.output<int16_t>(count),
                                   .modulus = modulus,
                                   .offset = static_cast<uint32_t>(within(offset, 0, 1 << 16, "offset")),
                                   .if_top_bit = is_signed ? modulus.value - 1 - modulus.reduce_long(UINT64_MAX) : 0});
}

Tensor expand_matrix(const Tensor& seed, int64_t n, int64_t first, int64_t count, bool transposed, bool aes) {
  Call call({seed});
  int order = within(n, 1, kMaxDepth, "n"), strip = within(count, 1, order, "count");
  STD_TORCH_CHECK(!aes || order % 8 == 0, "torchkem: AES needs n to be a multiple of 8, got ", n);
  within(call.rows() * pitch_of(strip), 0, INT32_MAX, "the number of lines");
  return call.run(
      matrix::Expand{.seed = call.aligned(seed, matrix::kSeedBytes),
                     .out = call.output<int16_t>(transposed ? n * pitch_of(strip) : strip * pitch_of(order)),
                     .n = order,
                     .first = within(first, 0, order - strip, "first"),
                     .count = strip,
                     .transposed = transposed,
                     .aes = aes});
}

template <class T>
Tensor sample_as(Call& call, const Tensor& words, const std::vector<int64_t>& thresholds, const Layout& layout) {
  matrix::Sample<T> job{.words = call.input<int16_t>(words, layout.entries()),
                        .out = call.output<T>(layout.size()),
                        .layout = layout,
                        .count = within(thresholds.size(), 0, matrix::Sample<T>::kMaxThresholds, "thresholds")};
  for (int i = 0; i < job.count; ++i) job.thresholds[i] = within(thresholds[i], 0, INT16_MAX, "a threshold");
  return call.run(job);
}

Tensor sample_matrix(const Tensor& words, const std::vector<int64_t>& thresholds, int64_t lines, int64_t length,
                     bool transposed, bool small) {
  Call call({words});
  Layout layout = layout_of(call, lines, length, transposed);
  return (small ? sample_as<int8_t> : sample_as<int16_t>)(call, words, thresholds, layout);
}

Tensor pack_matrix(const Tensor& in, int64_t bits, int64_t lines, int64_t length, bool transposed) {
  Call call({in});
  Layout layout = layout_of(call, lines, length, transposed);
  int size = ceil_div(layout.entries() * within(bits, 8, 16, "bits"), 8);
  return call.run(matrix::Pack{call.aligned<int16_t>(in, layout.size()), call.output(size), layout, int(bits)});
}

Tensor unpack_matrix(const Tensor& in, int64_t bits, int64_t lines, int64_t length, bool transposed) {
  Call call({in});
  Layout layout = layout_of(call, lines, length, transposed);
  int size = ceil_div(layout.entries() * within(bits, 8, 16, "bits"), 8);
  return call.run(matrix::Unpack{call.input(in, size), call.output<int16_t>(layout.size()), layout, int(bits)});
}

// Splits the wide operand into signed bytes, multiplies both halves in one int8 GEMM, and joins the sums.
Tensor multiply_by_cublas(Call& call, const matrix::Product& job, const Tensor& wide) {
  int64_t rows = call.rows(), keys = wide.size(0);
  if (rows == 0) return call.result(0);
  STD_TORCH_CHECK(rows == 1 || (job.small.stride == job.small.width && job.small.group(1) == 1),
                  "torchkem: cuBLAS needs a small operand for each row, and no gaps between them");
  int half = ceil_div(job.wide_lines, 8) * 8;

  Call split(wide, keys), sums(wide, rows);
  check_size(split, half * job.depth);
  Rows<int8_t> bytes = split.output<int8_t>(2 * half * job.depth);
  split.run_on_cuda(matrix::SplitBytes{split.aligned<int16_t>(wide, job.wide.width), bytes, job.modulus});

  int32_t* out = sums.output<int32_t>(int64_t{job.small_lines} * 2 * half).data;
  torch::stable::accelerator::DeviceGuard guard(wide.get_device_index());
  run_cublas(ByteGemm{job.small.data, bytes.data, out, static_cast<int>(keys), job.group * job.small_lines, 2 * half,
                      job.depth, job.small_pitch});
  return call.run_on_cuda(matrix::JoinBytes{job, out, half, Divider::by(pitch_of(job.wide_lines))});
}

Tensor matrix_product(const Tensor& wide, const Tensor& small, const std::optional<Tensor>& addend, int64_t wide_lines,
                      int64_t small_lines, int64_t first, int64_t scale, int64_t q, int64_t engine) {
  Call call({wide, small});
  cannot_replay();  // `group` may be the number of rows
  int depth = within(pitch_in(wide, wide_lines), 0, kMaxDepth, "the depth"), small_pitch = pitch_in(small, small_lines);
  STD_TORCH_CHECK(within(first, 0, small_pitch - depth, "first") % kLineStep == 0, "torchkem: first is not aligned");
  int64_t width = small_lines * pitch_of(wide_lines);
  check_size(call, width);

  matrix::Product job{.wide = call.aligned<int16_t>(wide, wide_lines * depth),
                      .small = call.aligned<int8_t>(small, small_lines * small_pitch),
                      .addend = addend ? call.aligned<int16_t>(*addend, width) : Polys{},
                      .out = call.output<int16_t>(width),
                      .wide_lines = static_cast<int>(wide_lines),
                      .small_lines = static_cast<int>(small_lines),
                      .depth = depth,
                      .small_pitch = small_pitch,
                      .scale = within(scale, 0, 256, "scale"),
                      .modulus = modulus_of(q),
                      .group = call.rows() > 0 ? static_cast<int>(call.rows() / wide.size(0)) : 1,
                      .by_small_lines = Divider::by(small_lines)};
  if (call.rows() > 0) job.small.data += first;

  switch (within(engine, kTensorCore, wide.is_cuda() ? kInt32 : kTensorCore, "engine")) {
    case kCublas:
      return multiply_by_cublas(call, job, wide);
    case kDp2a:
      return call.run_on_cuda(matrix::ProductDp2a{job});
    case kInt32:
      return call.run_on_cuda(matrix::ProductInt32{job});
    default:
      return call.run(job);
  }
}

void define(Library& library) {
  TORCHKEM_OP(matrix_residues);
  TORCHKEM_OP(expand_matrix);
  TORCHKEM_OP(sample_matrix);
  TORCHKEM_OP(pack_matrix);
  TORCHKEM_OP(unpack_matrix);
  TORCHKEM_OP(matrix_product);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::matrices_ops
