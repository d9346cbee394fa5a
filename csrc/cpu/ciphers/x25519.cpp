// Layout   A row per 64-bit SIMD lane. Rows too few for a vector run one at a time, on 64-bit multiplies.
// Bounds   See core/ciphers/x25519.h and x25519_field.h.
// Secrets  The scalar and the result. Branches and addresses depend only on the rows' numbers.
#include "core/ciphers/jobs.h"
#include "cpu/ciphers/x25519_field.h"

namespace torchkem::cpu::TORCHKEM_LEVEL {
namespace {

constexpr int kCount = kLanes<U64>;
constexpr int kFewRows = 2;  // a vector takes as long as about three rows alone, and the portable one longer

template <class Job>
void run_one(const Job& job, int64_t row) {
  uint32_t words[x25519::kWords];
  job.template multiply<OneElement>(row, [&](auto of_row) -> uint64_t { return of_row(row); }).encode(words);
  std::memcpy(job.out[row], words, sizeof words);
}

template <class Job>
void run_lanes(const Job& job, int64_t first, int count) {
  auto gather = [&](auto of_row) {
    U64 word{};
    for (int lane = 0; lane < kCount; ++lane) word[lane] = of_row(first + least(lane, count - 1));
    return word;
  };
  U64 words[x25519::kWords];
  job.template multiply<LaneElements>(first, gather).encode(words);
  for (int lane = 0; lane < count; ++lane) {
    for (int i = 0; i < x25519::kWords; ++i) store<uint32_t>(job.out[first + lane] + 4 * i, words[i][lane]);
  }
}

// together(a, b) is whether two rows may share a vector.
template <class Job, class Together>
void run_rows(const Job& job, Range rows, Together together) {
  for (int64_t row = rows.begin; row < rows.end;) {
    int count = 1;
    while (count < kCount && row + count < rows.end && together(row, row + count)) ++count;
    if (count > kFewRows) {
      run_lanes(job, row, count);
      row += count;
    } else {
      run_one(job, row++);
    }
  }
}

}  // namespace

template <>
void run(const X25519& job, Range rows) {
  run_rows(job, rows, [](int64_t, int64_t) { return true; });
}

template <>
void run(const X25519Comb& job, Range rows) {
  run_rows(job, rows, [&](int64_t a, int64_t b) { return &job.comb_of(a) == &job.comb_of(b); });
}

template <>
void run(const X25519Prepare& job, Range rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    reinterpret_cast<x25519::Comb*>(job.out[row])->fill<OneElement>(job.point[row]);
  }
}

}  // namespace torchkem::cpu::TORCHKEM_LEVEL
