#include "lapack.h"

#include <string>

namespace xla_py::library {
namespace {

constexpr int64_t kOperationsPerRange = 1 << 15;

// Bounds on the block sizes of LAPACK's implementations, and on what they keep for each block.
constexpr int64_t kLeastBlock = 16, kLargestBlock = 64, kBlockExtra = 65 * 64;

std::string RoutineName(char prefix, std::string name) {
  const bool is_complex = prefix == 'c' || prefix == 'z';
  if (is_complex && name.rfind("or", 0) == 0) name.replace(0, 2, "un");
  if (is_complex && name.rfind("sy", 0) == 0) name.replace(0, 2, "he");
  return prefix + name;
}

// A library with 64-bit integers would read and write past each of ours. Here it has the room.
bool HasWideIntegers() {
  int version[3][2] = {{-1, -1}, {-1, -1}, {-1, -1}};
  const auto ilaver = reinterpret_cast<void (*)(int*, int*, int*)>(ffi::Symbol("ilaver"));
  ilaver(version[0], version[1], version[2]);
  return version[0][1] != -1;
}

}  // namespace

void* FindRoutine(char prefix, const char* name, bool threaded) {
  void* const routine = ffi::Symbol((threaded ? "threaded " : "") + RoutineName(prefix, name));
  Require(!HasWideIntegers(), "this LAPACK has 64-bit integers; use a build with 32-bit ones");
  return routine;
}

Needs::Needs(int64_t fixed, int64_t side, int64_t reflectors, int64_t unblocked) {
  const int64_t limit = std::numeric_limits<int>::max();
  if (fixed + side * kLargestBlock + kBlockExtra <= limit) return;
  Require(unblocked > 0 && reflectors <= kLeastBlock, kTooLarge);
  length_ = Batch::Narrow(unblocked);
}

void RegisterTarget(char prefix, const char* name, void (*handler)(const ffi::Call&)) {
  ffi::Registration("lapack_" + RoutineName(prefix, name) + "_ffi", handler);
}

Batch::Batch(const ffi::Call& call, int operand) : team(call), call_(call) {
  const ffi::Buffer& matrices = call.arg(operand);
  Require(matrices.rank >= 2, "needs an operand of rank 2 or more");
  count = matrices.size(2);
  m = Narrow(matrices.dim(-2));
  n = Narrow(matrices.dim(-1));
  k = std::min(m, n);
  ld = std::max(m, 1);
  size = int64_t{m} * n;
}

char Batch::Letter(const char* name, std::string_view allowed) const {
  const char letter = call_.attribute<char>(name);
  if (std::find(allowed.begin(), allowed.end(), letter) != allowed.end()) return letter;
  throw ffi::Failure(name + (" must be the code of one of the letters " + std::string(allowed)));
}

void Batch::ForRanges(int64_t cost, Ranges body) const {
  if (count == 1) return body(0, 1);
  team.ForRanges(count, std::max(Grain(kOperationsPerRange, cost), CeilDiv(count, kMostCallers)),
                 body);
}

void Batch::ForEachLarge(Callback<int64_t, const Team&> body) const {
  if (2 * count <= team.size()) {
    for (int64_t i = 0; i < count; ++i) body(i, team);
    return;
  }
  ForRanges(kOperationsPerRange, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i, team.Solo());
  });
}

}  // namespace xla_py::library
