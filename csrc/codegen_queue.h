// Turns LLVM text into object code on threads that never need Python's lock.
#ifndef XLA_PY_CODEGEN_QUEUE_H_
#define XLA_PY_CODEGEN_QUEUE_H_

#include <pthread.h>

#include <condition_variable>
#include <cstddef>
#include <deque>
#include <mutex>
#include <queue>
#include <string>
#include <system_error>
#include <thread>
#include <utility>
#include <vector>

namespace xla_py {

// llvmlite's C functions, in the order of `_FUNCTIONS` in llvm_internals.py.
struct Llvm {
  void* (*create_context)();
  void (*dispose_context)(void* context);
  void* (*parse)(void* context, const char* text, char** error);
  int (*verify)(void* module, char** error);
  void* (*emit)(void* generator, void* module, int as_object, char** error);
  void (*dispose_module)(void* module);
  const char* (*buffer_start)(void* buffer);
  size_t (*buffer_size)(void* buffer);
  void (*dispose_buffer)(void* buffer);
  void (*dispose_string)(char* text);
};

// Target machines that one thread has to itself.
struct Generators {
  void* thorough;
  void* quick;
};

struct CodegenJob {
  std::string text;
  bool is_quick;
  void* object = nullptr;  // A buffer of LLVM's.
  char* error = nullptr;
};

struct IsBriefer {
  static size_t Work(const CodegenJob* job) { return job->text.size() / (job->is_quick ? 4 : 1); }
  bool operator()(const CodegenJob* a, const CodegenJob* b) const { return Work(a) < Work(b); }
};

class CodegenQueue {
 public:
  explicit CodegenQueue(const Llvm& llvm) : llvm_(llvm) {}

  ~CodegenQueue() {
    Close();
    for (CodegenJob& job : jobs_) {
      if (job.object) llvm_.dispose_buffer(job.object);
      if (job.error) llvm_.dispose_string(job.error);
    }
  }

  // True if every worker has a job already.
  bool Add(std::string text, bool is_quick) {
    std::lock_guard<std::mutex> lock(mutex_);
    jobs_.push_back({std::move(text), is_quick});
    waiting_.push(&jobs_.back());
    changed_.notify_one();
    return waiting_.size() + busy_workers_ > workers_.size();
  }

  // If the system has no thread to give, the jobs are left to `RunOne`.
  void StartWorker(Generators generators) {
    try {
      workers_.emplace_back([this, generators] { Work(generators); });
      pthread_setname_np(workers_.back().native_handle(), "xla_py-llvm");
    } catch (const std::system_error&) {
    }
  }

  // Does one job on the caller's thread. False if none was waiting.
  bool RunOne(Generators generators) {
    std::unique_lock<std::mutex> lock(mutex_);
    if (waiting_.empty()) return false;
    CodegenJob* job = TakeLongest();
    lock.unlock();
    Run(*job, generators);
    return true;
  }

  // Waits for the jobs that have begun, and drops the others.
  void Close() {
    {
      std::lock_guard<std::mutex> lock(mutex_);
      is_closed_ = true;
      changed_.notify_all();
    }
    for (std::thread& worker : workers_) worker.join();
    workers_.clear();
  }

  size_t size() const { return jobs_.size(); }
  const CodegenJob& job(size_t number) const { return jobs_[number]; }

 private:
  // The short ones come last, so the threads end together.
  CodegenJob* TakeLongest() {
    CodegenJob* job = waiting_.top();
    waiting_.pop();
    return job;
  }

  void Work(Generators generators) {
    std::unique_lock<std::mutex> lock(mutex_);
    for (;;) {
      changed_.wait(lock, [this] { return is_closed_ || !waiting_.empty(); });
      if (is_closed_) return;
      CodegenJob* job = TakeLongest();
      ++busy_workers_;
      lock.unlock();
      Run(*job, generators);
      lock.lock();
      --busy_workers_;
    }
  }

  // A context keeps every constant that it has seen, and serves one thread at a time.
  void Run(CodegenJob& job, Generators generators) const {
    void* context = llvm_.create_context();
    if (void* module = llvm_.parse(context, job.text.c_str(), &job.error)) {
      if (!llvm_.verify(module, &job.error)) {
        llvm_.dispose_string(std::exchange(job.error, nullptr));  // It is set even on success.
        void* generator = job.is_quick ? generators.quick : generators.thorough;
        job.object = llvm_.emit(generator, module, 1, &job.error);
      }
      llvm_.dispose_module(module);
    }
    llvm_.dispose_context(context);
    std::string().swap(job.text);
  }

  const Llvm llvm_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::deque<CodegenJob> jobs_;  // Growing it moves none.
  std::priority_queue<CodegenJob*, std::vector<CodegenJob*>, IsBriefer> waiting_;
  std::vector<std::thread> workers_;
  size_t busy_workers_ = 0;
  bool is_closed_ = false;
};

}  // namespace xla_py

#endif  // XLA_PY_CODEGEN_QUEUE_H_
