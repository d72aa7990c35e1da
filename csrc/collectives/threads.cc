#include "threads.h"

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <cstring>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "reduce.h"

namespace xla_py {
namespace {

constexpr int kYieldsBeforeSleep = 64;
constexpr std::chrono::milliseconds kCancelPoll{50};
constexpr int64_t kChunkBytes = 16 << 10;  // A running total stays in the first-level cache.

class Team;

struct Device : XlaPyCommunicator {
  Team* team = nullptr;
  const XlaPyCollective* call = nullptr;
  std::atomic<bool> waiting{false};
  std::atomic<int> unfinished{0};  // Members that may still touch this device's buffers.
};

bool Match(const XlaPyCollective& a, const XlaPyCollective& b) {
  return a.kind == b.kind && a.reduction == b.reduction && a.type == b.type && a.count == b.count &&
         std::equal(a.members, a.members + a.size, b.members, b.members + b.size);
}

class Team {
 public:
  Team(int count, volatile int32_t* flag) : devices_(count), running_(count), flag_(flag) {
    for (int number = 0; number < count; ++number) {
      Device& device = devices_[number];
      device.run = [](XlaPyCommunicator* self, const XlaPyCollective* call) {
        return static_cast<Device*>(self)->team->Collect(*static_cast<Device*>(self), *call);
      };
      device.device = number;
      device.device_count = count;
      device.team = this;
    }
  }

  void Work(int number, const DeviceTask& task) {
    Finish(number, task(&devices_[number], flag_));
  }

  void Finish(int number, bool succeeded) {
    const std::lock_guard lock(mutex_);
    --running_;
    if (!succeeded) Stop(number, "device " + std::to_string(number) + " failed");
    StopIfDeadlocked();
  }

  int culprit() const { return culprit_; }

 private:
  const char* Collect(Device& self, const XlaPyCollective& call) {
    if (!Meet(self, call)) return reason_.c_str();
    Exchange(call);
    Part(self, call);
    return nullptr;
  }

  // Waits for the whole group. Either all its members go on, or none does.
  bool Meet(Device& self, const XlaPyCollective& call) {
    std::unique_lock lock(mutex_);
    if (stopped_) return false;
    self.call = &call;
    self.waiting = true;
    --running_;
    const auto is_here = [&](int32_t member) {
      return devices_[member].waiting && Match(call, *devices_[member].call);
    };
    if (std::all_of(call.members, call.members + call.size, is_here)) {
      for (int i = 0; i < call.size; ++i) devices_[call.members[i]].unfinished = call.size;
      for (int i = 0; i < call.size; ++i) devices_[call.members[i]].waiting = false;
      running_ += call.size;
      changed_.notify_all();
      return true;
    }
    StopIfDeadlocked();
    lock.unlock();
    if (YieldUntil([&] { return !self.waiting; })) return true;
    lock.lock();
    while (!changed_.wait_for(lock, kCancelPoll, [&] { return !self.waiting || stopped_; })) {
      if (*call.cancel) Stop(self.device, "the call was cancelled");
    }
    return !self.waiting;
  }

  // Nothing can fail between meeting and parting, so this wait always ends.
  void Part(Device& self, const XlaPyCollective& call) {
    std::unique_lock lock(mutex_);
    for (int i = 0; i < call.size; ++i) --devices_[call.members[i]].unfinished;
    const auto all_done = [&] { return self.unfinished == 0; };
    if (all_done()) return changed_.notify_all();
    lock.unlock();
    if (YieldUntil(all_done)) return;
    lock.lock();
    changed_.wait(lock, all_done);
  }

  template <class Condition>
  static bool YieldUntil(const Condition& holds) {
    for (int i = 0; i < kYieldsBeforeSleep && !holds(); ++i) std::this_thread::yield();
    return holds();
  }

  void Exchange(const XlaPyCollective& call) const {
    const int64_t block = call.count * call.element_bytes;
    const auto copy = [&](int to_block, int member, int from_block) {
      std::memcpy(Output(call, call.position) + to_block * block,
                  Input(call, member) + from_block * block, block);
    };
    switch (call.kind) {
      case XLA_PY_ALL_REDUCE:
        return ReduceOwnShare(call);
      case XLA_PY_REDUCE_SCATTER:
        for (int64_t at = 0; at < block; at += kChunkBytes) {
          Total(call, call.position * block + at, std::min(kChunkBytes, block - at),
                Output(call, call.position) + at);
        }
        return;
      case XLA_PY_ALL_GATHER:
        for (int i = 0; i < call.size; ++i) copy(i, i, 0);
        return;
      case XLA_PY_ALL_TO_ALL:
        for (int i = 0; i < call.size; ++i) copy(i, i, call.position);
        return;
      case XLA_PY_BROADCAST:
        return copy(0, 0, 0);
      case XLA_PY_PERMUTE:
        if (call.source >= 0) copy(0, call.source, 0);
    }
  }

  // Each member totals a share of the elements, and writes it to everyone.
  void ReduceOwnShare(const XlaPyCollective& call) const {
    const auto edge = [&](int i) { return call.count * i / call.size * call.element_bytes; };
    const int64_t end = edge(call.position + 1);
    for (int64_t at = edge(call.position); at < end; at += kChunkBytes) {
      const int64_t bytes = std::min(kChunkBytes, end - at);
      char* total = Output(call, call.position) + at;
      Total(call, at, bytes, total);
      for (int i = 0; i < call.size; ++i) {
        if (i != call.position) std::memcpy(Output(call, i) + at, total, bytes);
      }
    }
  }

  // In the group's order, so that a sum has the same bits on every run.
  void Total(const XlaPyCollective& call, int64_t offset, int64_t bytes, char* total) const {
    std::memcpy(total, Input(call, 0) + offset, bytes);
    for (int i = 1; i < call.size; ++i) {
      ReduceInto(total, Input(call, i) + offset, bytes / call.element_bytes, call.type,
                 call.reduction);
    }
  }

  const char* Input(const XlaPyCollective& call, int position) const {
    return static_cast<const char*>(devices_[call.members[position]].call->input);
  }

  char* Output(const XlaPyCollective& call, int position) const {
    return static_cast<char*>(devices_[call.members[position]].call->output);
  }

  // The next two need the lock.
  void StopIfDeadlocked() {
    if (running_ > 0 || stopped_) return;
    for (const Device& device : devices_) {
      if (!device.waiting) continue;
      const XlaPyCollective& call = *device.call;
      for (int i = 0; i < call.size; ++i) {
        const Device& other = devices_[call.members[i]];
        if (other.waiting && Match(call, *other.call)) continue;
        return Stop(device.device,
                    "deadlock: device " + std::to_string(device.device) + " waits for device " +
                        std::to_string(other.device) + ", which " +
                        (other.waiting ? "waits in another collective" : "has finished"));
      }
    }
  }

  void Stop(int culprit, std::string reason) {
    if (stopped_) return;
    culprit_ = culprit;
    reason_ = std::move(reason);
    stopped_ = true;
    __atomic_store_n(flag_, 1, __ATOMIC_RELAXED);  // Loops poll it without the lock.
    changed_.notify_all();
  }

  std::vector<Device> devices_;
  std::mutex mutex_;
  std::condition_variable changed_;
  int running_;  // Devices that neither wait for a group nor have finished.
  volatile int32_t* const flag_;
  bool stopped_ = false;
  int culprit_ = -1;
  std::string reason_;
};

}  // namespace

int RunOnThreads(int device_count, const DeviceTask& task, volatile int32_t* stop) {
  volatile int32_t own_flag = 0;
  Team team(device_count, stop ? stop : &own_flag);
  std::vector<std::thread> threads;
  threads.reserve(device_count);
  try {
    for (int number = 1; number < device_count; ++number) {
      threads.emplace_back([&, number] { team.Work(number, task); });
    }
  } catch (...) {
    team.Finish(0, false);
    for (std::thread& thread : threads) thread.join();
    throw;
  }
  team.Work(0, task);
  for (std::thread& thread : threads) thread.join();
  return team.culprit();
}

}  // namespace xla_py
