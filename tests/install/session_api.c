/* usage: session_api running_sum.fusee
   Calls each session function of the C API, rightly and wrongly. The model is examples/embed/running_sum.fir. */
#include <fusee/c_api.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(condition) expect(condition, #condition, __LINE__)

static const int64_t kOne[] = {1};

static void expect(int holds, const char* text, int line) {
  if (holds) return;
  fprintf(stderr, "line %d: expected %s; the last error was: %s\n", line, text, fusee_last_error());
  exit(1);
}

static int refused(fusee_status status, const char* cause) {
  return status == FUSEE_BAD_INPUT && strstr(fusee_last_error(), cause) != NULL;
}

static void* into_float(void* context, size_t index, const fusee_tensor* type, size_t bytes) {
  EXPECT(index == 0 && type->dtype == FUSEE_F32 && type->rank == 1 && type->shape[0] == 1 && bytes == sizeof(float));
  return context;
}

static float add(fusee_session* session, float x) {
  float sum = -1;
  EXPECT(fusee_session_run(session, &(fusee_tensor){FUSEE_F32, 1, kOne, &x}, 1, into_float, &sum) == FUSEE_OK);
  return sum;
}

static float state_of(const fusee_session* session) {
  float state = -1;
  EXPECT(fusee_session_get_state(session, 0, into_float, &state) == FUSEE_OK);
  return state;
}

static void test_carry(const fusee_model* model) {
  fusee_session* session = NULL;
  EXPECT(refused(fusee_session_create(model, (const char*[]){"past", NULL}, &session), "has no output"));
  EXPECT(refused(fusee_session_create(model, (const char*[]){"past", "y", NULL}, &session), "no such output"));
  EXPECT(refused(fusee_session_create(NULL, NULL, &session), "NULL") && session == NULL);
  EXPECT(fusee_session_create(model, (const char*[]){NULL}, &session) == FUSEE_OK);
  EXPECT(fusee_session_input_count(session) == 2 && fusee_session_state_count(session) == 0);
  fusee_session_free(session);
}

static void test_names(const fusee_session* session) {
  EXPECT(fusee_session_input_count(session) == 1 && strcmp(fusee_session_input_name(session, 0), "x") == 0);
  EXPECT(fusee_session_output_count(session) == 1 && strcmp(fusee_session_output_name(session, 0), "sum") == 0);
  EXPECT(fusee_session_state_count(session) == 1 && strcmp(fusee_session_state_name(session, 0), "past") == 0);
  EXPECT(!fusee_session_input_name(session, 1) && !fusee_session_output_name(session, 1));
  EXPECT(!fusee_session_state_name(session, 1) && !fusee_session_state_name(NULL, 0));
}

static void test_state(fusee_session* session) {
  EXPECT(state_of(session) == 0 && add(session, 2) == 2 && add(session, 3) == 5);
  fusee_session* copy = NULL;
  EXPECT(fusee_session_copy(session, &copy) == FUSEE_OK);
  EXPECT(fusee_session_set_state(session, 0, &(fusee_tensor){FUSEE_F32, 1, kOne, (float[]){40}}) == FUSEE_OK);
  EXPECT(add(session, 1) == 41 && add(copy, 1) == 6);
  EXPECT(fusee_session_reset(session) == FUSEE_OK && add(session, 7) == 7 && state_of(copy) == 6);
  fusee_session_free(copy);
}

static void test_failures_keep_the_state(fusee_session* session) {
  const float before = state_of(session);
  float y[2];
  const fusee_tensor x = {FUSEE_F32, 1, kOne, (float[]){1}};
  const fusee_tensor too_long = {FUSEE_F32, 1, (int64_t[]){2}, y};
  EXPECT(refused(fusee_session_run(session, &x, 0, into_float, y), "takes 1 inputs, not 0"));
  EXPECT(refused(fusee_session_run(session, &x, 1, into_float, NULL), "no memory for the output sum"));
  EXPECT(refused(fusee_session_run_into(session, &x, 1, &too_long, 1), "its buffer is f32[2]"));
  EXPECT(refused(fusee_session_set_state(session, 0, &too_long), "the state past is f32[1]"));
  EXPECT(refused(fusee_session_get_state(session, 1, into_float, y), "none at 1"));
  EXPECT(refused(fusee_session_reset(NULL), "the session is NULL"));
  EXPECT(fusee_session_run_into(session, &x, 1, &(fusee_tensor){FUSEE_F32, 1, kOne, y}, 1) == FUSEE_OK);
  EXPECT(y[0] == before + 1);
}

int main(int argc, char** argv) {
  fusee_model* model = NULL;
  EXPECT(argc == 2 && fusee_load(argv[1], NULL, &model) == FUSEE_OK);
  test_carry(model);
  fusee_session* session = NULL;
  EXPECT(fusee_session_create(model, NULL, &session) == FUSEE_OK);
  fusee_free(model); /* The session keeps it alive. */
  test_names(session);
  test_state(session);
  test_failures_keep_the_state(session);
  fusee_session_free(session);
  fusee_session_free(NULL);
  return 0;
}
