// Faults that the checks must find.
#include <cstdint>

extern "C" {

uint32_t divide(const uint8_t* secret) { return *secret * 1024u / 3329; }

int overflow(int x) { return x + INT32_MAX; }
}
