#ifdef VECTORS

/* Application cores use the vector extensions of gcc and clang. The few instructions that those
 * cannot express are named directly: the headers of intrinsics take longer to compile than a model.
 * On Windows, gcc does not align the stack for 32 bytes. */
#if defined(__AVX2__) && !defined(__SEH__)
#define LANES 8
#define X86(instruction, a, b) (lanes)__builtin_ia32_##instruction##256(a, b)
#define EACH(f, i) { f(i), f(i + 1), f(i + 2), f(i + 3), f(i + 4), f(i + 5), f(i + 6), f(i + 7) }
#else
#define LANES 4
#define X86(instruction, a, b) (lanes)__builtin_ia32_##instruction##128(a, b)
#define EACH(f, i) { f(i), f(i + 1), f(i + 2), f(i + 3) }
#endif

typedef VECTOR(int32_t, LANES) lanes;
typedef VECTOR(uint32_t, LANES) ulanes;
typedef VECTOR(float, LANES) floats;
typedef VECTOR(int16_t, 2 * LANES) shorts;
typedef VECTOR(uint64_t, LANES / 2) longs;
typedef VECTOR(int32_t, 4) quad;
typedef uint32_t __attribute__((aligned(2), may_alias)) two_values;
typedef uint64_t __attribute__((aligned(2), may_alias)) four_values;

#ifdef __clang__
#define SHUFFLE(type, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define SHUFFLE(type, a, b, ...) __builtin_shuffle(a, b, __extension__(type){ __VA_ARGS__ })
#endif

INLINE lanes spread(int32_t v)
{
    const lanes zero = { 0 };
    return zero + v;
}

INLINE lanes clamp(lanes v, int32_t low, int32_t high)
{
    const lanes below = v < low, above = v > high;
    return (v & ~(below | above)) | (low & below) | (high & above);
}

/* -v where `sign` is -1, and v where it is 0. */
INLINE lanes with_sign(lanes v, lanes sign) { return (v ^ sign) - sign; }

#ifdef __x86_64__

/* Saturates to 16 bits. In each 16 bytes, four of a come before four of b. */
INLINE shorts packed(lanes a, lanes b) { return (shorts)X86(packssdw, a, b); }

INLINE lanes fraction(lanes v, int32_t q32)
{
    const longs even = (longs)X86(pmuludq, v, spread(q32));
    const longs odd = (longs)X86(pmuludq, (lanes)((longs)v >> 32), spread(q32));
    return (lanes)((ulanes)(even >> 32 | (odd & ~UINT64_C(0xffffffff))) - (ulanes)(v >> 31 & q32));
}

#else

INLINE shorts packed(lanes a, lanes b)
{
    shorts both;
    __asm__("sqxtn %0.4h, %1.4s\n sqxtn2 %0.8h, %2.4s" : "=&w"(both) : "w"(a), "w"(b));
    return both;
}

INLINE lanes fraction(lanes v, int32_t q32)
{
    __asm__("sqdmulh %0.4s, %1.4s, %2.4s" : "=w"(v) : "w"(v), "w"(spread(q32)));
    return v >> 1;
}

#endif

#if LANES == 8

#ifdef __clang__
INLINE lanes load(const int16_t *from) { return __builtin_convertvector(*(const eight *)from, lanes); }
INLINE lanes joined(quad a, quad b) { return __builtin_shufflevector(a, b, 0, 1, 2, 3, 4, 5, 6, 7); }
#else
INLINE lanes load(const int16_t *from) { return __builtin_ia32_pmovsxwd256(*(const eight *)from); }
INLINE lanes joined(quad a, quad b) { return __builtin_ia32_vinsertf128_si256(__builtin_ia32_si256_si(a), b, 1); }
#endif

INLINE void store(int16_t *to, lanes v)
{
    const union { lanes whole; quad half[2]; } both = { v };
    *(eight *)to = __builtin_ia32_packssdw128(both.half[0], both.half[1]);
}

#else

INLINE lanes load_four(const int16_t *from)
{
    const longs values = { *(const four_values *)from, 0 };
    return (lanes)values;
}

INLINE lanes load(const int16_t *from)
{
    const shorts v = (shorts)load_four(from);
    return (lanes)SHUFFLE(shorts, v, v, 0, 0, 1, 1, 2, 2, 3, 3) >> 16;
}

INLINE void store(int16_t *to, lanes v) { *(four_values *)to = ((longs)packed(v, v))[0]; }

#endif

#endif
