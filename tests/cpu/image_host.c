/* Runs a linked image from standard input at BASE, with `twice` for the address IMPORT. */
#include <stdio.h>
#include <sys/mman.h>

static int twice(int x) { return 2 * x; }

int main(void) {
  char* base = mmap((void*)BASE, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (base != (char*)BASE || fread(base, SIZE, 1, stdin) != 1) return 1;
  for (long* word = (long*)base; word < (long*)(base + SIZE); ++word) {
    if (*word == IMPORT) *word = (long)twice;
  }
  if (mprotect(base, SIZE, PROT_READ | PROT_EXEC)) return 2;
  for (int i = 0; i < 4; ++i) printf("%g\n", ((double (*)(int))(base + ENTRY))(i));
  return 0;
}
