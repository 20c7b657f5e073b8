/* The layer `l` at each position. Its input is the patch there, with zeros for the padding. */
KERNEL void convolve(const window *w, const layer *l, int16_t *memory)
{
    const int32_t channels = w->channels, line = w->across.taps * channels;
    const int32_t patch = l->inputs[0].start;
    position p;
    before_first(w, &p);
    while (advance(w, &p, memory)) {
        /* Without dilation, the taps of a row are copied in one piece. */
        const int32_t width = p.columns * channels;
        const int32_t piece = p.column_step == channels ? width : channels;
        if (p.rows < w->down.taps || width < line) clear(memory + patch, (size_t)(w->down.taps * line));
        for (int32_t row = 0; row < p.rows; row++)
            for (int32_t i = 0; i < width; i += piece)
                copy(memory + patch + p.tap * channels + row * line + i,
                     p.x + row * p.row_step + i * w->across.dilation, (size_t)piece);
        linear(l, memory);
        copy(p.y, memory + l->output, l->rows);
    }
}
