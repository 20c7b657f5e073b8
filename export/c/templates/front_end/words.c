/* The front end works on WIDTH words at a time. Every path gives the same bits for:
 *
 *     high(a, b)         a * b / 2^32, rounded to the nearest
 *     weighed(pair, z)   each part of z times one of a pair of int16, / 2^16, rounded down
 *
 * counting(step) is 0, step, 2 * step and so on, to gather and scatter by.
 * Bin k of the spectrum has its real part at BIN * k, and its imaginary part IMAGINARY further. */
#ifdef HELIUM
#define WIDTH 4
#define BIN 1
#define IMAGINARY (POINTS + 1)
typedef int32x4_t words;
#else
#define WIDTH 1
#define BIN 2
#define IMAGINARY 1
typedef int32_t words;
#endif

typedef struct {
#if defined(__GNUC__) && defined(__thumb__) && !defined(__thumb2__)
    __attribute__((aligned(8))) /* Or an unoptimised build would copy it with memcpy. */
#endif
    words re;
    words im;
} phasor;

INLINE phasor phasor_of(words re, words im)
{
    const phasor z = { re, im };
    return z;
}

#ifdef HELIUM

INLINE words counting(int32_t step)
{
    const words lane = { 0, 1, 2, 3 };
    return step * lane;
}
INLINE words gather(const int32_t *from, words at)
{
    return vldrwq_gather_shifted_offset_s32(from, (uint32x4_t)at);
}
INLINE void scatter_bins(int32_t *z, words at, size_t further, phasor v)
{
    z += BIN * further;
    vstrwq_scatter_shifted_offset_s32(z, (uint32x4_t)at, v.re);
    vstrwq_scatter_shifted_offset_s32(z + IMAGINARY, (uint32x4_t)at, v.im);
}
{% set load = "vldrhq_u32" if front_end.index_bytes == 2 else "vldrwq_u32" %}
INLINE words get_indices(const bin_index *from) { return (words){{ load }}(from); }
INLINE phasor get_bins(const int32_t *z)
{
    return phasor_of(vldrwq_s32(z), vldrwq_s32(z + IMAGINARY));
}
INLINE void put_bins(int32_t *z, phasor v) { vstrwq_s32(z, v.re), vstrwq_s32(z + IMAGINARY, v.im); }
INLINE words high(words a, words b) { return vrmulhq_s32(a, b); }
INLINE phasor weighed(const int16_t *pairs, phasor z)
{
    const words both = (words)vldrhq_s16(pairs);
    const words even = vshlq_n_s32(both, 16), odd = vshlq_n_s32(vshrq_n_s32(both, 16), 16);
    return phasor_of(vmulhq_s32(z.re, even), vmulhq_s32(z.im, odd));
}

#else

INLINE words counting(int32_t step) { return 0 * step; }
INLINE words gather(const int32_t *from, words at) { return from[at]; }
INLINE words get_indices(const bin_index *from) { return (words)*from; }
INLINE phasor get_bins(const int32_t *z) { return phasor_of(z[0], z[1]); }
INLINE void put_bins(int32_t *z, phasor v) { z[0] = v.re, z[1] = v.im; }
INLINE void scatter_bins(int32_t *z, words at, size_t further, phasor v)
{
    z += at;
#ifdef ARM_DSP
    __asm__("" : "+r"(z)); /* Neighbours then share this address. */
#endif
    put_bins(z + BIN * further, v);
}

#ifdef ARM_DSP

typedef struct __attribute__((may_alias, packed)) { int32_t bits; } two_halves;

INLINE words high(words a, words b)
{
    __asm__("smmulr %0, %1, %2" : "=r"(a) : "r"(a), "r"(b));
    return a;
}
/* Volatile keeps the order of the source, which spills fewer registers. */
INLINE phasor weighed(const int16_t *pair, phasor z)
{
    const int32_t both = ((const two_halves *)pair)->bits;
    __asm__ volatile("smulwb %0, %1, %2" : "=r"(z.re) : "r"(z.re), "r"(both));
    __asm__ volatile("smulwt %0, %1, %2" : "=r"(z.im) : "r"(z.im), "r"(both));
    return z;
}

#else

#if defined(__thumb__) && !defined(__thumb2__) /* A Cortex-M0 or M23 has no 64-bit product. */
KERNEL words high(words a, words b)
{
    const int32_t a1 = a >> 16, a0 = a & 0xffff, b1 = b >> 16, b0 = b & 0xffff;
    const int32_t middle = a1 * b0 + (int32_t)((uint32_t)a0 * (uint32_t)b0 >> 16) + 0x8000;
    return a1 * b1 + (middle >> 16) + ((a0 * b1 + (middle & 0xffff)) >> 16);
}
KERNEL words times_half(words a, int32_t b) { return (a >> 16) * b + ((a & 0xffff) * b >> 16); }
KERNEL uint64_t squared(words a)
{
    const int32_t a1 = a >> 16, a0 = a & 0xffff;
    const uint64_t ends = (uint64_t)(uint32_t)(a1 * a1) << 32 | (uint32_t)a0 * (uint32_t)a0;
    return ends + ((uint64_t)(int64_t)(a1 * a0) << 17);
}
#else
INLINE words high(words a, words b) { return (words)(((int64_t)a * b + 0x80000000) >> 32); }
INLINE words times_half(words a, int32_t b) { return (words)((int64_t)a * b >> 16); }
INLINE uint64_t squared(words a) { return (uint64_t)((int64_t)a * a); }
#endif

INLINE phasor weighed(const int16_t *pair, phasor z)
{
    return phasor_of(times_half(z.re, pair[0]), times_half(z.im, pair[1]));
}

#endif
#endif

INLINE phasor plus(phasor a, phasor b) { return phasor_of(a.re + b.re, a.im + b.im); }
INLINE phasor minus(phasor a, phasor b) { return phasor_of(a.re - b.re, a.im - b.im); }
INLINE phasor halved(phasor a) { return phasor_of(a.re >> 1, a.im >> 1); }
INLINE phasor over_i(phasor a) { return phasor_of(a.im, -a.re); }

/* a times the conjugate of w, / 2^32. */
INLINE phasor turned(phasor a, phasor w)
{
    return phasor_of(high(a.re, w.re) + high(a.im, w.im), high(a.im, w.re) - high(a.re, w.im));
}
