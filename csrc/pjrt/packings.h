// Weights in the form that products read, kept from one call to the next.
#ifndef XLA_PY_PJRT_PACKINGS_H_
#define XLA_PY_PJRT_PACKINGS_H_

#include <memory>
#include <string>
#include <vector>

#include "pjrt/array.h"

namespace xla_py::pjrt {

// Stands for elements that nobody can change. What was packed from them goes with it.
struct Contents {
  Contents() = default;
  Contents(const Contents&) = delete;
  ~Contents();
};
using ContentsPointer = std::shared_ptr<const Contents>;

// An array that a program makes from one argument or constant alone; see `backends/cpu/weights.py`.
struct Packing {
  int64_t argument;  // -1 for a constant.
  size_t bytes;
  std::string recipe;  // Equal ones make equal arrays, in any program.
};

// What one call finds packed, or packs for later calls.
class PackedWeights {
 public:
  // There is a source for each packing. One that may change is null.
  PackedWeights(const std::vector<Packing>& packings, std::vector<ContentsPointer> sources);
  PackedWeights(PackedWeights&&) = default;
  ~PackedWeights();

  // For each packing, its memory or null; and the same again if that is filled already.
  const void* Table() const { return table_.data(); }

  // The call has succeeded.
  void MarkFilled() noexcept { is_filled_ = true; }

 private:
  const std::vector<Packing>& packings_;
  std::vector<ContentsPointer> sources_;
  std::vector<Storage> held_;
  std::vector<void*> table_;
  bool is_filled_ = false;
};

size_t PackedBytes();
void SetPackedLimit(size_t bytes);

// Gives up all that is kept, for when memory is short. False if there was nothing.
bool DropPackedWeights();

}  // namespace xla_py::pjrt

#endif  // XLA_PY_PJRT_PACKINGS_H_
