/* Uses two exported models at once, from C or C++. `sums` has scratch and threads, and `sorter`
   calls a library kernel. Prints the first check that fails. */
#define _GNU_SOURCE 1
#include <dirent.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "sorter.h"
#include "sums.h"

#define CHECK(condition) \
  if (!(condition)) exit(printf("line %d: %s\n", __LINE__, #condition))

enum { N = 256, CALLERS = 4 };

static int count_threads(void) {
  int entries = 0;
  DIR* tasks = opendir("/proc/self/task");
  while (readdir(tasks)) ++entries;
  closedir(tasks);
  return entries - 2;
}

static void check_sums(float value, const sums_options* options) {
  float *x = (float*)malloc(SUMS_ARG0_BYTES), *y = (float*)malloc(SUMS_RESULT0_BYTES);
  for (int i = 0; i < N * N; ++i) x[i] = value;
  CHECK(sums_run(x, y, options) == SUMS_OK);
  for (int i = 0; i < N * N; ++i) CHECK(y[i] == value * value * value * N * N);
  free(x);
  free(y);
}

static void* call_both(void* number) {
  float keys[1000], sorted[1000];
  for (int round = 0; round < 10; ++round) {
    check_sums((float)(size_t)number, NULL);
    for (int i = 0; i < 1000; ++i) keys[i] = (float)((i * 7 + round) % 1000);
    CHECK(sorter_run(keys, sorted, NULL) == SORTER_OK);
    for (int i = 0; i < 1000; ++i) CHECK(sorted[i] == i);
  }
  CHECK(!*sums_error());
  return NULL;
}

int main(void) {
  static float x[N * N + 1], y[N * N];
  sums_options options = {1, NULL, sums_scratch_bytes(1)};
  options.scratch = aligned_alloc(64, options.scratch_bytes);
  check_sums(2, &options);
  CHECK(count_threads() == 1);

  options.scratch_bytes = 64;
  CHECK(sums_run(x, y, &options) == SUMS_INVALID_ARGUMENT);
  CHECK(strstr(sums_error(), "scratch has 64 bytes"));
  CHECK(sums_run(NULL, y, NULL) == SUMS_INVALID_ARGUMENT);
  CHECK(!strcmp(sums_error(), "arg0_x is null"));
  CHECK(sums_run((float*)((char*)x + 1), y, NULL) == SUMS_INVALID_ARGUMENT);
  CHECK(sums_run(x, x + 1, NULL) == SUMS_INVALID_ARGUMENT);
  CHECK(!strcmp(sums_error(), "result0 overlaps arg0_x"));
  CHECK(!*sorter_error());

  const sums_options three = {3, NULL, 0};
  check_sums(2, &three);
  CHECK(count_threads() == 3);

  pthread_t callers[CALLERS];
  for (size_t i = 0; i < CALLERS; ++i) pthread_create(&callers[i], NULL, call_both, (void*)i);
  for (size_t i = 0; i < CALLERS; ++i) pthread_join(callers[i], NULL);
  return 0;
}
