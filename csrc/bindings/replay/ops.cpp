// The ops that record a call's jobs and launch them again, and the tapes between the two.
// torchkem/batch/replay.py says when.
#include <pthread.h>

#include <bit>
#include <map>
#include <mutex>

#include "bindings/replay/play.h"

namespace torchkem::bindings::replay_ops {
namespace {

using replay::Recorder, replay::Tape;

int32_t dtype_of(const Tensor& tensor) {
  int32_t dtype;
  TORCH_ERROR_CODE_CHECK(aoti_torch_get_dtype(tensor.get(), &dtype));
  return dtype;
}

// All that a call's jobs may depend on. Of the lead, that is only the next power of two.
struct Signature {
  std::vector<int64_t> words;
  int64_t lead = 1, rank;
  bool replayable;

  Signature(int64_t label, const std::vector<Tensor>& inputs, const std::vector<int64_t>& batch)
      : rank(batch.size() + 1), replayable(!inputs.empty() && !Recorder::active) {
    for (const Tensor& input : inputs) {
      rank = std::max(rank, input.dim());
      replayable &= input.dim() > 0 && (input.is_cuda() || input.is_cpu());
    }
    if (!replayable) return;
    bool batch_leads = rank > 1 && rank == std::ssize(batch) + 1;
    if (batch_leads) lead = std::max(lead, batch[0]);
    for (const Tensor& input : inputs) lead = rank > 1 && input.dim() == rank ? std::max(lead, input.size(0)) : lead;

    words.reserve(64);
    words = {label, static_cast<int64_t>(std::bit_width<uint64_t>(lead - 1)), std::ssize(batch)};
    words.insert(words.end(), batch.begin(), batch.end());
    words.push_back(batch_leads && batch[0] == lead);
    if (words.back()) words[3] = 1;
    for (const Tensor& input : inputs) {
      int64_t alignment = reinterpret_cast<uintptr_t>(input.const_data_ptr()) % 16;
      words.insert(words.end(),
                   {input.is_cuda(), input.get_device_index(), dtype_of(input), alignment, input.dim(), grows(input)});
      for (int dim = 0; dim < input.dim(); ++dim) {
        words.insert(words.end(), {dim == 0 && grows(input) ? 1 : input.size(dim), input.stride(dim)});
      }
    }
    replayable = lead <= kMaxRows && !is_capturing(inputs[0]);
  }

  bool grows(const Tensor& input) const { return lead > 1 && input.dim() == rank && input.size(0) == lead; }
};

// The tapes, by signature. The one that was used longest ago makes room.
class Tapes {
 public:
  static Tapes& instance() {
    static Tapes* tapes = new Tapes;  // never destroyed: threads may outlive static objects
    return *tapes;
  }

  std::shared_ptr<const Tape> find(const Signature& signature) {
    std::lock_guard lock(mutex_);
    auto found = entries_.find(signature.words);
    if (found == entries_.end()) return nullptr;
    found->second.used = ++clock_;
    return found->second.tape;
  }

  // A call that comes once is not worth recording, and one that was spoilt is tried again ever more seldom.
  bool is_due(const Signature& signature) {
    std::lock_guard lock(mutex_);
    if (entries_.size() == kMost && !entries_.contains(signature.words)) {
      entries_.erase(std::ranges::min_element(entries_, {}, [](const auto& entry) { return entry.second.used; }));
    }
    Entry& entry = entries_[signature.words];
    entry.used = ++clock_;
    if (entry.tape || ++entry.calls < entry.due) return false;
    entry.due *= 16;
    return true;
  }

  void keep(const std::vector<int64_t>& words, std::shared_ptr<const Tape> tape) {
    std::lock_guard lock(mutex_);
    if (auto found = entries_.find(words); found != entries_.end()) found->second.tape = std::move(tape);
  }

 private:
  static constexpr size_t kMost = 1024;

  struct Entry {
    std::shared_ptr<const Tape> tape;
    int64_t used = 0, calls = 0, due = 2;
  };

  // A child would otherwise inherit a lock that some other thread held.
  Tapes() {
    pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
  }

  static inline std::mutex mutex_;
  std::map<std::vector<int64_t>, Entry> entries_;
  int64_t clock_ = 0;
};

std::vector<Tensor> replay_call(int64_t label, const std::vector<Tensor>& inputs, const std::vector<int64_t>& batch) {
  Signature signature(label, inputs, batch);
  std::shared_ptr<const Tape> tape = signature.replayable ? Tapes::instance().find(signature) : nullptr;
  return tape ? replay::play(*tape, inputs, signature.lead) : std::vector<Tensor>();
}

thread_local std::vector<int64_t> being_recorded;

bool start_recording(int64_t label, const std::vector<Tensor>& inputs, const std::vector<int64_t>& batch) {
  Signature signature(label, inputs, batch);
  if (!signature.replayable || !Tapes::instance().is_due(signature)) return false;
  being_recorded = signature.words;
  Recorder::active = std::make_unique<Recorder>(signature.lead);
  for (const Tensor& input : inputs) {
    int64_t row_bytes = input.numel() ? input.size(input.dim() - 1) * input.element_size() : 0;
    Recorder::active->add_input(input.const_data_ptr(), row_bytes, signature.grows(input));
  }
  return true;
}

void stop_recording(const std::vector<Tensor>& results) {
  std::unique_ptr<Recorder> recorder = std::move(Recorder::active);
  if (!recorder || results.empty()) return;
  for (const Tensor& result : results) {
    if (!result.is_contiguous()) recorder->spoil();
    recorder->add_result(result.const_data_ptr(), result.numel() * result.element_size(), dtype_of(result),
                         {result.sizes().begin(), result.sizes().end()});
  }
  Tapes::instance().keep(being_recorded, recorder->finish(results[0].is_cuda()));
}

}  // namespace

STABLE_TORCH_LIBRARY_IMPL(torchkem, CompositeExplicitAutograd, library) {
  TORCHKEM_OP(replay_call);
  TORCHKEM_OP(start_recording);
  TORCHKEM_OP(stop_recording);
}

}  // namespace torchkem::bindings::replay_ops
