// X25519, AES, and authenticated ciphers over the chunks of a stream or over records.
#include "bindings/ciphers.h"

#include <cstring>

namespace torchkem::bindings {

Cipher cipher_named(StringHandle handle) {
  std::string name = take(handle);
  if (name == "aes-128-gcm") return Cipher::aes_128_gcm;
  if (name == "aes-256-gcm") return Cipher::aes_256_gcm;
  STD_TORCH_CHECK(name == "chacha20-poly1305", "torchkem: there is no cipher ", name);
  return Cipher::chacha20_poly1305;
}

}  // namespace torchkem::bindings

namespace torchkem::bindings::ciphers_ops {
namespace {

using torchkem::x25519::Comb;

Tensor x25519(const Tensor& scalar, const Tensor& point) {
  Call call({scalar, point});
  Bytes scalars = call.input(scalar, 32);
  if (width_of(point) == sizeof(Comb)) {
    return call.run(X25519Comb{.scalar = scalars, .combs = call.aligned(point, sizeof(Comb)), .out = call.output(32)},
                    30);
  }
  return call.run(X25519{.scalar = scalars, .point = call.input(point, 32), .out = call.output(32)}, 50);
}

Tensor x25519_prepare(const Tensor& point) {
  Call call({point});
  return call.run(X25519Prepare{.point = call.input(point, 32), .out = call.output(sizeof(Comb))});
}

Comb comb_of_base_point() {
  const uint8_t nine[32] = {9};
  Comb comb;
  cpu::run(cpu::level(), X25519Prepare{.point = {nine}, .out = {reinterpret_cast<uint8_t*>(&comb)}}, {0, 1});
  return comb;
}

Tensor x25519_base(const Tensor& scalar) {
  static const Comb base = comb_of_base_point();
  Call call({scalar});
  return call.run(X25519Comb{.scalar = call.input(scalar, 32), .out = call.output(32), .base = base}, 30);
}

Tensor aes256_ctr(const Tensor& key, int64_t size) {
  Call call({key});
  int bytes = multiple_of(AesCtr::kBlockBytes, size, AesCtr::kMaxBlocks * AesCtr::kBlockBytes, "size");
  return call.run(AesCtr{.key = call.aligned(key, AesCtr::kKeyBytes), .out = call.output(bytes)});
}

bool is_bytes(const Tensor& tensor) { return tensor.scalar_type() == ScalarType::Byte && tensor.is_contiguous(); }

uint8_t* bytes_of(const Tensor& tensor, bool written) {
  return static_cast<uint8_t*>(written ? tensor.mutable_data_ptr() : const_cast<void*>(tensor.const_data_ptr()));
}

// `plain` lies end to end from byte `start` of the stream's plaintext. Opening returns whether each chunk is authentic.
Tensor run_chunks(const Tensor& key, int64_t first_chunk, bool ends_stream, const std::vector<Tensor>& plain,
                  int64_t start, const Tensor& sealed, bool opening) {
  constexpr int64_t kMaxBytes = int64_t{1} << 62;
  STD_TORCH_CHECK(key.is_cpu() && is_bytes(key) && key.numel() == 32, "torchkem: expected a 32-byte key on the CPU");
  STD_TORCH_CHECK(is_bytes(sealed), "torchkem: expected sealed chunks as contiguous bytes");
  STD_TORCH_CHECK(first_chunk >= 0 && first_chunk < kMaxBytes / kChunkBytes && start >= 0 && start < kMaxBytes,
                  "torchkem: a position in the stream is out of range");
  Call call(sealed, ceil_div(sealed.numel(), kChunkBytes + kTagBytes));
  int64_t plain_bytes = sealed.numel() - call.rows() * kTagBytes;
  int64_t missing = call.rows() * kChunkBytes - plain_bytes;
  STD_TORCH_CHECK(missing <= (ends_stream ? kChunkBytes : 0), "torchkem: expected whole chunks");

  std::vector<Piece> pieces;
  int64_t begin = start - first_chunk * kChunkBytes, end = begin;
  for (const Tensor& tensor : plain) {
    call.expect_device(tensor);
    STD_TORCH_CHECK(tensor.is_contiguous(), "torchkem: expected contiguous plaintext");
    int64_t size = tensor.numel() * tensor.element_size();
    if (size > 0) pieces.push_back({bytes_of(tensor, opening), end, end + size});
    end += size;
  }
  STD_TORCH_CHECK(opening || (begin <= 0 && end >= plain_bytes), "torchkem: the plaintext does not fill the chunks");

  int count = within(pieces.size(), 0, INT32_MAX / 2, "the number of pieces");
  Chunks job{.first_chunk = first_chunk,
             .ends_stream = ends_stream,
             .plain_bytes = plain_bytes,
             .sealed = bytes_of(sealed, !opening),
             .pieces = pieces.data(),
             .piece_count = count,
             .device_pieces = call.device_table<Piece>(count),
             .valid = opening ? call.output<bool>(1).data : nullptr};
  std::memcpy(job.key, key.const_data_ptr(), sizeof job.key);
  call.launch(job);
  return opening ? call.result(0) : sealed;
}

void seal_chunks(const Tensor& key, int64_t first_chunk, bool ends_stream, const std::vector<Tensor>& plain,
                 int64_t start, const Tensor& sealed) {
  run_chunks(key, first_chunk, ends_stream, plain, start, sealed, false);
}

Tensor open_chunks(const Tensor& key, int64_t first_chunk, bool ends_stream, const std::vector<Tensor>& plain,
                   int64_t start, const Tensor& sealed) {
  return run_chunks(key, first_chunk, ends_stream, plain, start, sealed, true);
}

// The part of a job that sealing and opening share.
Records records(Call& call, Cipher cipher, const Tensor& key, const Tensor& nonce, const Tensor& aad, const Tensor& in,
                const std::optional<Tensor>& lengths) {
  return {.cipher = cipher,
          .key = call.input(key, key_bytes(cipher)),
          .nonce = call.input(nonce, 12),
          .aad = call.input(aad, width_of(aad)),
          .in = call.input(in, width_of(in)),
          .lengths = call.column<int64_t>(lengths)};
}

Tensor seal_records(StringHandle cipher, const Tensor& key, const Tensor& nonce, const Tensor& aad,
                    const Tensor& header, const Tensor& plain, const std::optional<Tensor>& lengths) {
  Call call({key, nonce, aad, header, plain, lengths.value_or(plain)});
  STD_TORCH_CHECK(call.rows() == 0 || key.size(0) == call.rows(), "torchkem: each record needs a key of its own");
  Records job = records(call, cipher_named(cipher), key, nonce, aad, plain, lengths);
  job.header_bytes = width_of(header);
  job.header = call.input(header, job.header_bytes);
  job.out = call.output(job.header_bytes + job.in.width + kTagBytes);
  return call.run(job);
}

std::tuple<Tensor, Tensor> open_records(StringHandle cipher, const Tensor& key, const Tensor& nonce, const Tensor& aad,
                                        int64_t header_bytes, const Tensor& sealed,
                                        const std::optional<Tensor>& lengths) {
  Call call({key, nonce, aad, sealed, lengths.value_or(sealed)});
  Records job = records(call, cipher_named(cipher), key, nonce, aad, sealed, lengths);
  job.opening = true;
  job.header_bytes = within(header_bytes, 0, kMaxWidth, "header_bytes");
  job.out = call.output(std::max(0, job.in.width - job.header_bytes - kTagBytes));
  job.valid = call.output<bool>(1);
  return {call.run(job), call.result(1)};
}

void define(Library& library) {
  TORCHKEM_OP(x25519);
  TORCHKEM_OP(x25519_prepare);
  TORCHKEM_OP(x25519_base);
  TORCHKEM_OP(aes256_ctr);
  TORCHKEM_OP(seal_chunks);
  TORCHKEM_OP(open_chunks);
  TORCHKEM_OP(seal_records);
  TORCHKEM_OP(open_records);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::ciphers_ops
