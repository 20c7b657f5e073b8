/* Turns steps.bin (floats) into outputs.bin and, for audio, pcm.bin into features.bin. */
#include <stdio.h>

#include "model.h"

int main(void)
{
    static model_state state;
    static float x[MODEL_INPUTS], y[MODEL_OUTPUTS];
    FILE *in = fopen("steps.bin", "rb"), *out = fopen("outputs.bin", "wb");
    model_reset(&state);
    while (fread(x, sizeof x, 1, in)) {
        model_step(&state, x, y);
        fwrite(y, sizeof y, 1, out);
    }
    fclose(in);
    fclose(out);
#ifdef MODEL_HOP
    {
        static model_audio audio;
        static int16_t block[1000], features[MODEL_INPUTS];
        size_t count, size = 1;
        in = fopen("pcm.bin", "rb");
        out = fopen("features.bin", "wb");
        model_audio_reset(&audio);
        for (; (count = fread(block, sizeof *block, size, in)) > 0; size = size * 7 % 997) {
            const int16_t *pcm = block;
            while (model_audio_next(&audio, &pcm, &count, features))
                fwrite(features, sizeof features, 1, out);
        }
        fclose(in);
        fclose(out);
    }
#endif
    return model_self_test();
}
