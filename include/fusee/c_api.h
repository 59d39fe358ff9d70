/* Fusee's C API. libfusee loads every format; libfusee_runtime has the same functions, and loads .fusee files only. */
#ifndef FUSEE_C_API_H
#define FUSEE_C_API_H

/* NOLINTBEGIN: this is C. */
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FUSEE_API __attribute__((visibility("default")))

/* The values equal the exit codes of the fusee command. */
typedef enum fusee_status {
  FUSEE_OK = 0,
  FUSEE_BAD_INPUT = 2, /* A bad file, option, tensor or index. The model stays usable. */
  FUSEE_FAULT = 3      /* A fault in Fusee, or a lack of memory. */
} fusee_status;

/* The values equal ONNX's data type numbers. */
typedef enum fusee_dtype {
  FUSEE_F32 = 1,
  FUSEE_U8 = 2,
  FUSEE_I8 = 3,
  FUSEE_U16 = 4,
  FUSEE_I16 = 5,
  FUSEE_I32 = 6,
  FUSEE_I64 = 7,
  FUSEE_BOOL = 9, /* One byte, 0 or 1. */
  FUSEE_F16 = 10,
  FUSEE_F64 = 11,
  FUSEE_U32 = 12,
  FUSEE_U64 = 13,
  FUSEE_BF16 = 16
} fusee_dtype;

/* Dense and row-major, at any address. An input's data is only read. */
typedef struct fusee_tensor {
  fusee_dtype dtype;
  size_t rank;
  const int64_t* shape;
  void* data;
} fusee_tensor;

/* A loaded model. It may be run from many threads at once, and in a forked child. */
typedef struct fusee_model fusee_model;

/* The cause of this thread's latest failure. The string is valid until this thread's next failure. */
FUSEE_API const char* fusee_last_error(void);

/* `options` is NULL, or a list of names and values that ends with NULL: {"threads", "4", NULL}. */
FUSEE_API fusee_status fusee_load(const char* path, const char* const* options, fusee_model** model);
FUSEE_API void fusee_free(fusee_model* model);

/* Returned pointers are valid as long as the model, and are NULL for an index past the end. */
FUSEE_API size_t fusee_input_count(const fusee_model* model);
FUSEE_API size_t fusee_output_count(const fusee_model* model);
FUSEE_API const char* fusee_input_name(const fusee_model* model, size_t index);
FUSEE_API const char* fusee_output_name(const fusee_model* model, size_t index);
/* An input's dtype and shape, with -1 for each size that varies. `data` is NULL. */
FUSEE_API const fusee_tensor* fusee_input_type(const fusee_model* model, size_t index);

/* Called for each output in order: before the run, but after it from the first output whose size comes from data.
   `type` has no data, and is valid only during the callback.
   It returns memory of `bytes` that overlaps no input or other output. NULL fails the run, unless `bytes` is 0. */
typedef void* (*fusee_allocator)(void* context, size_t index, const fusee_tensor* type, size_t bytes);

/* The inputs are in the model's order. */
FUSEE_API fusee_status fusee_run(const fusee_model* model, const fusee_tensor* inputs, size_t input_count,
                                 fusee_allocator allocate, void* context);

/* Writes into the caller's buffers, each of which must have its output's dtype and shape. */
FUSEE_API fusee_status fusee_run_into(const fusee_model* model, const fusee_tensor* inputs, size_t input_count,
                                      const fusee_tensor* outputs, size_t output_count);

/* The calls of one model that share state. A session serves one thread at a time, and keeps its model alive. */
typedef struct fusee_session fusee_session;

/* `carry` is NULL for the model's usual state, or a list of input and output names that ends with NULL:
   {"state", "stateN", NULL}. Each such input takes the values that its output had in the call before. */
FUSEE_API fusee_status fusee_session_create(const fusee_model* model, const char* const* carry,
                                            fusee_session** session);
/* The copy has the same state, and goes on by itself. */
FUSEE_API fusee_status fusee_session_copy(const fusee_session* session, fusee_session** copy);
FUSEE_API fusee_status fusee_session_reset(fusee_session* session);
FUSEE_API void fusee_session_free(fusee_session* session);

/* The inputs and outputs that are not carried, and the inputs that are, each in the model's order. Returned pointers
   are valid as long as the session, and are NULL for an index past the end. */
FUSEE_API size_t fusee_session_input_count(const fusee_session* session);
FUSEE_API size_t fusee_session_output_count(const fusee_session* session);
FUSEE_API size_t fusee_session_state_count(const fusee_session* session);
FUSEE_API const char* fusee_session_input_name(const fusee_session* session, size_t index);
FUSEE_API const char* fusee_session_output_name(const fusee_session* session, size_t index);
FUSEE_API const char* fusee_session_state_name(const fusee_session* session, size_t index);

/* As fusee_run and fusee_run_into. After a failure the state is as it was, or else the session fails until its reset.
 */
FUSEE_API fusee_status fusee_session_run(fusee_session* session, const fusee_tensor* inputs, size_t input_count,
                                         fusee_allocator allocate, void* context);
FUSEE_API fusee_status fusee_session_run_into(fusee_session* session, const fusee_tensor* inputs, size_t input_count,
                                              const fusee_tensor* outputs, size_t output_count);

/* These copy one tensor of the state. */
FUSEE_API fusee_status fusee_session_get_state(const fusee_session* session, size_t index, fusee_allocator allocate,
                                               void* context);
FUSEE_API fusee_status fusee_session_set_state(fusee_session* session, size_t index, const fusee_tensor* values);

#ifdef __cplusplus
}
#endif
/* NOLINTEND */

#endif
