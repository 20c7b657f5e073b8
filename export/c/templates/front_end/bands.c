/* A band's power: its floor, plus the squares of its bins, each times the root of its weight.
 * Weighing the amplitudes keeps the sum within 62 bits, from a single count to full scale. */
#ifdef HELIUM

INLINE uint64_t band_power(const mel_band *band, const int32_t *z, const int16_t **roots)
{
    const int32_t *re = z + band->first, *im = re + IMAGINARY;
    const int16_t *w = *roots;
    const uint32_t fours = band->fours;
    register uint32_t low __asm__("r2") = band->floor, top __asm__("r3") = 0;
    __asm__("dls lr, %[fours]\n"
            "1: vldrh.s32 q0, [%[w]], #8\n vshl.i32 q0, q0, #16\n"
            "vldrw.32 q1, [%[re]], #16\n vmulh.s32 q1, q1, q0\n"
            "vldrw.32 q2, [%[im]], #16\n vmulh.s32 q2, q2, q0\n"
            "vmlaldava.s32 r2, r3, q1, q1\n vmlaldava.s32 r2, r3, q2, q2\n"
            "le lr, 1b"
            : "+r"(low), "+r"(top), [re] "+r"(re), [im] "+r"(im), [w] "+l"(w)
            : [fours] "r"(fours)
            : "lr", "q0", "q1", "q2", "memory");
    *roots = w;
    return (uint64_t)top << 32 | low;
}

#elif defined(ARM_DSP)

#define TWO_BINS(roots)                                                                            \
    "ldm %[bin]!, {r2, r3, r4, r5}\n"                                                              \
    "smulwb r2, r2, " roots "\n smulwb r3, r3, " roots "\n"                                        \
    "smulwt r4, r4, " roots "\n smulwt r5, r5, " roots "\n"                                        \
    "smlal %[low], %[top], r2, r2\n smlal %[low], %[top], r3, r3\n"                                \
    "smlal %[low], %[top], r4, r4\n smlal %[low], %[top], r5, r5\n"

INLINE uint64_t band_power(const mel_band *band, const int32_t *z, const int16_t **roots)
{
    register const int32_t *bin __asm__("r0") = z + BIN * band->first;
    register const int16_t *w __asm__("r1") = *roots;
    register uint32_t low __asm__("r10") = band->floor, top __asm__("r11") = 0;
    register uint32_t fours __asm__("r12") = band->fours;
    __asm__("1: ldrd r6, r8, [%[w]], #8\n" TWO_BINS("r6") TWO_BINS("r8")
            "subs %[fours], #1\n bne 1b"
            : [low] "+r"(low), [top] "+r"(top), [bin] "+r"(bin), [w] "+r"(w), [fours] "+r"(fours)
            :
            : "r2", "r3", "r4", "r5", "r6", "r8", "cc", "memory");
    *roots = w;
    return (uint64_t)top << 32 | low;
}

#else

INLINE uint64_t band_power(const mel_band *band, const int32_t *z, const int16_t **roots)
{
    const int32_t *bin = z + BIN * band->first;
    const int16_t *w = *roots, *const end = *roots += 4 * band->fours;
    uint64_t power = band->floor;
    for (; w != end; w++, bin += BIN)
        power += squared(times_half(bin[0], *w)) + squared(times_half(bin[1], *w));
    return power;
}

#endif

INLINE int32_t leading_zeros(uint32_t v)
{
#if defined(ARM_DSP) || defined(HELIUM)
    return __builtin_clz(v);
#else
    int32_t zeros = 0;
    for (int32_t step = 16; step; step /= 2)
        if (!(v << zeros >> (32 - step))) zeros += step;
    return zeros;
#endif
}

/* log2(v) - 63 in units of 2^-22, for v from 1 to under 2^63. */
INLINE int32_t log_two(uint64_t v)
{
    const uint32_t top = (uint32_t)(v >> 32), low = (uint32_t)v;
    const int32_t zeros = leading_zeros(top ? top : low);
    const uint32_t bits = top ? top << zeros | low >> (32 - zeros) : low << zeros;
    const uint16_t *const at = log_table + (bits >> 26 & 31);
    const int32_t rise = (int32_t)at[1] - at[0], part = (int32_t)(bits >> 10 & 65535);
    return (at[0] - (top ? zeros : zeros + 32) * 32768) * 128 + (rise * part >> 9);
}

/* Turns the spectrum into the model's input. */
PASS void band_logs(int16_t *x, const int32_t *z)
{
    const int16_t *roots = weight_roots;
    for (const mel_band *band = mel_bands; band != mel_bands + {{ NAME }}_INPUTS; band++) {
        const int32_t centred = log_two(band_power(band, z, &roots)) - band->offset;
#ifdef HELIUM
        *x++ = (int16_t)saturate((int32_t)(((int64_t)centred * band->gain + 0x80000000) >> 32));
#else
        *x++ = (int16_t)saturate(high(centred, band->gain));
#endif
    }
}
