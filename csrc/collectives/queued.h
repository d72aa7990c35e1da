// Lets one device go on working while its collectives are under way.
#ifndef XLA_PY_COLLECTIVES_QUEUED_H_
#define XLA_PY_COLLECTIVES_QUEUED_H_

#include <algorithm>
#include <condition_variable>
#include <deque>
#include <mutex>
#include <thread>

#include "xla_py/collectives.h"

namespace xla_py {

// It lasts for one call. The communicator inside gets the collectives one at a time, in the order
// in which they began, but some from another thread. After a failure it gets no more.
class QueuedCommunicator : public XlaPyCommunicator {
 public:
  explicit QueuedCommunicator(XlaPyCommunicator& inner) : XlaPyCommunicator(inner), inner_(inner) {
    run = [](XlaPyCommunicator* base, const XlaPyCollective* collective) {
      auto& self = *static_cast<QueuedCommunicator*>(base);
      const char* failure = self.FinishAll();
      return failure ? failure : self.inner_.run(&self.inner_, collective);
    };
  }

  // The peers count on all that has begun, even if the call has failed since.
  ~QueuedCommunicator() {
    if (!thread_.joinable()) return;
    Changing([&] { is_closed_ = true; });
    thread_.join();
  }

  // Its buffers belong to it until `Finish`.
  void Begin(const XlaPyCollective& collective) {
    if (!thread_.joinable()) thread_ = std::thread([this] { Serve(); });
    Changing([&] { queue_.push_back(collective); });
  }

  // Of the one with this output. It returns what `run` would have.
  const char* Finish(const void* output) {
    const auto is_it = [&](const XlaPyCollective& each) { return each.output == output; };
    return Await([&] { return std::none_of(queue_.begin(), queue_.end(), is_it); });
  }

  const char* FinishAll() {
    return Await([&] { return queue_.empty(); });
  }

 private:
  template <class Change>
  void Changing(const Change& change) {
    const std::lock_guard lock(mutex_);
    change();
    changed_.notify_all();
  }

  template <class Condition>
  const char* Await(const Condition& holds) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, holds);
    return failure_;
  }

  void Serve() {
    std::unique_lock lock(mutex_);
    for (;;) {
      changed_.wait(lock, [&] { return is_closed_ || !queue_.empty(); });
      if (queue_.empty()) return;
      if (!failure_) {
        const XlaPyCollective collective = queue_.front();
        lock.unlock();
        const char* failure = inner_.run(&inner_, &collective);
        lock.lock();
        failure_ = failure;
      }
      queue_.pop_front();
      changed_.notify_all();
    }
  }

  XlaPyCommunicator& inner_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<XlaPyCollective> queue_;  // The first is under way.
  const char* failure_ = nullptr;
  bool is_closed_ = false;
  std::thread thread_;
};

}  // namespace xla_py

#endif  // XLA_PY_COLLECTIVES_QUEUED_H_
