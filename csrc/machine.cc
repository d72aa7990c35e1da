#include "machine.h"

#include <sched.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <unistd.h>

#if defined(__x86_64__)
#include <cpuid.h>
#else
#include <sys/auxv.h>
#endif

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <memory>
#include <string>
#include <vector>

namespace xla_py {
namespace {

using File = std::unique_ptr<FILE, int (*)(FILE*)>;

File Open(const std::string& path) { return File(std::fopen(path.c_str(), "re"), std::fclose); }

// The number at `position` in a file, or zero if there is none: "max" and -1 mean no limit.
double ReadLimit(const std::string& path, int position = 0) {
  long long numbers[2] = {0, 0};
  const File file = Open(path);
  if (!file || std::fscanf(file.get(), "%lld %lld", numbers, numbers + 1) <= position) return 0;
  return static_cast<double>(std::max(numbers[position], 0LL));
}

// The number after `name` in a file with one such pair on each line, or zero.
double ReadField(const std::string& path, const std::string& name) {
  const File file = Open(path);
  for (char line[256]; file && std::fgets(line, sizeof line, file.get());) {
    if (std::strncmp(line, name.c_str(), name.size()) == 0) {
      return static_cast<double>(std::strtoll(line + name.size(), nullptr, 10));
    }
  }
  return 0;
}

// The folders of this process's cgroups and of their ancestors, whose limits all apply. Version 1
// has a tree for each controller; version 2 has one tree, listed without controllers.
std::vector<std::string> CgroupFolders(const std::string& controller) {
  std::vector<std::string> folders;
  const File file = Open("/proc/self/cgroup");
  for (char text[4096]; file && std::fgets(text, sizeof text, file.get());) {
    const std::string line(text, std::strcspn(text, "\n"));  // id:controllers:path
    const size_t first = line.find(':'), second = line.find(':', first + 1);
    const std::string controllers = "," + line.substr(first + 1, second - first - 1) + ",";
    std::string root = "/sys/fs/cgroup";
    if (controllers.find("," + controller + ",") != std::string::npos) {
      root += "/" + controller;
    } else if (controllers != ",,") {
      continue;
    }
    const std::string path = line.substr(second + 1) + "/";
    for (size_t end = 0; end < path.size(); ++end) {
      if (path[end] == '/') folders.push_back(root + path.substr(0, end + 1));
    }
  }
  return folders;
}

// What each version of cgroups calls its accounts of memory.
struct MemoryFiles {
  const char *limit, *usage, *active_cache, *inactive_cache;
};
constexpr MemoryFiles kMemoryFiles[] = {
    {"memory.max", "memory.current", "active_file ", "inactive_file "},
    {"memory.limit_in_bytes", "memory.usage_in_bytes", "total_active_file ", "total_inactive_file "},
};

}  // namespace

int UsableCpus() {
  double cpus = static_cast<double>(sysconf(_SC_NPROCESSORS_ONLN));
  if (cpu_set_t mask; sched_getaffinity(0, sizeof mask, &mask) == 0) cpus = CPU_COUNT(&mask);
  const auto apply = [&](double quota, double period) {
    if (quota > 0 && period > 0) cpus = std::min(cpus, std::ceil(quota / period));
  };
  for (const std::string& folder : CgroupFolders("cpu")) {
    apply(ReadLimit(folder + "cpu.max", 0), ReadLimit(folder + "cpu.max", 1));
    apply(ReadLimit(folder + "cpu.cfs_quota_us"), ReadLimit(folder + "cpu.cfs_period_us"));
  }
  return std::max(1, static_cast<int>(cpus));
}

std::string DescribeCpu() {
  std::string text;
  const auto add = [&](unsigned long number) { text += std::to_string(number) + "."; };
#if defined(__x86_64__)
  // The model and its features; the registers that the system saves; its name; its caches.
  constexpr unsigned kLeaves[][2] = {{1, 0},          {7, 0},          {7, 1},
                                     {0xd, 0},        {0x80000001, 0}, {0x80000002, 0},
                                     {0x80000003, 0}, {0x80000004, 0}, {0x80000006, 0}};
  for (const auto [leaf, part] : kLeaves) {
    unsigned a = 0, b = 0, c = 0, d = 0;
    __get_cpuid_count(leaf, part, &a, &b, &c, &d);
    for (const unsigned word : {a, leaf == 1 ? 0 : b, c, d}) add(word);  // That names one core.
  }
#else
  add(getauxval(AT_HWCAP));
  add(getauxval(AT_HWCAP2));
  unsigned long model = 0;
  if (const File file = Open("/sys/devices/system/cpu/cpu0/regs/identification/midr_el1")) {
    if (std::fscanf(file.get(), "%lx", &model) == 1) add(model);
  }
#endif
  return text;
}

int CurrentCpu() { return sched_getcpu(); }

void LeaveCpu(int cpu) {
  cpu_set_t allowed;
  if (cpu < 0 || sched_getaffinity(0, sizeof allowed, &allowed) != 0) return;
  cpu_set_t others = allowed;
  CPU_CLR(cpu, &others);
  if (sched_setaffinity(0, sizeof others, &others) == 0) {
    sched_setaffinity(0, sizeof allowed, &allowed);
  }
}

size_t UsableMemory() {
  double bytes = static_cast<double>(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGESIZE);
  for (const std::string& folder : CgroupFolders("memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      if (const double limit = ReadLimit(folder + files.limit)) bytes = std::min(bytes, limit);
    }
  }
  return static_cast<size_t>(bytes);
}

size_t AvailableMemory() {
  double bytes = 1024 * ReadField("/proc/meminfo", "MemAvailable:");
  if (bytes == 0) return UsableMemory();  // There is no /proc.
  bytes += 1024 * ReadField("/proc/meminfo", "SwapFree:");
  for (const std::string& folder : CgroupFolders("memory")) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const double limit = ReadLimit(folder + files.limit);
      if (limit == 0) continue;
      double room = limit - ReadLimit(folder + files.usage);
      if (room >= bytes) continue;
      for (const char* cache : {files.active_cache, files.inactive_cache}) {
        room += ReadField(folder + "memory.stat", cache);
      }
      bytes = std::clamp(room, 0.0, bytes);
    }
  }
  return static_cast<size_t>(bytes);
}

void PreferHugePages(void* start, size_t bytes) { madvise(start, bytes, MADV_HUGEPAGE); }

bool IsResident(const void* address) {
  const size_t page = sysconf(_SC_PAGESIZE);
  unsigned char state = 1;
  mincore(reinterpret_cast<void*>(reinterpret_cast<size_t>(address) / page * page), 1, &state);
  return state & 1;
}

Doorbell::Doorbell() {
  static_assert(sizeof(sem_t) <= sizeof state_);
  sem_init(reinterpret_cast<sem_t*>(state_), 0, 0);
}

void Doorbell::Ring() { sem_post(reinterpret_cast<sem_t*>(state_)); }

void Doorbell::Await() { sem_wait(reinterpret_cast<sem_t*>(state_)); }

}  // namespace xla_py
