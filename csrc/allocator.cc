#include "allocator.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <cstdint>
#include <cstdlib>
#include <mutex>
#include <new>
#include <utility>

#include "lasting.h"
#include "machine.h"

#if defined(__SANITIZE_ADDRESS__)
#include <sanitizer/asan_interface.h>
#else
#define ASAN_POISON_MEMORY_REGION(start, bytes)
#define ASAN_UNPOISON_MEMORY_REGION(start, bytes)
#endif

namespace xla_py {
namespace {

constexpr size_t kAlignment = 64;
constexpr size_t kPage = 4096;
constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kSmallestMapping = size_t{64} << 10;
constexpr size_t kSmallestCacheLimit = size_t{256} << 20;
constexpr size_t kBytesBetweenChecks = size_t{64} << 20;
constexpr int kClassesPerDoubling = 8;
constexpr int kClasses = 64 * kClassesPerDoubling;

// Lies just before the memory that it describes.
struct alignas(kAlignment) Block {
  void* base;
  size_t mapped_bytes;  // Zero if it came from `malloc`.
  size_t capacity;
  int size_class;
  Block* next_free = nullptr;
  // While it is in the list of blocks whose pages the system may not have provided yet.
  Block* next_fresh = nullptr;
  Block** link_to_fresh = nullptr;
};

struct SizeClass {
  int number;
  size_t capacity;
};

SizeClass Classify(size_t bytes) {
  const size_t last = std::max(bytes, kAlignment * kClassesPerDoubling + 1) - 1;
  const int shift = 63 - __builtin_clzll(last / kClassesPerDoubling);
  const size_t steps = last >> shift;
  return {shift * kClassesPerDoubling + static_cast<int>(steps), (steps + 1) << shift};
}

size_t RoundUp(size_t n, size_t multiple) { return (n + multiple - 1) / multiple * multiple; }

// Hands out pages from mappings that have huge pages. Arrays smaller than one of those share it: in
// a virtual machine, walking the tables for small pages can take longer than reading them.
class Pages {
 public:
  // Null if there are none. `munmap` gives them back.
  char* Take(size_t bytes) {
    if (bytes > kLargestShare) return Map(bytes);
    if (bytes > left_) {
      if (left_) munmap(next_, left_);
      left_ = (next_ = Map(kRegion)) ? kRegion : 0;
      if (!next_) return Map(bytes);
    }
    left_ -= bytes;
    return std::exchange(next_, next_ + bytes);
  }

 private:
  static constexpr size_t kLargestShare = 4 * kHugePage, kRegion = 16 * kHugePage;

  static char* Map(size_t bytes) {
    const size_t spare = kHugePage - kPage;
    void* base =
        mmap(nullptr, bytes + spare, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (base == MAP_FAILED) return nullptr;
    const size_t before = -reinterpret_cast<size_t>(base) % kHugePage;
    char* const start = static_cast<char*>(base) + before;
    if (before) munmap(base, before);
    if (before < spare) munmap(start + bytes, spare - before);
    PreferHugePages(start, bytes);
    return start;
  }

  char* next_ = nullptr;
  size_t left_ = 0;
};

Block* NewBlock(SizeClass size, uint64_t serial, Pages& pages) {
  if (size.capacity < kSmallestMapping) {
    void* base = std::aligned_alloc(kAlignment, sizeof(Block) + size.capacity);
    return base ? new (base) Block{base, 0, size.capacity, size.number} : nullptr;
  }
  // A load stalls behind a store whose address is just below its own, modulo the page size. So
  // blocks start well apart within their pages, and away from the start, where NumPy's arrays lie.
  const size_t offset = (2 + serial % 5) * (kPage / 8);
  const size_t used = RoundUp(offset + size.capacity, kPage);
  char* const start = pages.Take(used);
  if (!start) return nullptr;
  return new (start + offset - sizeof(Block)) Block{start, used, size.capacity, size.number};
}

// Judged by the page in the middle, since the block's own record touches the first.
bool IsTouched(const Block* block) {
  return IsResident(reinterpret_cast<const char*>(block) + block->capacity / 2);
}

void DeleteBlock(Block* block) {
  ASAN_UNPOISON_MEMORY_REGION(block + 1, block->capacity);
  if (block->mapped_bytes) {
    munmap(block->base, block->mapped_bytes);
  } else {
    std::free(block->base);
  }
}

class Cache {
 public:
  void* Allocate(size_t bytes) {
    if (bytes > memory_) return nullptr;
    const SizeClass size = Classify(bytes);
    const std::lock_guard lock(mutex);
    Block* block = Pop(size.number);
    if (!block) block = Grow(size, bytes);
    if (!block) return nullptr;
    ASAN_POISON_MEMORY_REGION(block + 1, block->capacity);
    ASAN_UNPOISON_MEMORY_REGION(block + 1, bytes);
    live_ += block->capacity;
    peak_ = std::max(peak_, live_);
    return block + 1;
  }

  void Release(Block* block) {
    const std::lock_guard lock(mutex);
    live_ -= block->capacity;
    if (block->link_to_fresh) RemoveFresh(block);
    ASAN_POISON_MEMORY_REGION(block + 1, block->capacity);
    if (block->capacity > Limit()) return DeleteBlock(block);
    Trim(Limit() - block->capacity);
    FreeList& list = lists_[block->size_class];
    block->next_free = list.head;
    list = {block, ++clock_};
    cached_ += block->capacity;
  }

  bool MakeRoom(size_t bytes) {
    const std::lock_guard lock(mutex);
    return Reserve(bytes);
  }

  void Clear() {
    const std::lock_guard lock(mutex);
    Trim(0);
    peak_ = live_;
  }

  MemoryStats Stats() {
    const std::lock_guard lock(mutex);
    return {live_, cached_, Limit()};
  }

  std::mutex mutex;

 private:
  struct FreeList {
    Block* head;
    uint64_t last_use;
  };

  // In proportion to what the process has needed, and never a large part of the machine.
  size_t Limit() const { return std::min(memory_ / 8, std::max(kSmallestCacheLimit, 2 * peak_)); }

  Block* Grow(SizeClass size, size_t bytes) {
    if (!Reserve(bytes)) return nullptr;
    Block* block = NewBlock(size, ++blocks_made_, pages_);
    if (!block) {
      Trim(0);
      block = NewBlock(size, blocks_made_, pages_);
    }
    if (block && block->mapped_bytes) AddFresh(block);
    return block;
  }

  // Linux grants memory that it does not have, and kills the process that touches it. So this asks
  // what is left, and counts against that what has been granted but is still untouched.
  bool Reserve(size_t bytes) {
    if (bytes > memory_) return false;
    if ((unchecked_ += bytes) < kBytesBetweenChecks) return true;
    unchecked_ = 0;
    for (Block* block = fresh_; block; block = block->next_fresh) {
      if (IsTouched(block)) {
        RemoveFresh(block);
      } else {
        bytes += block->capacity;
      }
    }
    if (bytes <= AvailableMemory()) return true;
    Trim(0);
    return bytes <= AvailableMemory();
  }

  void AddFresh(Block* block) {
    block->next_fresh = fresh_;
    block->link_to_fresh = &fresh_;
    if (fresh_) fresh_->link_to_fresh = &block->next_fresh;
    fresh_ = block;
  }

  static void RemoveFresh(Block* block) {
    *block->link_to_fresh = block->next_fresh;
    if (block->next_fresh) block->next_fresh->link_to_fresh = block->link_to_fresh;
    block->link_to_fresh = nullptr;
  }

  Block* Pop(int size_class) {
    Block* block = lists_[size_class].head;
    if (block) {
      lists_[size_class].head = block->next_free;
      cached_ -= block->capacity;
    }
    return block;
  }

  // Frees blocks of the sizes that were used longest ago.
  void Trim(size_t bytes) {
    const auto age = [](const FreeList& list) { return list.head ? list.last_use : UINT64_MAX; };
    const auto older = [&](const FreeList& a, const FreeList& b) { return age(a) < age(b); };
    while (cached_ > bytes) {
      DeleteBlock(Pop(std::min_element(lists_, lists_ + kClasses, older) - lists_));
    }
  }

  const size_t memory_ = UsableMemory();
  FreeList lists_[kClasses] = {};
  Pages pages_;
  Block* fresh_ = nullptr;
  size_t live_ = 0, peak_ = 0, cached_ = 0, unchecked_ = 0;
  uint64_t clock_ = 0, blocks_made_ = 0;
};

Lasting<Cache> cache;
const int fork_handlers = [] {
  const auto unlock = [] { cache->mutex.unlock(); };
  return pthread_atfork([] { cache->mutex.lock(); }, unlock, unlock);
}();

}  // namespace

void* Allocate(size_t bytes) { return cache->Allocate(bytes); }

void Release(void* memory) {
  if (memory) cache->Release(static_cast<Block*>(memory) - 1);
}

bool MakeRoom(size_t bytes) { return cache->MakeRoom(bytes); }

void ReleaseCachedMemory() { cache->Clear(); }

MemoryStats GetMemoryStats() { return cache->Stats(); }

}  // namespace xla_py
