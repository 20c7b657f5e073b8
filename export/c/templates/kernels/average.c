/* Over the taps that are no padding. Each is raised by 32768, so that the division rounds down. */
KERNEL void average_pool(const window *w, int16_t *memory)
{
    position p;
    before_first(w, &p);
    while (advance(w, &p, memory))
        for (int32_t channel = 0; channel < w->channels; channel++) {
            const uint32_t count = (uint32_t)(p.rows * p.columns);
            uint32_t total = 32768 * count + count / 2;
            for (int32_t row = 0; row < p.rows; row++)
                for (int32_t n = p.columns, at = row * p.row_step + channel; n; n--, at += p.column_step)
                    total += (uint32_t)p.x[at];
            p.y[channel] = (int16_t)((int32_t)(total / count) - 32768);
        }
}
