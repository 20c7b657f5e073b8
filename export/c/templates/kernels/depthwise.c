/* Each channel has `copies` outputs, which read it alone. An output is its bias and a sum of terms,
 * each at most 512 int8 weights times the taps, times a scale in units of 2^-16. */
typedef struct {
    const int8_t *weights;
    const int16_t *scales;
    const int32_t *biases;
    int32_t copies, terms, shift;
} filters;

KERNEL void depthwise(const window *w, const filters *f, int16_t *memory)
{
    const int32_t line = w->across.taps, taps = w->down.taps * line;
    position p;
    before_first(w, &p);
    while (advance(w, &p, memory)) {
        int32_t term = 0, channel = 0, copies = 0;
        for (int32_t output = 0; output < w->depth; output++) {
            int32_t total = f->biases[output];
            for (const int32_t last = term + f->terms; term < last; term++) {
                int32_t dot = 0;
                for (int32_t row = 0; row < p.rows && p.columns; row++) {
                    const int8_t *weight = f->weights + term * taps + p.tap + row * line;
                    const int8_t *const end = weight + p.columns;
                    int32_t at = row * p.row_step + channel;
                    do dot += *weight * p.x[at], at += p.column_step;
                    while (++weight != end);
                }
                /* dot * scale >> 16, in halves that a Cortex-M0 can multiply. */
                total += (dot >> 16) * f->scales[term] + ((dot & 0xffff) * f->scales[term] >> 16);
            }
            p.y[output] = (int16_t)saturate(total >> f->shift);
            if (++copies == f->copies) copies = 0, channel++;
        }
    }
}
