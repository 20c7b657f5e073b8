/* Element-wise loops work on LANES values at a time, in 32 bits, and round once at the end.
 * Their constants were chosen so that no sum can overflow. Every vector is padded to 8 values. */
#ifdef HELIUM
#define LANES 4
typedef int32x4_t lanes;
INLINE lanes load(const int16_t *from) { return vldrhq_s32(from); }
INLINE lanes spread(int32_t v) { return vdupq_n_s32(v); }
INLINE lanes fraction(lanes v, int32_t q32) { return vmulhq_s32(v, spread(q32)); }
INLINE lanes clamp(lanes v, int32_t low, int32_t high)
{
    return vminq_s32(vmaxq_s32(v, spread(low)), spread(high));
}
INLINE void store(int16_t *to, lanes v)
{
    __asm__("vqmovnb.s32 %q0, %q0" : "+w"(v));
    vstrhq_s32(to, v);
}
#elif !defined(VECTORS)
#define LANES 1
typedef int32_t lanes;
INLINE lanes load(const int16_t *from) { return *from; }
INLINE lanes spread(int32_t v) { return v; }
INLINE lanes fraction(lanes v, int32_t q32) { return (int32_t)((int64_t)v * q32 >> 32); }
INLINE lanes clamp(lanes v, int32_t low, int32_t high)
{
    return v < low ? low : v > high ? high : v;
}
INLINE void store(int16_t *to, lanes v) { *to = (int16_t)saturate(v); }
#endif
