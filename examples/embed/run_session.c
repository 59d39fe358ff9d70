/* usage: fusee compile running_sum.fir -o running_sum.fusee && run_session running_sum.fusee
   Streams three frames through a session, which carries the sum so far from each call to the next. */
#include <fusee/c_api.h>
#include <stdio.h>

int main(int argc, char** argv) {
  float frames[3][2] = {{1, 2}, {3, 4}, {5, 6}};
  float sums[3];
  const char* const carry[] = {"past", "present", NULL};

  fusee_model* model = NULL;
  fusee_session* session = NULL;
  fusee_status status = fusee_load(argc > 1 ? argv[1] : "running_sum.fusee", NULL, &model);
  if (status == FUSEE_OK) status = fusee_session_create(model, carry, &session);
  for (int i = 0; i < 3 && status == FUSEE_OK; ++i) {
    const fusee_tensor input = {FUSEE_F32, 1, (int64_t[]){2}, frames[i]};
    const fusee_tensor output = {FUSEE_F32, 1, (int64_t[]){1}, &sums[i]};
    status = fusee_session_run_into(session, &input, 1, &output, 1);
  }
  if (status == FUSEE_OK) {
    printf("%s: %g %g %g\n", fusee_session_output_name(session, 0), sums[0], sums[1], sums[2]);
  } else {
    fprintf(stderr, "%s\n", fusee_last_error());
  }
  fusee_session_free(session);
  fusee_free(model);
  return status;
}
