/* The log-mel front end, in integers, so that it needs no FPU and agrees between cores. */
{% include "front_end/tables.c.j2" %}

/* gcc 12 can take a loop over two tables for a read of address 0, conclude that its function writes
 * nothing, and drop the call. */
#if defined(__GNUC__) && __GNUC__ >= 8 && !defined(__clang__)
#define PASS static __attribute__((noipa))
#else
#define PASS KERNEL
#endif

{% include "front_end/words.c" %}

{% include "front_end/fft.c" %}

{% include "front_end/bands.c" %}

/* Forwards, so the two may overlap if `to` comes first. */
INLINE void copy_samples(int16_t *to, const int16_t *from, size_t count)
{
#ifdef ARM_DSP
#define MOVE(i) (((two_halves *)to)[i].bits = ((const two_halves *)from)[i].bits)
    for (; count >= 8; count -= 8, from += 8, to += 8) MOVE(0), MOVE(1), MOVE(2), MOVE(3);
#endif
    copy(to, from, count);
}

void {{ name }}_audio_reset({{ name }}_audio *audio)
{
    clear(audio->samples, KEPT);
    audio->filled = KEPT - {{ NAME }}_HOP;
}

int {{ name }}_audio_next({{ name }}_audio *audio, const int16_t **pcm, size_t *count, int16_t *x)
{
    const size_t room = KEPT - audio->filled, taken = *count < room ? *count : room;
    if (!taken) return 0;
    copy_samples(audio->samples + audio->filled, *pcm, taken);
    audio->filled += taken;
    *pcm += taken;
    *count -= taken;
    if (taken < room) return 0;

    first_pass(audio->spectrum, audio->samples);
    later_passes(audio->spectrum);
    real_spectrum(audio->spectrum);
    band_logs(x, audio->spectrum);
    audio->filled = KEPT - {{ NAME }}_HOP;
    copy_samples(audio->samples, audio->samples + {{ NAME }}_HOP, audio->filled);
    return 1;
}
