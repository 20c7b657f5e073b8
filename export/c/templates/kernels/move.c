{% set depth = program.instructions | selectattr("kind", "eq", "move") | map(attribute="depth") | max %}
/* A transpose, a strided slice, a broadcast or the like is a list of blocks to copy. Each block is
 * some nested loops, the innermost first. One with no passes counts as one pass. */
typedef {{ "int16_t" if memory.size < 32768 else "int32_t" }} distance;

typedef struct {
    distance to, from;
    struct { distance passes, to, from; } loops[{{ depth }}];
} copy_block;

KERNEL void move(const copy_block *b, size_t count, int16_t *memory)
{
    for (; count; count--, b++) {
        int32_t to = b->to, from = b->from, done[{{ depth }}];
        const int32_t to_step = b->loops[0].to, from_step = b->loops[0].from;
        int32_t level = {{ depth }};
        do {
            int32_t left = b->loops[0].passes, i = to, j = from;
            while (level--) ((volatile int32_t *)done)[level] = 0; /* with no call to memset */
            do memory[i] = memory[j], i += to_step, j += from_step;
            while (--left > 0);
            for (level = 1; level < {{ depth }}; level++) {
                to += b->loops[level].to;
                from += b->loops[level].from;
                if (++done[level] < b->loops[level].passes) break;
                to -= done[level] * b->loops[level].to;
                from -= done[level] * b->loops[level].from;
            }
        } while (level < {{ depth }});
    }
}
