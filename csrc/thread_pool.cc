// A job's blocks are cut into one share for each worker, and a share into at most 16 pieces. The
// owner takes half of what is left from the front of its share, thieves half from the back.
//
// The cost of a small job is the cache lines that cross between cores, so only two do: the job's
// own, and the one in which a worker reports its share finished. A share's state stays with its
// owner. Nobody resets it, since state left by an older job reads as "full", and thieves wait a
// moment before they look at it, since a theft costs more than the rest of a small share.
#include "thread_pool.h"

#include <pthread.h>
#include <signal.h>

#include <algorithm>
#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>
#include <thread>

#include "lasting.h"
#include "machine.h"

namespace xla_py {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::microseconds;

constexpr int kMaxPieces = 16;
constexpr size_t kLine = 128;  // Processors fetch cache lines in pairs.
constexpr int kShortSpin = 64;  // A microsecond or two.
constexpr microseconds kIdleSpin{100};
constexpr microseconds kSpinWithinCall{1000};  // Bridges the serial kernels between parallel ones.
constexpr microseconds kJoinSpin{20};
constexpr microseconds kBetweenMoves{2000};  // With too few CPUs, moving helps nobody.

// All that a worker must know before it holds a piece. The rest of a job is safe to read only then.
struct Ticket {
  uint64_t job : 49;
  uint64_t last_worker : 10;
  uint64_t pieces : 5;
};
static_assert(kMaxThreads == 1 << 10 && std::atomic<Ticket>::is_always_lock_free);

struct Job {
  XlaPyTask task;
  void* closure;
  int64_t whole_blocks, fraction;  // Blocks per piece; the fraction has 32 bits.
};

// Pieces [front, back) are unclaimed, and `running` claims have not finished.
struct Share {
  uint64_t job : 49;
  uint64_t front : 5;
  uint64_t back : 5;
  uint64_t running : 5;
};

struct Worker {
  alignas(kLine) std::atomic<Share> share{Share{}};
  alignas(kLine) std::atomic<uint64_t> finished_job{0};
  alignas(kLine) std::atomic<bool> asleep{false};
  std::mutex mutex;
  std::condition_variable woken;
  std::thread thread;
};

template <class Condition>
bool SpinBriefly(const Condition& holds) {
  for (int i = 0; i < kShortSpin; ++i, Pause()) {
    if (holds()) return true;
  }
  return false;
}

class Pool {
 public:
  // False, having run nothing, if the pool is busy.
  bool TryRun(int workers, XlaPyTask task, void* closure, int64_t blocks) {
    if (busy_.exchange(true, std::memory_order_acquire)) return false;
    if (!workers_[0]) workers_[0] = std::make_unique<Worker>();
    if (workers > started_) workers = Start(workers);
    if (!expecting_.load(std::memory_order_relaxed)) Expect(true);
    const int64_t pieces = std::min<int64_t>(kMaxPieces, (blocks - 1) / workers + 1);
    const Ticket ticket{++jobs_, uint64_t(workers - 1), uint64_t(pieces)};
    const int64_t total = pieces * workers;
    job_ = {task, closure, blocks / total, ((blocks % total << 32) + total - 1) / total};
    callers_cpu_.store(CurrentCpu(), std::memory_order_relaxed);
    ticket_.store(ticket);
    WakeChildren(ticket, 0);
    Drain(ticket, 0, 0);
    Join(ticket);
    busy_.store(false, std::memory_order_release);
    return true;
  }

  void Expect(bool more) { expecting_.store(more, std::memory_order_relaxed); }

  // A ticket with no pieces tells the workers to leave.
  void Stop() {
    const Ticket ticket{++jobs_, uint64_t(started_ - 1), 0};
    ticket_.store(ticket);
    WakeChildren(ticket, 0);
    for (int i = 1; i < started_; ++i) workers_[i]->thread.join();
    for (std::unique_ptr<Worker>& worker : workers_) worker.reset();
    started_ = 1;
  }

 private:
  bool IsFinished(Ticket ticket, int owner) const {
    return workers_[owner]->finished_job.load(std::memory_order_acquire) >= ticket.job;
  }

  // Returns how many workers there are, which is fewer if the system refuses more threads.
  int Start(int workers) {
    // Workers inherit this mask, which leaves signals to the application's own threads.
    sigset_t blocked, previous;
    sigfillset(&blocked);
    for (const int fault : {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF}) sigdelset(&blocked, fault);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    try {
      for (; started_ < workers; ++started_) {
        workers_[started_] = std::make_unique<Worker>();
        workers_[started_]->thread = std::thread(&Pool::Serve, this, started_);
      }
    } catch (const std::exception&) {
      workers = started_;
    }
    pthread_sigmask(SIG_SETMASK, &previous, nullptr);
    return workers;
  }

  void Serve(int self) {
    const DefaultFloatMode mode;
    Clock::time_point moved;
    for (Ticket ticket{};;) {
      ticket = AwaitJob(self, ticket.job);
      WakeChildren(ticket, self);
      if (!ticket.pieces) return;
      KeepApart(moved);
      Drain(ticket, self, self);
      if (SpinBriefly([&] { return ticket_.load().job != ticket.job; })) continue;
      // Only the caller visits every share: if all did, the traffic would grow quadratically.
      const int workers = ticket.last_worker + 1;
      for (int step = 1; step < workers; step *= 2) Steal(ticket, (self + step) % workers, self);
    }
  }

  // In a virtual machine, Linux may wake a thread on its waker's CPU and leave it there for many
  // milliseconds while another CPU idles.
  void KeepApart(Clock::time_point& moved) const {
    const int cpu = CurrentCpu();
    if (cpu != callers_cpu_.load(std::memory_order_relaxed)) return;
    if (const auto now = Clock::now(); now - moved > kBetweenMoves) LeaveCpu(cpu), moved = now;
  }

  Ticket AwaitJob(int self, uint64_t last_job) {
    Ticket ticket;
    const auto arrived = [&] {
      ticket = ticket_.load();
      return ticket.job != last_job && self <= ticket.last_worker;
    };
    if (arrived()) return ticket;  // Without reading the clock.
    while (true) {
      for (const auto start = Clock::now();;) {
        if (SpinBriefly(arrived)) return ticket;
        const auto waited = Clock::now() - start;
        if (waited < kIdleSpin) continue;
        if (waited > kSpinWithinCall || !expecting_.load(std::memory_order_relaxed)) break;
        std::this_thread::yield();
      }
      // Either this sees the new ticket, or whoever published it sees `asleep`.
      Worker& worker = *workers_[self];
      std::unique_lock lock(worker.mutex);
      worker.asleep = true;
      if (arrived()) {
        worker.asleep = false;
        return ticket;
      }
      worker.woken.wait(lock, [&] { return !worker.asleep; });
    }
  }

  // Waking a thread takes microseconds, so the workers wake each other, down a binary tree.
  void WakeChildren(Ticket ticket, int self) {
    for (int child = 2 * self + 1; child <= 2 * self + 2 && child <= ticket.last_worker; ++child) {
      Worker& worker = *workers_[child];
      if (!worker.asleep) continue;
      {
        const std::lock_guard lock(worker.mutex);
        worker.asleep = false;
      }
      worker.woken.notify_one();
    }
  }

  // Runs pieces of `owner`'s share until none is unclaimed. One exchange both reports the last
  // claim finished and makes the next.
  void Drain(Ticket ticket, int owner, int self) {
    std::atomic<Share>& share = workers_[owner]->share;
    bool holding = false;
    for (Share seen = share.load(std::memory_order_acquire); seen.job <= ticket.job;) {
      Share next = seen.job == ticket.job ? seen : Share{ticket.job, 0, ticket.pieces, 0};
      const int count = (next.back - next.front + 1) / 2;
      if (count == 0 && !holding) return;
      const int first = owner == self ? next.front : next.back - count;
      if (owner == self) {
        next.front += count;
      } else {
        next.back -= count;
      }
      next.running += (count > 0) - holding;
      if (!share.compare_exchange_weak(seen, next, std::memory_order_acq_rel)) continue;
      if (count == 0) {
        if (!next.running) workers_[owner]->finished_job.store(next.job, std::memory_order_release);
        return;
      }
      holding = true;
      RunPieces(owner * ticket.pieces + first, count, self);
      seen = next;
    }
  }

  void Steal(Ticket ticket, int owner, int self) {
    if (!IsFinished(ticket, owner)) Drain(ticket, owner, self);
  }

  void RunPieces(int64_t first, int64_t count, int self) const {
    const auto start = [&](int64_t piece) {
      return piece * job_.whole_blocks + (piece * job_.fraction >> 32);
    };
    const int64_t begin = start(first), end = start(first + count);
    if (begin < end) job_.task(job_.closure, begin, end, self);
  }

  void Join(Ticket ticket) {
    const int workers = ticket.last_worker + 1;
    for (int i = 1; i < workers; ++i) __builtin_prefetch(&workers_[i]->finished_job);
    int awaited = 0;
    const auto all_finished = [&] {
      while (awaited < workers && IsFinished(ticket, awaited)) ++awaited;
      return awaited == workers;
    };
    if (SpinBriefly(all_finished)) return;
    for (int owner = awaited; owner < workers; ++owner) Steal(ticket, owner, 0);
    // A thread that holds a piece may be waiting for this very CPU.
    for (const auto start = Clock::now(); !SpinBriefly(all_finished);) {
      if (Clock::now() - start > kJoinSpin) std::this_thread::yield();
    }
  }

  alignas(kLine) std::atomic<Ticket> ticket_{Ticket{}};
  Job job_{};
  std::atomic<int> callers_cpu_{-1};

  alignas(kLine) std::atomic<bool> busy_{false};  // Whoever sets it owns the next two fields.
  uint64_t jobs_ = 0;
  int started_ = 1;

  alignas(kLine) std::atomic<bool> expecting_{false};
  alignas(kLine) std::unique_ptr<Worker> workers_[kMaxThreads];
};

// A pool runs one job at a time, so each `PoolShare` has one. The first takes the process's own.
struct Slots {
  std::mutex mutex;
  std::atomic<int> taken{0};
  bool is_taken[kMaxThreads] = {};
  std::atomic<Pool*> pools[kMaxThreads] = {};
};

// A forked child has none of the workers, and starts anew.
Lasting<Pool> pool;
Lasting<Slots> slots;
const int fork_handler = pthread_atfork(nullptr, nullptr, [] {
  pool.Renew();
  slots.Renew();
});

Pool* PoolOf(int slot) { return slot ? slots->pools[slot].load() : &*pool; }

std::atomic<int> num_threads{std::min(UsableCpus(), kMaxThreads)};

}  // namespace

int NumThreads() { return num_threads.load(std::memory_order_relaxed); }

void SetNumThreads(int threads) { num_threads = std::clamp(threads, 1, kMaxThreads); }

void ParallelFor(int workers, XlaPyTask task, void* closure, int64_t blocks) {
  if (blocks <= 0) return;
  if (blocks < workers) workers = static_cast<int>(blocks);
  if (workers <= 1 || !pool->TryRun(workers, task, closure, blocks)) task(closure, 0, blocks, 0);
}

PoolShare::PoolShare() {
  const std::lock_guard lock(slots->mutex);
  slot_ = static_cast<int>(std::find(slots->is_taken, std::end(slots->is_taken), false) -
                           slots->is_taken);
  if (slot_ < kMaxThreads) slots->is_taken[slot_] = true;
  ++slots->taken;
}

PoolShare::~PoolShare() {
  const std::lock_guard lock(slots->mutex);
  --slots->taken;
  if (slot_ == kMaxThreads) return;
  if (Pool* own = PoolOf(slot_)) own->Expect(false);
  slots->is_taken[slot_] = false;
}

void PoolShare::ParallelFor(int workers, XlaPyTask task, void* closure, int64_t blocks) const {
  if (blocks <= 0) return;
  const int shares = std::max(slots->taken.load(std::memory_order_relaxed), 1);
  const int all = NumThreads(), part = all / shares + (slot_ < all % shares);
  const int64_t own = std::min<int64_t>(std::min(part, workers), blocks);
  if (own > 1 && slot_ < kMaxThreads) {
    // Only the holder's thread comes here before there is a pool.
    if (!PoolOf(slot_)) slots->pools[slot_] = new (std::nothrow) Pool;
    Pool* threads = PoolOf(slot_);
    if (threads && threads->TryRun(static_cast<int>(own), task, closure, blocks)) return;
  }
  task(closure, 0, blocks, 0);
}

void RestPool() { pool->Expect(false); }

void StopPool() { pool->Stop(); }

}  // namespace xla_py
