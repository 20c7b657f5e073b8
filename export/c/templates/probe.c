/* Shows that a compiler takes C99 and builds for this machine, and whether that has AVX2. */
#include <stdint.h>

int32_t probe(void)
{
#if defined(__GNUC__) && defined(__x86_64__) && !defined(__SEH__)
    if (__builtin_cpu_supports("avx2")) return 43;
#endif
    for (int32_t i = 42;;) return i;
}
