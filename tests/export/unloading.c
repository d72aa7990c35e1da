/* Loads a model, calls it on three threads and unloads it, many times over. */
#include <dirent.h>
#include <dlfcn.h>
#include <malloc.h>
#include <stdio.h>

typedef struct {
  int threads;
  void* scratch;
  size_t scratch_bytes;
} Options;

static int count_threads(void) {
  int count = -2;
  DIR* tasks = opendir("/proc/self/task");
  while (readdir(tasks)) ++count;
  closedir(tasks);
  return count;
}

/* Prints how many threads a call left, whether the model stayed, and the bytes that did. */
int main(int argc, char** argv) {
  static float x[256 * 256], y[256 * 256];
  const void* args[] = {x};
  void* results[] = {y};
  const Options three = {3, NULL, 0};
  size_t before = 0;
  int threads = 0;
  for (int round = 0; argc == 3 && round < 40; ++round) {
    if (round == 20) before = mallinfo2().uordblks;
    void* model = dlopen(argv[1], RTLD_NOW);
    int (*call)(const void**, void**, const Options*) = dlsym(model, argv[2]);
    if (call(args, results, &three)) return 1;
    if (round == 0) threads = count_threads();
    dlclose(model);
  }
  const long kept = (long)(mallinfo2().uordblks - before);
  printf("%d %d %ld\n", threads, dlopen(argv[1], RTLD_NOW | RTLD_NOLOAD) != NULL, kept);
  return 0;
}
