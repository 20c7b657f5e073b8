KERNEL void max_pool(const window *w, int16_t *memory)
{
    position p;
    before_first(w, &p);
    while (advance(w, &p, memory))
        for (int32_t channel = 0; channel < w->channels; channel++) {
            int32_t top = INT16_MIN;
            for (int32_t row = 0; row < p.rows; row++)
                for (int32_t n = p.columns, at = row * p.row_step + channel; n; n--, at += p.column_step)
                    top = p.x[at] > top ? p.x[at] : top;
            p.y[channel] = (int16_t)top;
        }
}
