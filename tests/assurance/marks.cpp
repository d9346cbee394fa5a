// Valgrind's client requests are macros. This gives them to Python.
#include <valgrind/memcheck.h>

#include <cstddef>
#include <string>

static std::string reasons;

extern "C" {

void mark(void* bytes, size_t size, bool secret) {
  secret ? VALGRIND_MAKE_MEM_UNDEFINED(bytes, size) : VALGRIND_MAKE_MEM_DEFINED(bytes, size);
}

// The kernels call this if it exists. See csrc/core/common/declassify.h.
void torchkem_declassify(void* bytes, size_t size, const char* reason) {
  mark(bytes, size, false);
  if (reasons.find(reason) == reasons.npos) (reasons += reason) += '\n';
}

// Why they have, a line for each.
const char* kernels_reasons() { return reasons.c_str(); }

bool is_secret(void* byte) {
  char bits = 0;
  return VALGRIND_GET_VBITS(byte, &bits, 1) == 1 && bits != 0;
}

unsigned error_count() { return VALGRIND_COUNT_ERRORS; }

void pause_reports() { VALGRIND_DISABLE_ERROR_REPORTING; }
void resume_reports() { VALGRIND_ENABLE_ERROR_REPORTING; }
}
