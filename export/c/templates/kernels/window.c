/* A window slides over `images` of down.size x across.size pixels, each of `channels` values, and
 * gives `depth` values at each position. Along an axis, tap t of output o reads the pixel
 * o * stride + t * dilation - before, which is padding if it lies outside the image. */
typedef struct { int32_t size, outputs, taps, stride, dilation, before; } sweep;

typedef struct {
    int32_t input, output, images, channels, depth;
    sweep down, across;
} window;

/* The taps that are no padding: `rows` x `columns` of them, from number `tap` on, which reads x. */
typedef struct {
    int32_t image, down, across;
    int32_t tap, rows, columns, row_step, column_step;
    const int16_t *x;
    int16_t *y;
} position;

/* Along one axis: how many taps are no padding, the first of them, and the pixel that it reads. */
INLINE int32_t inside(const sweep *s, int32_t output, int32_t *first, int32_t *pixel)
{
    int32_t low = output * s->stride - s->before, high = low + (s->taps - 1) * s->dilation;
    int32_t count = s->taps;
    for (; count && low < 0; low += s->dilation) count--;
    *first = s->taps - count;
    for (; count && high >= s->size; high -= s->dilation) count--;
    *pixel = count ? low : 0;
    return count;
}

INLINE void before_first(const window *w, position *p)
{
    p->image = p->down = 0;
    p->across = -1;
    p->column_step = w->across.dilation * w->channels;
    p->row_step = w->down.dilation * w->across.size * w->channels;
}

/* Goes on to the next position, or returns 0 after the last. */
KERNEL int advance(const window *w, position *p, int16_t *memory)
{
    int32_t top, left, row, column;
    if (++p->across == w->across.outputs) {
        p->across = 0;
        if (++p->down == w->down.outputs) {
            p->down = 0;
            if (++p->image == w->images) return 0;
        }
    }
    p->rows = inside(&w->down, p->down, &top, &row);
    p->columns = inside(&w->across, p->across, &left, &column);
    p->tap = top * w->across.taps + left;
    p->x = memory + w->input + ((p->image * w->down.size + row) * w->across.size + column) * w->channels;
    p->y = memory + w->output
         + ((p->image * w->down.outputs + p->down) * w->across.outputs + p->across) * w->depth;
    return 1;
}
