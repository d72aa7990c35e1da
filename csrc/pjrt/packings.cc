#include "pjrt/packings.h"

#include <pthread.h>

#include <map>
#include <mutex>
#include <unordered_map>
#include <utility>

#include "lasting.h"

namespace xla_py::pjrt {
namespace {

// Filling fresh memory costs more than packing in the cache, so an array must seem to last first.
constexpr int kCallsBeforeKeeping = 2;

struct Entry {
  int calls = 0;
  size_t bytes = 0;
  Storage storage;  // While it is not `is_filled`, one call has it to itself.
  bool is_filled = false;
};

// All of its methods need the mutex.
struct Store {
  // Null if it is too soon, or there is no room.
  Storage Reserve(Entry& entry, size_t wanted) {
    if (entry.calls < kCallsBeforeKeeping) return ++entry.calls, nullptr;
    if (bytes + wanted > limit) return nullptr;
    const Services& services = *TheHost().services;
    void* memory = services.allocate(wanted);
    if (!memory) return entry.calls = 0, nullptr;
    entry.storage = Storage(memory, services.release);
    bytes += entry.bytes = wanted;
    return entry.storage;
  }

  void Empty(Entry& entry) { bytes -= std::exchange(entry, {}).bytes; }

  std::mutex mutex;
  std::unordered_map<const Contents*, std::map<std::string, Entry>> entries;
  size_t bytes = 0, limit = 0;
};

Lasting<Store> store;
const int fork_handlers = [] {
  const auto unlock = [] { store->mutex.unlock(); };
  return pthread_atfork([] { store->mutex.lock(); }, unlock, unlock);
}();

}  // namespace

Contents::~Contents() {
  const std::lock_guard lock(store->mutex);
  if (const auto own = store->entries.extract(this)) {
    for (auto& [recipe, entry] : own.mapped()) store->Empty(entry);
  }
}

PackedWeights::PackedWeights(const std::vector<Packing>& packings,
                             std::vector<ContentsPointer> sources)
    : packings_(packings),
      sources_(std::move(sources)),
      held_(packings.size()),
      table_(2 * packings.size()) {
  const std::lock_guard lock(store->mutex);
  for (size_t i = 0; i < packings.size(); ++i) {
    if (!sources_[i]) continue;
    Entry& entry = store->entries[sources_[i].get()][packings[i].recipe];
    if (entry.is_filled) {
      table_[2 * i + 1] = (held_[i] = entry.storage).get();
    } else if (!entry.storage) {
      held_[i] = store->Reserve(entry, packings[i].bytes);
    }
    table_[2 * i] = held_[i].get();
  }
}

PackedWeights::~PackedWeights() {
  const std::lock_guard lock(store->mutex);
  for (size_t i = 0; i < held_.size(); ++i) {
    if (!held_[i] || table_[2 * i + 1]) continue;
    Entry& entry = store->entries.at(sources_[i].get()).at(packings_[i].recipe);
    if (entry.storage != held_[i]) continue;  // It was dropped meanwhile.
    if (is_filled_) {
      entry.is_filled = true;
    } else {
      store->Empty(entry);
    }
  }
}

size_t PackedBytes() {
  const std::lock_guard lock(store->mutex);
  return store->bytes;
}

void SetPackedLimit(size_t bytes) {
  const std::lock_guard lock(store->mutex);
  store->limit = bytes;
}

bool DropPackedWeights() {
  const std::lock_guard lock(store->mutex);
  if (!store->bytes) return false;
  store->limit = store->bytes / 2;  // Or the next calls would fill memory again.
  for (auto& [source, own] : store->entries) {
    for (auto& [recipe, entry] : own) store->Empty(entry);
  }
  return true;
}

}  // namespace xla_py::pjrt
