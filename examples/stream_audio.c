/* Streams audio through a recurrent network, a sample at a time, as an amplifier model does in a plug-in.
 *
 *   cc -Iinclude examples/stream_audio.c -Lbuild/src/api -lrecurra -lm -o stream_audio
 *
 * To need no file, its two-layer tanh RNN has weights set by hand: each unit is a saturating low-pass filter. Trained
 * weights go in the same way, in PyTorch's layout. The exit status is 1 unless the stream equals the whole sequence. */
#include <math.h>
#include <recurra/recurra.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

enum { RATE = 48000, FRAME = 64, UNITS = 16, LAYERS = 2 };

static float first_input[UNITS][1], second_input[UNITS][UNITS], recurrent[UNITS][UNITS];
static float sound[RATE], streamed[RATE], whole[RATE][UNITS];

static void check(recurra_status status) {
  if (status != RECURRA_OK) {
    fprintf(stderr, "%s\n", recurra_last_error());
    exit(1);
  }
}

static recurra_model* make_model(void) {
  for (int unit = 0; unit < UNITS; ++unit) {
    recurrent[unit][unit] = 0.9F * (float)unit / UNITS;
    first_input[unit][0] = 6 * (1 - recurrent[unit][unit]);
    second_input[unit][unit] = 1 - recurrent[unit][unit];
  }
  const recurra_config config = {.struct_size = sizeof config,
                                 .cell = RECURRA_RNN_TANH,
                                 .flags = RECURRA_NO_BIAS,
                                 .input_size = 1,
                                 .hidden_size = UNITS,
                                 .layers = LAYERS};
  const recurra_weights weights[LAYERS] = {{.input = first_input, .recurrent = recurrent},
                                           {.input = second_input, .recurrent = recurrent}};
  recurra_model* model;
  check(recurra_model_create(&config, weights, LAYERS, &model));
  return model;
}

static float mix(const float* units) {
  float sum = 0;
  for (int unit = 0; unit < UNITS; ++unit) {
    sum += units[unit];
  }
  return sum / UNITS;
}

/* What an audio driver would call. It allocates nothing and waits for nothing. */
static void on_frame(recurra_stream* stream, const float* in, float* out) {
  for (int i = 0; i < FRAME; ++i) {
    float units[UNITS];
    out[i] = recurra_stream_step(stream, &in[i], units) == RECURRA_OK ? mix(units) : 0;
  }
}

int main(void) {
  for (int i = 0; i < RATE; ++i) { /* a plucked string, for a second */
    const float seconds = (float)i / RATE;
    sound[i] = expf(-3 * seconds) * sinf(2 * 3.14159265F * 110 * seconds);
  }
  recurra_model* model = make_model();
  recurra_stream* stream;
  check(recurra_stream_create(model, 1, &stream));

  const clock_t start = clock();
  for (int i = 0; i < RATE; i += FRAME) {
    on_frame(stream, &sound[i], &streamed[i]);
  }
  printf("One second of sound, in frames of %d, took %.1f ms.\n", FRAME,
         1e3 * (double)(clock() - start) / CLOCKS_PER_SEC);

  recurra_batch* batch;
  check(recurra_batch_create_dense(RATE, 1, &batch));
  check(recurra_model_run(model, batch, sound, NULL, NULL, whole[0], NULL, NULL));
  int differing = 0;
  for (int i = 0; i < RATE; ++i) {
    differing += streamed[i] != mix(whole[i]);
  }
  printf("%d of %d samples differ from the whole sequence's.\n", differing, RATE);

  recurra_batch_destroy(batch);
  recurra_stream_destroy(stream);
  recurra_model_destroy(model);
  return differing != 0;
}
