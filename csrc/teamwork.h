// Whether a program whose parallel kernels are brief is faster on one thread.
//
// That depends on how far apart the cores are, on whether the workers sleep between calls, and on
// what else the machine does. None of those is known to the compiler, so calls try both ways.
#ifndef XLA_PY_TEAMWORK_H_
#define XLA_PY_TEAMWORK_H_

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <limits>

namespace xla_py {

// Times are in nanoseconds.
class Teamwork {
 public:
  // False while another call has it. Only its holder may use the rest.
  bool TryHold() { return !is_held_.exchange(true, std::memory_order_acquire); }
  void LetGo() { is_held_.store(false, std::memory_order_release); }

  // For how long the next call should keep to one thread. One that runs longer than calls have so
  // far may have met other work, and shares the rest.
  double TimeAlone() const { return is_alone_ != is_trying_ ? 2 * last_call_ + kWaking : 0; }

  // Of a call that forked.
  void Note(double time, int64_t forks) {
    const double each = time / forks;  // So that loops may differ in their trips.
    spent_ += time, ++calls_;
    if (is_alone_ && each > 4 * kBriefFork) {  // Some calls have much more to do.
      is_alone_ = is_trying_ = false;
      return Rest(32 * time);
    }
    if (is_trying_) {
      tried_ = std::min(tried_, each);
      const bool is_hopeless = !is_alone_ && calls_ >= 2 && tried_ > 1.25 * usual_;
      if (is_hopeless || (calls_ >= kCalls && spent_ >= kTrial)) Decide();
      return;
    }
    last_call_ = time;
    if (spent_ < patience_) return;
    usual_ = std::min(usual_, each);
    if (++samples_ < kCalls) return;
    is_trying_ = is_alone_ || usual_ < kBriefFork;
    spent_ = calls_ = 0;
    if (!is_trying_) Decide();
  }

 private:
  static constexpr double kBriefFork = 30e3, kWaking = 20e3, kTrial = 300e3;
  static constexpr double kLeastPatience = 500e3, kMostPatience = 250e6;
  static constexpr double kNever = std::numeric_limits<double>::infinity();
  static constexpr int kCalls = 4;  // The first few after a change find their data elsewhere.

  void Decide() {
    // A tie goes to the team, whose times vary less with the input.
    const bool changes = tried_ < (is_alone_ ? 1 : 0.9) * usual_;
    is_alone_ ^= changes;
    is_trying_ = false;
    Rest(std::max(16 * spent_, std::min(4 * (changes ? kLeastPatience : patience_), kMostPatience)));
  }

  void Rest(double patience) {
    patience_ = patience, usual_ = tried_ = kNever;
    spent_ = calls_ = samples_ = 0;
  }

  std::atomic<bool> is_held_{false};
  bool is_alone_ = false, is_trying_ = false;
  int calls_ = 0, samples_ = 0;
  double spent_ = 0, patience_ = kLeastPatience, last_call_ = 0;
  double usual_ = kNever, tried_ = kNever;  // The least time for each fork.
};

}  // namespace xla_py

#endif  // XLA_PY_TEAMWORK_H_
