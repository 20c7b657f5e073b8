/* A vector takes LANES columns of one block. Several blocks go together, so that their sums fill
 * one vector of even rows and one of odd rows. */
#define BLOCKS (LANES / 2)
#define EACH_BLOCK _Pragma("GCC unroll 4") for (size_t k = 0; k < BLOCKS; k++)

typedef struct { lanes even, odd; } block;

typedef struct {
    ulanes offset;
    const int16_t *x;
    size_t columns; /* rounded up to an even number */
} term;

#if LANES == 8

/* The same choice among the eight lanes of a and b, in each half of them. */
#define LOW(i) ((i) + (i) / 4 * 4)
#define PICK(a, b, i, j, k, l)                                                                     \
    SHUFFLE(lanes, a, b, LOW(i), LOW(j), LOW(k), LOW(l), LOW(i) + 4, LOW(j) + 4, LOW(k) + 4, LOW(l) + 4)

/* Each two values twice, for rows 0-1 and for rows 2-3. */
INLINE shorts twice(const int16_t *x)
{
    typedef VECTOR(char, 32) bytes;
    const lanes pairs = { 0, 0, 1, 1, 2, 2, 3, 3 }, both = joined(*(const quad *)x, *(const quad *)x);
    return (shorts)X86(pshufb, (bytes)both, (bytes)(0x03020100 + 0x04040404 * pairs));
}

#else

#define PICK(a, b, i, j, k, l) SHUFFLE(lanes, a, b, i, j, k, l)

INLINE shorts twice(const int16_t *x) { return (shorts)PICK(load_four(x), load_four(x), 0, 0, 1, 1); }

#endif

#ifdef __x86_64__

/* The lanes take turns between rows 0-1 and rows 2-3. */
INLINE ulanes add_products(ulanes sums, shorts w, shorts x) { return sums + (ulanes)X86(pmaddwd, w, x); }
INLINE ulanes folded(ulanes a, ulanes b) { return PICK(a, b, 0, 1, 4, 5) + PICK(a, b, 2, 3, 6, 7); }

/* dot * scale >> 16, by halves. */
INLINE lanes scaled(ulanes dot, lanes scale)
{
    return X86(pmaddwd, (shorts)dot, (shorts)(scale << 16)) + X86(pmulhuw, (shorts)dot, (shorts)scale);
}

#else

/* Two lanes are for rows 0-1, and two for rows 2-3. */
INLINE ulanes add_products(ulanes sums, shorts w, shorts x)
{
    __asm__("smlal %0.4s, %1.4h, %2.4h" : "+w"(sums) : "w"(w), "w"(x));
    __asm__("smlal2 %0.4s, %1.8h, %2.8h" : "+w"(sums) : "w"(w), "w"(x));
    return sums;
}

INLINE ulanes folded(ulanes a, ulanes b) { return PICK(a, b, 0, 2, 4, 6) + PICK(a, b, 1, 3, 5, 7); }

INLINE lanes scaled(ulanes dot, lanes scale)
{
    __asm__("sqdmulh %0.4s, %1.4s, %2.4s" : "=w"(scale) : "w"(dot), "w"(scale << 15));
    return scale;
}

#endif

/* From the partial sums of each block to its two totals. */
INLINE ulanes totals(const ulanes *sums)
{
#if LANES == 8
    const ulanes a = folded(sums[0], sums[1]), b = folded(sums[2], sums[3]);
    return SHUFFLE(lanes, a, b, 0, 1, 2, 3, 12, 13, 14, 15) + SHUFFLE(lanes, a, b, 4, 5, 6, 7, 8, 9, 10, 11);
#else
    return folded(sums[0], sums[1]);
#endif
}

INLINE void start_term(term *t, int16_t *x, uint32_t columns)
{
    const shorts zero = { 0 };
    ulanes offset = { 0 };
{% if ragged %}
    /* The last vector may run past its weights, so the padding must be zero. */
    const eight index = { 0, 1, 2, 3, 4, 5, 6, 7 };
    if (columns % 8) *(eight *)(x + columns / 8 * 8) &= index < (int16_t)(columns % 8);
{% endif %}
    for (size_t i = 0; i < columns; i += LANES) offset = add_products(offset, zero - 128, twice(x + i));
    t->offset = offset;
    t->x = x;
    t->columns = (columns + 1) / 2 * 2;
}

/* The values that a block has in the table, without biases. */
INLINE size_t block_length(const term *t, const term *last)
{
    size_t length = 0;
    do length += 2 * t->columns + 4;
    while (++t != last);
    return length;
}

/* All terms of the blocks at w + apart[k]. */
INLINE block block_sums(const int16_t *w, const size_t *apart, const term *t, const term *last)
{
    block sums = { { 0 }, { 0 } };
    do {
        ulanes pairs[BLOCKS], odd[BLOCKS];
        size_t i = 0;
        EACH_BLOCK pairs[k] = t->offset, odd[k] = (ulanes)spread(0);
        do {
            const shorts x = twice(t->x + i);
            EACH_BLOCK {
                shorts both = *(const shorts *)(w + apart[k] + 2 * i);
#ifdef __x86_64__
                __asm__("" : "+x"(both)); /* or gcc loads it twice */
#endif
                pairs[k] = add_products(pairs[k], both, x);
                odd[k] = add_products(odd[k], both >> 8, x);
            }
        } while ((i += LANES) < t->columns);
        w += 2 * t->columns;
#define SCALES(k) *(const four_values *)(w + apart[k])
#if LANES == 8
        const longs scales = { SCALES(0), SCALES(1), SCALES(2), SCALES(3) };
#else
        const longs scales = { SCALES(0), SCALES(1) };
#endif
        const ulanes odd_dots = totals(odd);
        sums.even += scaled(totals(pairs) - (odd_dots << 8), (lanes)scales & 0xffff);
        sums.odd += scaled(odd_dots, (lanes)scales >> 16);
        w += 4;
    } while (++t != last);
    return sums;
}

/* The biases of block k, and with 8 lanes those of block k + 2. */
INLINE lanes biases(const int16_t *w, const size_t *apart)
{
#if LANES == 8
    return joined(*(const quad *)(w + apart[0]), *(const quad *)(w + apart[2]));
#else
    return *(const quad *)(w + apart[0]);
#endif
}

/* The rows from y to `end`. In place of a block that the table lacks, the first is done again. */
INLINE void all_blocks(int16_t *y, const int16_t *end, const int16_t *w, int32_t shift,
                       const term *terms, const term *last)
{
    const size_t length = 8 + block_length(terms, last);
    for (ptrdiff_t rows = end - y; rows > 0; rows -= 4 * BLOCKS, y += 4 * BLOCKS, w += BLOCKS * length) {
        size_t apart[BLOCKS];
        EACH_BLOCK apart[k] = 4 * k < (size_t)rows ? k * length : 0;
        const block sums = block_sums(w + 8, apart, terms, last);
        const lanes first = PICK(sums.even, sums.odd, 0, 4, 1, 5) + biases(w, apart);
        const lanes second = PICK(sums.even, sums.odd, 2, 6, 3, 7) + biases(w, apart + 1);
        const union { shorts all; eight part[BLOCKS / 2]; } result = { packed(first >> shift, second >> shift) };
        *(eight *)y = result.part[0];
        if (BLOCKS > 2 && rows > 8) *(eight *)(y + 8) = result.part[BLOCKS / 2 - 1];
    }
}
