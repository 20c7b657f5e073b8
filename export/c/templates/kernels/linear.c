{% set terms = layers | map(attribute="inputs") | map("length") | max %}
{% set leftovers = [] %}
{% for columns in layers | sum(attribute="columns", start=()) %}{{ leftovers.append(columns % 8) or "" }}{% endfor %}
{% set ragged = leftovers | max > 0 %}
{% set lone = 1 in leftovers %}
/* A linear layer is a sum of terms, each an int8 matrix times a vector of at most 512 values.
 * So a row's dot product stays below 512 * 127 * 32768 < 2^31.
 *
 * The table is in the order it is read. For each block of four rows it holds:
 *     4 biases, each as its low and high half
 *     for each term:
 *         for each two columns: 4 pairs (rows 0-1 of both columns, then rows 2-3)
 *         4 row scales, in units of 2^-16
 *
 * A pair is 256 * odd_row + even_row + 128. Multiplying it whole, modulo 2^32, serves both rows
 * and spares unpacking the even one: that row is what remains after taking away 256 times the odd
 * row and 128 times the sum of the vector.
 *
 * An odd vector takes in one value of its padding. Where a lone column follows the groups of 8,
 * that value is made zero, and its place in the table repeats the column as four plain int8. */
typedef {{ "uint16_t" if memory.size < 65536 else "uint32_t" }} place;

typedef struct {
    const int16_t *table;
    place output, rows;
    uint16_t shift, terms;
    struct { place start, columns; } inputs[{{ terms }}];
} layer;

#ifdef VECTORS

{% include "kernels/vectors/linear.c" %}

#elif defined(HELIUM)

typedef int32x4_t block;

/* The first values of the registers in add_term, in the order of their numbers. */
typedef struct {
    uint32_t skip, pairs01;
    const int16_t *x;
    uint32_t pairs23, row1, row3, overrun, passes;
} term;

INLINE void start_term(term *t, int16_t *x, uint32_t columns)
{
    /* A lone last column is not worth a group of 8. It makes the overrun negative. */
    const uint32_t groups = (columns + 6) / 8;
    int32_t total = 0;
{% if ragged %}
    /* The last group may run past its weights, so the vector's padding must be zero. */
    if (columns % 8 > 1)
        vstrhq_p_s16(x + columns / 8 * 8, vdupq_n_s16(0), vpnot(vctp16q(columns % 8)));
    t->overrun = 8 * (4 * groups - (columns + 1) / 2);
{% endif %}
    t->x = x;
    for (uint32_t i = groups; i; i--, x += 8) total = vaddvaq_s16(total, vldrhq_s16(x));
    t->pairs01 = t->pairs23 = (uint32_t)total * (uint32_t)-128;
    t->row1 = t->row3 = 0;
    t->passes = groups ? (groups + 3) / 4 : 1;
    t->skip = (4 * t->passes - groups) * 36;
}

INLINE const int16_t *start_block(block *sums, const int16_t *w)
{
    __asm__("vldrw.32 %q0, [%1], #16" : "=w"(*sums), "+r"(w) : : "memory");
    return w;
}

#define EIGHT_COLUMNS                                                                              \
    "vld20.32 {q0, q1}, [%[w]]\n vld21.32 {q0, q1}, [%[w]]!\n vldrh.u16 q2, [r5], #16\n"           \
    "vmlava.s16 r4, q0, q2\n vshr.s16 q0, q0, #8\n"                                                \
    "vmlava.s16 r6, q1, q2\n vshr.s16 q1, q1, #8\n"                                                \
    "vmlava.s16 r8, q0, q2\n vmlava.s16 r10, q1, q2\n"

/* A pass of the loop does four groups of 8 columns, each in 36 bytes of code. The first pass jumps
 * over the groups that are too many. */
INLINE const int16_t *add_term(block *sums, const int16_t *w, const term **t)
{
{% if lone %}
    const int32x4_t lone = { -6, -5, -2, -1 }; /* its weights, in bytes from the row scales */
{% endif %}
    __asm__("ldm %[t]!, {r3, r4, r5, r6, r8, r10, r11, lr}\n"
            "add pc, r3\n"
            "nop.n\n"
            "1:" EIGHT_COLUMNS EIGHT_COLUMNS EIGHT_COLUMNS EIGHT_COLUMNS
            "le lr, 1b\n"
            "sub r4, r4, r8, lsl #8\n"
            "sub r6, r6, r10, lsl #8\n"
            "vmov q0[2], q0[0], r4, r6\n"
            "vmov q0[3], q0[1], r8, r10\n"
{% if ragged %}
            "subs %[w], %[w], r11\n"
{% endif %}
{% if lone %}
            "bcs 2f\n"
            "ldrsh r3, [r5]\n"
            "vldrb.s32 q1, [%[w], %q[lone]]\n"
            "vmla.s32 q0, q1, r3\n"
            "2:\n"
{% endif %}
            "vldrh.s32 q1, [%[w]], #8\n"
            "vshl.i32 q1, q1, #16\n"
            "vmulh.s32 q0, q0, q1\n"
            "vadd.i32 %q[sums], %q[sums], q0"
            : [sums] "+&w"(*sums), [w] "+l"(w), [t] "+r"(*t)
            :{{ ' [lone] "w"(lone)' if lone }}
            : "r3", "r4", "r5", "r6", "r8", "r10", "r11", "lr", "q0", "q1", "q2", "cc", "memory");
    return w;
}

INLINE void store_block(int16_t *y, const block *sums, int32_t shift)
{
    store(y, vshlq_r_s32(*sums, -shift));
}

#else

typedef struct { int32_t row[4]; } block;

/* In the order in which the assembly loads them. */
typedef struct {
    uint32_t offset;
#ifdef ARM_DSP
    uint32_t skip;
#endif
    const int16_t *end, *x;
} term;

#ifdef ARM_DSP

typedef int32_t __attribute__((may_alias)) word;

INLINE int32_t add_both(int32_t sum, const int16_t *x)
{
    __asm__("smlad %0, %1, %2, %0" : "+r"(sum) : "r"(*(const word *)(const void *)x), "r"(0x10001));
    return sum;
}

INLINE int32_t join(const int16_t *halves) { return *(const word *)(const void *)halves; }

#define TWO_COLUMNS(x, w01, w23)                                                                   \
    "smlad r0, " w01 ", " x ", r0\n sxtb16 " w01 ", " w01 ", ror #8\n"                             \
    "smlad r1, " w23 ", " x ", r1\n sxtb16 " w23 ", " w23 ", ror #8\n"                             \
    "smlad r2, " w01 ", " x ", r2\n smlad r3, " w23 ", " x ", r3\n"
#define FOUR_COLUMNS                                                                               \
    "ldrd r10, r11, [lr], #8\n ldm.w r12!, {r4, r5, r6, r8}\n"                                     \
    TWO_COLUMNS("r10", "r4", "r5") TWO_COLUMNS("r11", "r6", "r8")

/* A pass of the loop does four groups of 4 columns, each in 56 bytes of code. The first pass jumps
 * over the groups that are too many. lr runs through the vector, up to r7.
 *
 * The loop needs 13 registers, and a build that reserves r9 and a frame pointer (r7) offers 12.
 * Interrupts may rely on r9, so it is r7 that is borrowed and put back. Every operand has a fixed
 * register, or the compiler might choose r7 for one. */
INLINE const int16_t *add_term(block *sums, const int16_t *table, const term **t)
{
    int32_t *row = sums->row;
    register uint32_t pairs01 __asm__("r0"), pairs23 __asm__("r1");
    register uint32_t row1 __asm__("r2"), row3 __asm__("r3");
    register uint32_t scales01 __asm__("r4"), scales23 __asm__("r5");
    register const term *start __asm__("r4") = (*t)++;
    register const int16_t *w __asm__("r12") = table;
    __asm__("push {r7}\n"
            "ldm r4, {r0, r6, r7, lr}\n"
            "mov r1, r0\n"
            "movs r2, #0\n"
            "movs r3, #0\n"
{% if ragged %}
            "eor r4, lr, r7\n"
            "lsls r4, r4, #29\n"
            "bpl 0f\n"
            "ldr r10, [lr], #4\n"
            "ldrd r4, r5, [r12], #8\n" TWO_COLUMNS("r10", "r4", "r5")
{% endif %}
            "0: add pc, r6\n"
            "nop.n\n"
            "1:" FOUR_COLUMNS FOUR_COLUMNS FOUR_COLUMNS FOUR_COLUMNS
            "cmp lr, r7\n"
            "bne 1b\n"
            "pop {r7}\n"
            "ldrd r4, r5, [r12], #8"
            : "=r"(pairs01), "=r"(pairs23), "=r"(row1), "=r"(row3), "=r"(scales01), "=r"(scales23),
              "+r"(w)
            : "r"(start)
            : "r6", "r8", "r10", "r11", "lr", "cc", "memory");
    __asm__("smlawb %0, %2, %4, %0\n smlawt %1, %3, %4, %1"
            : "+&r"(row[0]), "+r"(row[1]) : "r"(pairs01 - (row1 << 8)), "r"(row1), "r"(scales01));
    __asm__("smlawb %0, %2, %4, %0\n smlawt %1, %3, %4, %1"
            : "+&r"(row[2]), "+r"(row[3]) : "r"(pairs23 - (row3 << 8)), "r"(row3), "r"(scales23));
    return w;
}

#else

INLINE int32_t add_both(int32_t sum, const int16_t *x) { return sum + x[0] + x[1]; }

INLINE int32_t join(const int16_t *halves)
{
    return (int32_t)halves[1] * 65536 + (uint16_t)halves[0];
}

/* dot * scale >> 16, without a 64-bit product, which a Cortex-M0 does not have. */
INLINE int32_t scaled(uint32_t dot, int32_t scale)
{
    return ((int32_t)dot >> 16) * scale + ((int32_t)(dot & 0xffff) * scale >> 16);
}

#define ADD_COLUMN(x, w01, w23)                                                                    \
    (pairs01 += (uint32_t)((int32_t)w01 * x), row1 += (uint32_t)((int32_t)(w01 >> 8) * x),         \
     pairs23 += (uint32_t)((int32_t)w23 * x), row3 += (uint32_t)((int32_t)(w23 >> 8) * x))

/* A function of its own, so that the loop has all of a small core's registers. */
KERNEL const int16_t *add_term(block *sums, const int16_t *w, const term **t)
{
    const int16_t *x = (*t)->x, *const end = (*t)->end;
    uint32_t pairs01 = (*t)->offset, pairs23 = pairs01, row1 = 0, row3 = 0;
    ++*t;
    do {
        ADD_COLUMN(x[0], w[0], w[2]);
        ADD_COLUMN(x[1], w[1], w[3]);
        w += 4;
    } while ((x += 2) != end);
    sums->row[0] += scaled(pairs01 - (row1 << 8), w[0]);
    sums->row[1] += scaled(row1, w[1]);
    sums->row[2] += scaled(pairs23 - (row3 << 8), w[2]);
    sums->row[3] += scaled(row3, w[3]);
    return w + 4;
}

#endif

INLINE void start_term(term *t, int16_t *x, uint32_t columns)
{
    int32_t total = 0;
{% if lone %}
    if (columns % 2) x[columns] = 0;
{% endif %}
    t->x = x;
    t->end = x + (columns + 1) / 2 * 2;
    do total = add_both(total, x);
    while ((x += 2) != t->end);
    t->offset = (uint32_t)total * (uint32_t)-128;
#ifdef ARM_DSP
    t->skip = (columns < 3 ? 4 : -((columns + 1) / 4) % 4) * 56;
#endif
}

INLINE const int16_t *start_block(block *sums, const int16_t *w)
{
    sums->row[0] = join(w);
    sums->row[1] = join(w + 2);
    sums->row[2] = join(w + 4);
    sums->row[3] = join(w + 6);
    return w + 8;
}

INLINE void store_block(int16_t *y, const block *sums, int32_t shift)
{
    y[0] = (int16_t)saturate(sums->row[0] >> shift);
    y[1] = (int16_t)saturate(sums->row[1] >> shift);
    y[2] = (int16_t)saturate(sums->row[2] >> shift);
    y[3] = (int16_t)saturate(sums->row[3] >> shift);
}

#endif

/* As a function, this costs Helium 4% in the registers that gcc then chooses. */
#define START_TERMS(into, l, memory)                                                               \
    uint32_t i = 0;                                                                                \
    do start_term(&into[i], memory + l->inputs[i].start, l->inputs[i].columns);                    \
    while (++i < l->terms)
{% if program.instructions | selectattr("kernel_layer") | rejectattr("kind", "eq", "accumulate") | list %}

KERNEL void linear(const layer *l, int16_t *memory)
{
    term terms[{{ terms }}];
    const term *const last = terms + l->terms;
    const int16_t *w = l->table;
    int16_t *y = memory + l->output;
    const int16_t *const end = y + l->rows;
    const int32_t shift = l->shift;

    START_TERMS(terms, l, memory);
#ifdef VECTORS
    all_blocks(y, end, w, shift, terms, last);
#else
    do {
        block sums;
        const term *t = terms;
        w = start_block(&sums, w);
        do w = add_term(&sums, w, &t);
        while (t != last);
        store_block(y, &sums, shift);
    } while ((y += 4) < end);
#endif
}
{% endif %}
