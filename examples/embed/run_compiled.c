/* usage: fusee compile row_sums.fir -o row_sums.fusee && run_compiled row_sums.fusee
   Links only the runtime, and gives the model a buffer for its output. */
#include <fusee/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  float x[] = {1, 2, 3, 4, 5, 6};
  float y[2];
  const fusee_tensor input = {FUSEE_F32, 2, (int64_t[]){2, 3}, x};
  const fusee_tensor output = {FUSEE_F32, 2, (int64_t[]){2, 1}, y};

  fusee_model* model = NULL;
  fusee_status status = fusee_load(argc > 1 ? argv[1] : "row_sums.fusee", NULL, &model);
  if (status == FUSEE_OK) status = fusee_run_into(model, &input, 1, &output, 1);
  if (status == FUSEE_OK) {
    printf("%s: %g %g\n", fusee_output_name(model, 0), y[0], y[1]);
  } else {
    fprintf(stderr, "%s\n", fusee_last_error());
  }
  fusee_free(model);
  return status;
}
