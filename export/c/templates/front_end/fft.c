/* An FFT in place, by decimation in time, two levels a pass. The first pass adds four samples, and
 * each later level halves its sums. The window is scaled so that a transform of the even or of the
 * odd samples alone stays within 2^30, so nothing can overflow. */

/* From sample i on. Even samples are the real parts and odd samples the imaginary ones. */
#if defined(HELIUM) || defined(ARM_DSP)
INLINE
#else
KERNEL /* Four copies would be long. */
#endif
phasor windowed(const int16_t *samples, size_t i)
{
    const words up = counting(2), down = 2 * (WIDTH - 1) - up;
    if (i >= KEPT) return phasor_of(counting(0), counting(0));
    if (i < RISING) {
        const int32_t *const w = half_window + i;
        return weighed(samples + i, phasor_of(gather(w, up), gather(w + 1, up)));
    }
    const int32_t *const w = half_window + (MIRROR + 1 - 2 * WIDTH - i);
    return weighed(samples + i, phasor_of(gather(w + 1, down), gather(w, down)));
}

/* Makes transforms of four points, each in the place where the later passes need it. */
PASS void first_pass(int32_t *z, const int16_t *samples)
{
    for (size_t n = 0; n < POINTS / 4; n += WIDTH) {
        const phasor b = windowed(samples, 2 * n + POINTS / 2);
        const phasor d = windowed(samples, 2 * n + POINTS / 2 * 3);
        const phasor sum = plus(b, d), difference = over_i(minus(b, d));
        const phasor a = windowed(samples, 2 * n), c = windowed(samples, 2 * n + POINTS);
        const phasor even = plus(a, c), odd = minus(a, c);
        const words at = BIN * get_indices(reversed_bits + n);
        scatter_bins(z, at, 0, plus(even, sum));
        scatter_bins(z, at, 2, minus(even, sum));
        scatter_bins(z, at, 1, plus(odd, difference));
        scatter_bins(z, at, 3, minus(odd, difference));
    }
}
{% if front_end.has_odd_level %}

/* The odd level: joins transforms of four points in twos. */
PASS void join_twos(int32_t *z)
{
    const words rows = counting(ROW * POINTS / 16);
    for (size_t k = 0; k < 4; k += WIDTH) {
        const int32_t *const squares = twiddles + 2 + k * (ROW * POINTS / 16);
        const phasor w = phasor_of(gather(squares, rows), gather(squares + 1, rows));
        for (size_t i = k; i < POINTS; i += 8) {
            int32_t *const p = z + BIN * i;
            const phasor half = turned(get_bins(p + 4 * BIN), w);
            const phasor a = halved(get_bins(p)), b = plus(half, half);
            put_bins(p, plus(a, b));
            put_bins(p + 4 * BIN, minus(a, b));
        }
    }
}
{% endif %}

/* Joins the four transforms of `span` points from z on, which lie in the order a, c, b, d. From one
 * bin to the next, the twiddles are `stride` words apart. */
#ifdef HELIUM

/* q5 has the addresses of four rows of twiddles. */
#define TURN(re, im, spare, re_at, im_at, column)                                                  \
    "vldrw.32 " re ", [" re_at "]\n vldrw.32 " im ", [" im_at "]\n"                                \
    "vldrw.u32 q6, [q5, #" column "]\n vldrw.u32 q7, [q5, #" column " + 4]\n"                      \
    "vrmulh.s32 " spare ", " re ", q7\n vrmulh.s32 " re ", " re ", q6\n"                           \
    "vrmulh.s32 q7, " im ", q7\n vadd.i32 " re ", " re ", q7\n"                                    \
    "vrmulh.s32 " im ", " im ", q6\n vsub.i32 " im ", " im ", " spare "\n"
#define FINISH(a, c, b, d, sum, difference, add, subtract)                                         \
    "vldrw.32 q1, [" a "]\n vshr.s32 q1, q1, #2\n vldrw.32 q6, [" c "]\n"                          \
    "vadd.i32 q7, q1, q6\n vsub.i32 q1, q1, q6\n"                                                  \
    "vadd.i32 q6, q7, " sum "\n vstrw.32 q6, [" a "], #16\n"                                       \
    "vsub.i32 q7, q7, " sum "\n vstrw.32 q7, [" b "], #16\n"                                       \
    add " q6, q1, " difference "\n vstrw.32 q6, [" c "], #16\n"                                    \
    subtract " q1, q1, " difference "\n vstrw.32 q1, [" d "], #16\n"

/* The real parts of a, c, b and d are at r0, r4, r5 and r6, and the imaginary parts at r8, r10, r11
 * and r12. The vector registers are too few for c, so it waits in its place once it is turned. */
INLINE void join_four(int32_t *z, size_t span, size_t stride)
{
    register int32_t *a __asm__("r0") = z;
    register size_t count __asm__("r1") = span / WIDTH, step __asm__("r2") = 4 * stride;
    register const int32_t *row __asm__("r3") = twiddles;
    register size_t imaginary __asm__("r12") = 4 * IMAGINARY;
    __asm__ volatile(
        "movs r4, #0\n vidup.u32 q5, r4, #1\n vmul.i32 q5, q5, r2\n vadd.i32 q5, q5, r3\n"
        "add r4, r0, r1, lsl #4\n add r5, r4, r1, lsl #4\n add r6, r5, r1, lsl #4\n"
        "add r8, r0, r12\n add r10, r4, r12\n add r11, r5, r12\n add r12, r6\n"
        "lsls r2, #2\n dls lr, r1\n"
        "1:" TURN("q0", "q1", "q4", "r4", "r10", "8") "vstrw.32 q0, [r4]\n vstrw.32 q1, [r10]\n"
        TURN("q2", "q3", "q4", "r5", "r11", "0")
        TURN("q4", "q1", "q0", "r6", "r12", "16")
        "vadd.i32 q0, q2, q4\n vsub.i32 q2, q2, q4\n vadd.i32 q4, q3, q1\n vsub.i32 q3, q3, q1\n"
        FINISH("r0", "r4", "r5", "r6", "q0", "q3", "vadd.i32", "vsub.i32")
        FINISH("r8", "r10", "r11", "r12", "q4", "q2", "vsub.i32", "vadd.i32")
        "vadd.i32 q5, q5, r2\n le lr, 1b"
        : "+r"(a), "+r"(step), "+r"(imaginary)
        : "r"(count), "r"(row)
        : "r4", "r5", "r6", "r8", "r10", "r11", "lr", "cc", "memory",
          "q0", "q1", "q2", "q3", "q4", "q5", "q6", "q7");
}

#elif defined(ARM_DSP)

/* It takes the 12 registers that a build leaves which reserves r9 and a frame pointer. The stride
 * and the end of the twiddles wait on the stack. */
INLINE void join_four(int32_t *z, size_t span, size_t stride)
{
    register int32_t *a __asm__("r0") = z;
    register size_t apart __asm__("r1") = 4 * BIN * span, step __asm__("r3") = 4 * stride;
    register const int32_t *row __asm__("r2") = twiddles;
    register const int32_t *end __asm__("r4") = twiddles + ROW * POINTS / 4;
    __asm__ volatile(
        "push {r3, r4}\n"
        "1: add lr, r0, r1, lsl #1\n ldrd r5, r6, [lr]\n ldrd r3, r4, [r2]\n"
        "smmulr r8, r5, r3\n smmlar r8, r6, r4, r8\n"
        "smmulr r10, r6, r3\n smmlsr r10, r5, r4, r10\n" /* b */
        "add lr, r1\n ldrd r5, r6, [lr]\n ldrd r3, r4, [r2, #16]\n"
        "smmlar r11, r5, r3, r8\n smmlar r11, r6, r4, r11\n"
        "smmlar r12, r6, r3, r10\n smmlsr r12, r5, r4, r12\n" /* b + d */
        "rsb r8, r11, r8, lsl #1\n rsb r10, r12, r10, lsl #1\n" /* b - d */
        "add lr, r0, r1\n ldrd r5, r6, [lr]\n ldrd r3, r4, [r2, #8]\n"
        "smmulr lr, r5, r3\n smmlar lr, r6, r4, lr\n"
        "smmulr r6, r6, r3\n smmlsr r6, r5, r4, r6\n" /* c */
        "ldrd r3, r4, [r0]\n"
        "add r5, lr, r3, asr #2\n rsb lr, lr, r3, asr #2\n"
        "add r3, r6, r4, asr #2\n rsb r6, r6, r4, asr #2\n" /* a + c in r5, r3; a - c in lr, r6 */
        "add r4, r5, r11\n sub r5, r5, r11\n add r11, r3, r12\n sub r3, r3, r12\n"
        "add r12, r0, r1\n strd r4, r11, [r0], #8\n"
        "add r4, lr, r10\n sub r11, r6, r8\n strd r4, r11, [r12]\n"
        "add r12, r1\n strd r5, r3, [r12]\n"
        "sub lr, lr, r10\n add r6, r8\n add r12, r1\n strd lr, r6, [r12]\n"
        "ldrd r3, r4, [sp]\n add r2, r3\n cmp r2, r4\n bne 1b\n"
        "add sp, #8"
        : "+r"(a), "+r"(row), "+r"(step), "+r"(end)
        : "r"(apart)
        : "r5", "r6", "r8", "r10", "r11", "r12", "lr", "cc", "memory");
}

#else

INLINE void join_four(int32_t *z, size_t span, size_t stride)
{
    const size_t apart = BIN * span;
    for (size_t k = 0; k < span; k++, z += BIN) {
        const int32_t *const row = twiddles + k * stride;
        const phasor b = turned(get_bins(z + 2 * apart), phasor_of(row[0], row[1]));
        const phasor d = turned(get_bins(z + 3 * apart), phasor_of(row[4], row[5]));
        const phasor c = turned(get_bins(z + apart), phasor_of(row[2], row[3]));
        const phasor a = halved(halved(get_bins(z)));
        const phasor even = plus(a, c), odd = minus(a, c);
        const phasor sum = plus(b, d), difference = over_i(minus(b, d));
        put_bins(z, plus(even, sum));
        put_bins(z + apart, plus(odd, difference));
        put_bins(z + 2 * apart, minus(even, sum));
        put_bins(z + 3 * apart, minus(odd, difference));
    }
}

#endif

PASS void later_passes(int32_t *z)
{
{% set span = 8 if front_end.has_odd_level else 4 %}
    size_t stride = ROW * POINTS / {{ 4 * span }};
{% if front_end.has_odd_level %}
    join_twos(z);
{% endif %}
    for (size_t span = {{ span }}; span < POINTS; span *= 4, stride /= 4)
        for (size_t i = 0; i < POINTS; i += 4 * span) join_four(z + BIN * i, span, stride);
}

/* Separates the spectra of the even and the odd samples, and joins them into the real one. Its
 * upper half comes out conjugated, which leaves the power as it is. */
PASS void real_spectrum(int32_t *z)
{
    const words up = counting(1), down = WIDTH - 1 - up;
    z[BIN * POINTS] = z[0] - z[IMAGINARY];
    z[0] += z[IMAGINARY];
    z[IMAGINARY] = z[BIN * POINTS + IMAGINARY] = 0;
    for (int32_t k = 1; k <= POINTS / 2; k += WIDTH) {
        int32_t *const lower = z + BIN * k, *const upper = z + BIN * (POINTS + 1 - WIDTH - k);
        const int32_t *const cosine = quarter_sine + (POINTS / 2 + 1 - WIDTH - k);
        const phasor w = phasor_of(gather(cosine, down), gather(quarter_sine + k, up));
        const phasor b = phasor_of(gather(upper, down), -gather(upper + IMAGINARY, down));
        const phasor a = get_bins(lower);
        const phasor even = halved(plus(a, b)), odd = over_i(turned(minus(a, b), w));
        put_bins(lower, plus(even, odd));
        scatter_bins(upper, down, 0, minus(even, odd));
    }
}
