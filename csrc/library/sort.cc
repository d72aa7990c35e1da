// The target `xla_py.sort`: a stable, lexicographic sort of each row, or the start of one.
//
// Operands: the keys, then the payloads. `order` has a `<` or a `>` for each key. Results: each
// payload sorted, then optionally the s32 positions. Result rows may be shorter: that is top-k.
//
// A row is sorted as machine words that hold a key's leading bits above the element's position.
// Elements whose leading bits tie are sorted again, on the bits that remain or on the next key.
#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <mutex>
#include <vector>

#include "buffers.h"
#include "isa.h"
#include "sort_filter.h"
#include "sort_key.h"
#include "team.h"
#include "word_sort.h"

namespace xla_py::library {
namespace {

constexpr int64_t kInsertionLimit = 4;
constexpr int kShortRow = 16;

// A stretch of the order whose elements tie on every key before `key`.
struct Run {
  int32_t begin, count, key;
  bool by_position = true;
};

int BitWidth(uint64_t x) { return x ? 64 - __builtin_clzll(x) : 0; }

template <int kBytes>
void GatherAs(const void* from, const int32_t* order, void* to, int64_t begin, int64_t end) {
  for (int64_t i = begin; i < end; ++i) {
    const char* element = static_cast<const char*>(from) + int64_t{order[i]} * kBytes;
    std::memcpy(static_cast<char*>(to) + i * kBytes, element, kBytes);
  }
}

void Gather(const Team& team, DataType type, const void* from, const int32_t* order, void* to,
            int64_t count) {
  static constexpr std::array kByWidth{GatherAs<1>, GatherAs<2>, GatherAs<4>, GatherAs<8>,
                                       GatherAs<16>};
  const auto gather = kByWidth[__builtin_ctz(ElementBytes(type))];
  team.ForRanges(count, kRowGrain,
                 [&](int64_t begin, int64_t end) { gather(from, order, to, begin, end); });
}

struct Payload {
  const char* in;
  char* out;
  DataType type;
};

struct Problem {
  std::vector<SortKey> keys;
  std::vector<Payload> payloads;
  int32_t* positions = nullptr;
  int64_t rows, n, k;

  SortKey Key(int i, int64_t row) const {
    return keys[i].At(static_cast<const char*>(keys[i].data) +
                      row * n * ElementBytes(keys[i].type));
  }

  // Writes `count` elements of each result. Both they and `order` start at `row`.
  void GatherPayloads(const Team& team, int64_t row, const int32_t* order, int64_t count) const {
    for (const auto& [in, out, type] : payloads) {
      const int bytes = ElementBytes(type);
      Gather(team, type, in + row * n * bytes, order, out + row * k * bytes, count);
    }
  }
};

// Runs `body(i)` for each i of [0, count), in vector code.
template <class Body>
void ForEach(const Team& team, int64_t count, const Body& body) {
  team.ForRanges(count, kRowGrain, [&](int64_t begin, int64_t end) {
    Vectorized([=](auto) {
      for (int64_t i = begin; i < end; ++i) body(i);
    });
  });
}

template <class Key>
std::pair<int64_t, int64_t> MinMax(const Team& team, Key key, int64_t count) {
  std::pair<int64_t, int64_t> all{key[0], key[0]};
  std::mutex mutex;
  team.ForRanges(count, kRowGrain, [&](int64_t begin, int64_t end) {
    std::pair<int64_t, int64_t> own;
    Vectorized([=, &own](auto) {
      auto least = key[begin], greatest = least;
      for (int64_t i = begin; i < end; ++i) {
        least = std::min(least, key[i]);
        greatest = std::max(greatest, key[i]);
      }
      own = {least, greatest};
    });
    std::unique_lock lock(mutex, std::defer_lock);
    if (team.size() > 1) lock.lock();
    all = {std::min(all.first, own.first), std::max(all.second, own.second)};
  });
  return all;
}

// Sorts rows one after another, in memory of its own.
class RowSorter {
 public:
  RowSorter(const Problem& problem, const Team& team)
      : problem_(problem),
        team_(team),
        position_bits_(BitWidth(problem.n - 1)),
        memory_(team.Allocate<int64_t>(problem.n * 5 / 2 + 1)),
        words_(memory_.get()),
        spare_(words_ + problem.n) {}

  void Sort(int64_t row) {
    const int64_t n = problem_.n, k = problem_.k;
    row_ = row;
    const bool filter = IsWorthFiltering(n, k);
    if (!filter && KeyIsWholeResult()) return SortValues();

    int32_t* const positions = problem_.positions ? problem_.positions + row * k : nullptr;
    order_ = positions && k == n ? positions : reinterpret_cast<int32_t*>(spare_ + n);
    Run all{0, static_cast<int32_t>(n), 0, !filter};
    if (filter) {
      all.count = FilterFirst(team_, Key(0), problem_.keys.size() == 1, n, k, order_, words_);
    } else {
      ForEach(team_, n, [order = order_](int64_t i) { order[i] = i; });
    }
    Finish(all);

    if (positions && positions != order_) std::copy_n(order_, k, positions);
    problem_.GatherPayloads(team_, row, order_, k);
  }

 private:
  SortKey Key(int i) const { return problem_.Key(i, row_); }

  // JAX's key for a float differs from it only at -0 and odd NaNs, so it is usually true of those.
  bool KeyIsWholeResult() const {
    if (problem_.positions || problem_.keys.size() != 1 || problem_.payloads.size() != 1) {
      return false;
    }
    const SortKey key = Key(0);
    if (problem_.payloads[0].type != key.type) return false;
    const int64_t bytes = problem_.n * ElementBytes(key.type);
    const char *a = static_cast<const char*>(key.data), *b = problem_.payloads[0].in + row_ * bytes;
    if (a == b) return true;
    std::atomic<bool> same = true;
    team_.ForRanges(bytes, 8 * kRowGrain, [&](int64_t begin, int64_t end) {
      if (std::memcmp(a + begin, b + begin, end - begin)) same = false;
    });
    return same;
  }

  void SortValues() {
    Key(0).Visit([&](auto key) {
      using Word = typename decltype(key)::Word;
      using Bits = typename decltype(key)::Ordered;
      Word* words = reinterpret_cast<Word*>(words_);
      ForEach(team_, problem_.n, [=](int64_t i) { words[i] = key[i]; });
      words = SortWords(team_, words, reinterpret_cast<Word*>(spare_), problem_.n);
      Bits* out = reinterpret_cast<Bits*>(problem_.payloads[0].out) + row_ * problem_.k;
      ForEach(team_, problem_.k, [=](int64_t i) { out[i] = key.Decode(words[i]); });
    });
  }

  // The team shares each long run, and then divides the short ones among itself.
  void Finish(Run all) {
    pending_.assign(1, all);
    if (team_.size() == 1) return Drain(pending_);
    std::vector<Run> short_runs;
    int64_t short_elements = 0;
    while (!pending_.empty()) {
      const Run run = pending_.back();
      pending_.pop_back();
      if (IsParallelSort(team_, run.count)) {
        Refine(team_, run, pending_);
      } else {
        short_runs.push_back(run);
        short_elements += run.count;
      }
    }
    const int64_t grain = Grain(kRowGrain / 4 * short_runs.size(), short_elements);
    team_.ForRanges(short_runs.size(), grain, [&](int64_t begin, int64_t end) {
      std::vector<Run> own(short_runs.begin() + begin, short_runs.begin() + end);
      Drain(own);
    });
  }

  void Drain(std::vector<Run>& runs) const {
    while (!runs.empty()) {
      const Run run = runs.back();
      runs.pop_back();
      Refine(team_.Solo(), run, runs);
    }
  }

  // Sorts a run by as much of its key as fits in a word. It touches only the run's own stretch of
  // each array, so different runs may be refined at once.
  void Refine(const Team& team, Run run, std::vector<Run>& ties) const {
    if (run.count <= kInsertionLimit) return InsertionSort(run);
    SortKey key = Key(run.key);
    if (run.count < problem_.n || !run.by_position) {
      Gather(team, key.type, key.data, order_ + run.begin, spare_ + run.begin, run.count);
      key = key.At(spare_ + run.begin);
    }
    key.Visit([&](auto typed) {
      const auto [least, greatest] = MinMax(team, typed, run.count);
      const int key_bits = BitWidth(static_cast<uint64_t>(greatest) - least);
      if (key_bits == 0 && run.by_position) {
        if (HasKeyAfter(run)) ties.push_back({run.begin, run.count, run.key + 1});
        return;
      }
      // Narrow words sort twice as fast, which repays the few ties of a short row. A wide key
      // spends more of its leading bits on an exponent.
      const int short_row_bits = sizeof(typed[0]) == 8 ? 8 : 10;
      if (key_bits + position_bits_ <= 32 || position_bits_ <= short_row_bits) {
        RefineAs<int32_t>(team, run, typed, least, key_bits, ties);
      } else {
        RefineAs<int64_t>(team, run, typed, least, key_bits, ties);
      }
    });
  }

  template <class Word, class Typed>
  void RefineAs(const Team& team, Run run, Typed key, int64_t least, int key_bits,
                std::vector<Run>& ties) const {
    using Unsigned = std::make_unsigned_t<Word>;
    using Distance = std::make_unsigned_t<typename Typed::Word>;
    const int low_bits = position_bits_;
    const int dropped = std::max<int>(0, key_bits + low_bits - 8 * sizeof(Word));
    int32_t* const order = order_ + run.begin;
    Word* words = reinterpret_cast<Word*>(words_ + run.begin);
    ForEach(team, run.count, [=](int64_t i) {
      const Unsigned leading = (Distance(key[i]) - Distance(least)) >> dropped;
      words[i] = (leading << low_bits | order[i]) ^ std::numeric_limits<Word>::min();
    });
    words = SortWords(team, words, reinterpret_cast<Word*>(spare_ + run.begin), run.count);
    const Word position_mask = (Unsigned{1} << low_bits) - 1;
    ForEach(team, run.count, [=](int64_t i) { order[i] = words[i] & position_mask; });
    if (dropped || HasKeyAfter(run)) {
      FindTies(words, position_mask, {run.begin, run.count, run.key + !dropped}, ties);
    }
  }

  template <class Word>
  void FindTies(const Word* words, Word position_mask, Run run, std::vector<Run>& ties) const {
    const auto tie = [=](int32_t i) { return ((words[i] ^ words[i + 1]) & ~position_mask) == 0; };
    const int32_t last = run.count - 1, stop = std::min<int64_t>(last, problem_.k - run.begin);
    for (int32_t i = 0; i < stop; ++i) {
      if (!tie(i)) continue;
      const int32_t first = i;
      while (i < last && tie(i)) ++i;
      ties.push_back({run.begin + first, i + 1 - first, run.key});
    }
  }

  bool HasKeyAfter(Run run) const { return run.key + 1u < problem_.keys.size(); }

  void InsertionSort(Run run) const {
    const auto less = [&](int32_t a, int32_t b) {
      for (size_t i = run.key; i < problem_.keys.size(); ++i) {
        const int sign =
            Key(i).Visit([=](auto key) { return (key[a] > key[b]) - (key[a] < key[b]); });
        if (sign) return sign < 0;
      }
      return a < b;
    };
    int32_t* const order = order_ + run.begin;
    for (int i = 1; i < run.count; ++i) {
      for (int j = i; j > 0 && less(order[j], order[j - 1]); --j) std::swap(order[j], order[j - 1]);
    }
  }

  const Problem& problem_;
  const Team team_;
  const int position_bits_;
  const ffi::Scratch<int64_t> memory_;  // Words, spare words, and the order.
  int64_t* const words_;
  int64_t* const spare_;
  int32_t* order_ = nullptr;
  int64_t row_ = 0;
  std::vector<Run> pending_;
};

// Writes the first k positions of each row. An element's place is the number of those before it;
// counting them takes a vector comparison each, and no branch.
template <class Word>
XLA_PY_INLINE void OrderByCounting(const Word* key, int64_t rows, int n, int k, int32_t* order) {
  if (n <= kInsertionLimit) {  // Too few for a vector. The missing ones stay last, even on a tie.
    for (int64_t row = 0; row < rows; ++row) {
      const auto at = [&](int i) { return i < n ? key[row * n + i] : std::numeric_limits<Word>::max(); };
      const Word a = at(0), b = at(1), c = at(2), d = at(3);
      const int ba = b < a, ca = c < a, da = d < a, cb = c < b, db = d < b, dc = d < c;
      const int place[] = {ba + ca + da, 1 - ba + cb + db, 2 - ca - cb + dc, 3 - da - db - dc};
      for (int i = 0; i < kInsertionLimit; ++i) order[row * k + place[i]] = i;
    }
    return;
  }
  for (int64_t row = 0; row < rows; ++row) {
    // The lanes past the end of a row read the next one, and are ignored.
    Word own[kShortRow], place[kShortRow] = {};
    for (int i = 0; i < kShortRow; ++i) own[i] = key[row * n + i];
    _Pragma("GCC unroll 1") for (int j = 0; j < n; ++j) {
      const Word other = key[row * n + j];
      _Pragma("GCC unroll 1") for (int i = 0; i < kShortRow; ++i) {
        place[i] += (other < own[i]) | ((other == own[i]) & (j < i));
      }
    }
    // Places from k on are overwritten by the next row, or fall in the spare room at the end.
    for (int i = 0; i < n; ++i) order[row * k + place[i]] = i;
  }
}

// Many short rows with one key, a block at a time, since a RowSorter's steps would cost more.
void SortShortRows(const Problem& problem, const Team& team, int64_t begin, int64_t end) {
  constexpr int64_t kBlockRows = 128;
  const int n = problem.n, k = problem.k;
  int32_t storage[kBlockRows * kShortRow];
  int32_t* const order = storage;
  for (int64_t first = begin; first < end; first += kBlockRows) {
    const int64_t rows = std::min(kBlockRows, end - first);
    problem.Key(0, first).Visit([&](auto key) {
      Vectorized([=](auto) {
        // Narrow keys are widened first, or the vectors of places would be as short as theirs.
        typename decltype(key)::Word words[(kBlockRows + 1) * kShortRow];
        for (int64_t i = 0; i < rows * n; ++i) words[i] = key[i];
        std::fill_n(words + rows * n, kShortRow, 0);
        OrderByCounting(words, rows, n, k, order);
      });
    });
    if (problem.positions) std::copy_n(order, rows * k, problem.positions + first * k);
    if (problem.payloads.empty()) continue;
    for (int row = 0; row < rows; ++row) {
      for (int i = 0; i < k; ++i) order[row * k + i] += row * n;
    }
    problem.GatherPayloads(team, first, order, rows * k);
  }
}

Problem ReadProblem(const ffi::Call& call) {
  const std::string_view order = call.string_attribute("order");
  Require(!order.empty(), "needs a key");
  Require(call.arg(0).rank > 0 && call.result(0).rank > 0, "needs arrays of rank 1 or more");
  Problem problem;
  const int64_t rows = problem.rows = call.arg(0).size(1);
  const int64_t n = problem.n = call.arg(0).dim(-1), k = problem.k = call.result(0).dim(-1);
  Require(k <= n && n <= std::numeric_limits<int32_t>::max(), "the rows are too long");

  int64_t arg = 0, result = 0;
  for (; arg < static_cast<int64_t>(order.size()); ++arg) {
    const DataType type = call.arg(arg).dtype;
    const SortKey key{Checked(call.arg(arg), type, rows * n, "operand", arg), type,
                      order[arg] == '>'};
    Require(key.is_signed() || key.is_unsigned() || key.is_float(), "a key has the wrong type");
    problem.keys.push_back(key);
  }
  for (; arg < call.arg_count(); ++arg, ++result) {
    const DataType type = call.arg(arg).dtype;
    problem.payloads.push_back(
        {static_cast<const char*>(Checked(call.arg(arg), type, rows * n, "operand", arg)),
         static_cast<char*>(Checked(call.result(result), type, rows * k, "result", result)), type});
  }
  if (result < call.result_count()) problem.positions = Result<int32_t>(call, result, rows * k);
  return problem;
}

void Sort(const ffi::Call& call) {
  const Problem problem = ReadProblem(call);
  if (problem.rows == 0 || problem.k == 0) return;
  const auto sort_rows = [&](const Team& team, int64_t begin, int64_t end) {
    if (problem.n <= kShortRow && problem.keys.size() == 1) {
      return SortShortRows(problem, team, begin, end);
    }
    RowSorter sorter(problem, team);
    for (int64_t row = begin; row < end; ++row) sorter.Sort(row);
  };
  const Team team(call);
  if (problem.rows < 2 * team.size() && IsParallelSort(team, problem.n)) {
    return sort_rows(team, 0, problem.rows);
  }
  const int64_t cost = IsWorthFiltering(problem.n, problem.k) ? problem.n / 16 : problem.n;
  team.ForRanges(problem.rows, Grain(4096, cost + 16),
                 [&](int64_t begin, int64_t end) { sort_rows(team.Solo(), begin, end); });
}

const ffi::Registration kSort("xla_py.sort", Sort);

}  // namespace
}  // namespace xla_py::library
