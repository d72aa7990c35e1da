// Feeds `Teamwork` the times of imagined programs, and prints their time over the least possible.
#include "teamwork.h"

#include <cstdio>

namespace {

// `time(call, is_alone)` is in microseconds.
template <class Time>
void Report(const char* name, int forks, const Time& time) {
  constexpr int kCalls = 200000;
  xla_py::Teamwork teamwork;
  double spent = 0, least = 0;
  for (int call = 0; call < kCalls; ++call) {
    const double taken = time(call, teamwork.TimeAlone() > 0);
    teamwork.Note(1e3 * taken, forks);
    spent += taken, least += std::min<double>(time(call, true), time(call, false));
  }
  std::printf("%s %f\n", name, spent / least);
}

}  // namespace

int main() {
  Report("team", 2, [](int, bool is_alone) { return is_alone ? 80 : 20; });
  Report("alone", 2, [](int, bool is_alone) { return is_alone ? 10 : 20; });
  Report("long", 1, [](int, bool is_alone) { return is_alone ? 1e6 : 100; });
  Report("moved", 9, [](int call, bool is_alone) { return is_alone ? 99 : call % 99999 < 5e4 ? 60 : 200; });
  Report("uneven", 1, [](int call, bool is_alone) {
    return call % 100 ? is_alone ? 8 : 10 : is_alone ? 64e3 : 1e3;
  });
}
