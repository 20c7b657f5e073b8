#ifdef __AVR__
#error "AVR is not supported: it would copy the model's tables into RAM. Use a 32-bit board."
#endif

/* The compiler's macros choose the arithmetic path. All give the same bits.
 * Define KGATE_PORTABLE to get plain C on any core. */
#if defined(KGATE_PORTABLE) || !defined(__GNUC__) || defined(__ARM_BIG_ENDIAN)
#elif defined(__ARM_FEATURE_MVE)
#define HELIUM
#include <arm_mve.h>
#elif defined(__ARM_FEATURE_DSP) && __ARM_ARCH_PROFILE == 'M'
#define ARM_DSP
#elif (__GNUC__ >= 9 || defined(__clang__)) &&                                                     \
    ((defined(__x86_64__) && defined(__SSE2__)) || (defined(__aarch64__) && defined(__ARM_NEON)))
#define VECTORS
#define VECTOR(type, count) type __attribute__((vector_size(sizeof(type) * (count)), aligned(2), may_alias))
typedef VECTOR(int16_t, 8) eight;
#endif

#ifdef __GNUC__
#define INLINE static inline __attribute__((always_inline, unused))
#define KERNEL static __attribute__((noinline))
#define ALIGNED __attribute__((aligned(4)))
#else
#define INLINE static inline
#define KERNEL static
#define ALIGNED
#endif

/* C leaves these two to the compiler. This line fails on one that does not use two's complement. */
typedef char twos_complement[(-1 >> 1) == -1 && (int32_t)UINT32_MAX == -1 ? 1 : -1];

INLINE int32_t saturate(int32_t v)
{
#if defined(ARM_DSP) || defined(HELIUM)
    __asm__("ssat %0, #16, %1" : "=r"(v) : "r"(v) : "cc");
    return v;
#else
    return v < INT16_MIN ? INT16_MIN : v > INT16_MAX ? INT16_MAX : v;
#endif
}

KERNEL void copy(int16_t *to, const int16_t *from, size_t count)
{
#ifdef HELIUM
    for (; count >= 8; count -= 8, from += 8, to += 8) vstrhq_s16(to, vldrhq_s16(from));
    if (count) {
        const mve_pred16_t rest = vctp16q(count);
        vstrhq_p_s16(to, vldrhq_z_s16(from, rest), rest);
    }
#else
#ifdef VECTORS
    if (to == from) return;
    for (; count >= 8; count -= 8, from += 8, to += 8) *(eight *)to = *(const eight *)from;
#endif
    while (count--) *to++ = *from++;
#endif
}

/* Volatile, or the compiler would turn the loop into a call to the C library. */
INLINE void clear(volatile int16_t *to, size_t count)
{
#ifdef VECTORS
    const eight zeros = { 0 };
    for (; count >= 8; count -= 8, to += 8) *(volatile eight *)to = zeros;
#endif
    while (count--) *to++ = 0;
}
