// Streams of numbered chunks, whose keys and counters stay in a table on the device.
#include <cstddef>

#include "bindings/ciphers.h"
#include "core/replies/jobs.h"

namespace torchkem::bindings::replies_ops {
namespace {

using Turn = TakeTurns::Turn;
using Column = std::optional<Tensor>;

// A value for each row, in one dimension, since a view with two would add microseconds to each step.
template <class T>
Rows<const T> column(const Call& call, const Column& values) {
  if (!values) return {};
  call.expect_device(*values);
  STD_TORCH_CHECK(values->scalar_type() == kDtype<T> && values->dim() == 1 && values->size(0) == call.rows(),
                  "torchkem: expected one ", kDtype<T>, " for each row");
  return {static_cast<const T*>(values->const_data_ptr()), values->stride(0), Mark::rows, 1};
}

// It is changed where it lies, since a copy would number its chunks again.
ReplyTable table_of(const Call& call, const Tensor& table, const Column& names) {
  cannot_replay();
  call.expect_device(table);
  STD_TORCH_CHECK(table.scalar_type() == ScalarType::Byte && width_of(table) == sizeof(Reply) &&
                      table.is_contiguous() && reinterpret_cast<uintptr_t>(table.const_data_ptr()) % 16 == 0,
                  "torchkem: expected an aligned table of replies");
  return {static_cast<Reply*>(table.mutable_data_ptr()), within(table.size(0), 0, kMaxRows, "a table's rows"),
          column<int64_t>(call, names)};
}

void start_replies(const Tensor& table, const Column& names, StringHandle cipher, const Tensor& key,
                   const Tensor& nonce, const Tensor& wanted) {
  Call call({key, nonce});
  STD_TORCH_CHECK(call.rows() == 0 || key.size(0) == call.rows(), "torchkem: each reply needs a key of its own");
  call.launch(StartReplies{table_of(call, table, names), call.input(key, key_bytes(cipher_named(cipher))),
                           call.input(nonce, 12), column<bool>(call, wanted)});
}

// The results are the chunks, their sizes and, when opening, whether each is authentic. Every check and allocation
// comes before the first launch, so a call that is refused takes no number.
Call crypt_replies(const Tensor& table, const Column& names, Cipher cipher, const Tensor& chunks, const Column& lengths,
                   const Column& last, bool all_last, bool opening) {
  Call call({chunks});
  int width = within(width_of(chunks), 0, kMaxWidth - (opening ? 0 : kTagBytes), "a chunk's length");
  Records records{.cipher = cipher, .in = call.input(chunks, width), .opening = opening};
  records.out = call.output(opening ? std::max(0, width - kTagBytes) : width + kTagBytes);
  Tensor scratch = call.allocate(call.rows(), sizeof(Turn), ScalarType::Byte, 1);
  auto turns = static_cast<uint8_t*>(scratch.mutable_data_ptr());
  TakeTurns job{table_of(call, table, names),
                column<int64_t>(call, lengths),
                column<bool>(call, last),
                reinterpret_cast<Turn*>(turns),
                call.output<int64_t>(1),
                width,
                all_last,
                opening};
  if (opening) records.valid = call.output<bool>(1);
  if (call.rows() == 0) return call;

  auto bytes = [&](size_t offset, int size) { return Bytes{turns + offset, sizeof(Turn), Mark::rows, size}; };
  auto numbers = [&](size_t offset) {
    return Rows<const int64_t>{reinterpret_cast<int64_t*>(turns + offset), sizeof(Turn) / 8, Mark::rows, 1};
  };
  records.key = bytes(offsetof(Turn, key), key_bytes(cipher));
  records.nonce = bytes(offsetof(Turn, nonce), sizeof Turn::nonce);
  records.aad = bytes(offsetof(Turn, aad), sizeof Turn::aad);
  records.lengths = numbers(offsetof(Turn, length));
  records.aad_sizes = numbers(offsetof(Turn, aad_size));
  records.spent = {turns, sizeof(Turn), Mark::rows, offsetof(Turn, aad)};
  call.launch(job);
  call.launch(records);
  return call;
}

std::tuple<Tensor, Tensor> seal_replies(const Tensor& table, const Column& names, StringHandle cipher,
                                        const Tensor& plain, const Column& lengths, const Column& last, bool all_last) {
  Call call = crypt_replies(table, names, cipher_named(cipher), plain, lengths, last, all_last, false);
  return {call.result(0), call.result(1)};
}

std::tuple<Tensor, Tensor, Tensor> open_replies(const Tensor& table, const Column& names, StringHandle cipher,
                                                const Tensor& sealed, const Column& lengths, const Column& last,
                                                bool all_last) {
  Call call = crypt_replies(table, names, cipher_named(cipher), sealed, lengths, last, all_last, true);
  return {call.result(0), call.result(1), call.result(2)};
}

void define(Library& library) {
  TORCHKEM_OP(start_replies);
  TORCHKEM_OP(seal_replies);
  TORCHKEM_OP(open_replies);
}

}  // namespace

TORCHKEM_REGISTER(define)

}  // namespace torchkem::bindings::replies_ops
