// What this process may use of the machine, and the processor's floating-point mode.
//
// All that the native code needs of the system beyond POSIX is declared here. `machine.cc` has it
// for Linux, and a port writes that file anew.
#ifndef XLA_PY_MACHINE_H_
#define XLA_PY_MACHINE_H_

#include <cfenv>
#include <cstddef>
#include <string>

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace xla_py {

// The CPUs in the affinity mask, or the cgroup's quota rounded up if that is less.
int UsableCpus();

// Differs between processors whose instructions or caches do.
std::string DescribeCpu();

// The CPU that this thread is on, or -1.
int CurrentCpu();

// Moves this thread to another CPU, if it may use one. It stays free to use all that it could.
void LeaveCpu(int cpu);

// Physical memory in bytes, or the cgroup's limit if that is less.
size_t UsableMemory();

// The bytes that could be touched now before the kernel would kill for memory: what is free or can
// be reclaimed, on the machine and under each cgroup. It reads several files.
size_t AvailableMemory();

// Asks for huge pages under a mapping: one fault then serves hundreds of small ones.
void PreferHugePages(void* start, size_t bytes);

// Whether the page of this address is in memory. True if the system cannot tell.
bool IsResident(const void* address);

// Wakes a thread from a signal handler. Not every POSIX system has unnamed semaphores.
class Doorbell {
 public:
  Doorbell();
  void Ring();
  void Await();  // It may return early.

 private:
  alignas(std::max_align_t) unsigned char state_[64];
};

// Tells the processor that this is a spin loop.
inline void Pause() {
#if defined(__x86_64__)
  _mm_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// While alive: round to nearest, keep subnormals, trap on nothing. Then the thread's mode returns.
class DefaultFloatMode {
 public:
#if defined(__x86_64__)
  // Writing the control registers is slow, and seldom needed.
  DefaultFloatMode() : sse_(_mm_getcsr()) {
    asm volatile("fnstcw %0" : "=m"(x87_));
    if (!WasDefault()) Set(kDefaultSse, kDefaultX87);
  }
  ~DefaultFloatMode() {
    if (!WasDefault()) Set(sse_, x87_);
  }

 private:
  static constexpr unsigned kDefaultSse = 0x1f80, kSseStatus = 0x3f;
  static constexpr unsigned short kDefaultX87 = 0x37f;  // FFT tables are made in long double.

  // An x87 flag left raised would trap as soon as the caller's mode unmasked it.
  static void Set(unsigned sse, unsigned short x87) {
    _mm_setcsr(sse);
    asm volatile("fnclex; fldcw %0" : : "m"(x87));
  }
  bool WasDefault() const { return (sse_ & ~kSseStatus) == kDefaultSse && x87_ == kDefaultX87; }

  unsigned sse_;
  unsigned short x87_;
#else
  DefaultFloatMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~DefaultFloatMode() { std::fesetenv(&saved_); }

 private:
  std::fenv_t saved_;
#endif
};

}  // namespace xla_py

#endif  // XLA_PY_MACHINE_H_
