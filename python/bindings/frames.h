/* The calling thread's Python frames, without the GIL.
 *
 * Tensors are allocated under locks and with the GIL released, so waiting for it could deadlock. A
 * thread's own frames cannot change while it is in native code, but only Python's internal headers,
 * which are C, can read them as they are.
 *
 * Those headers change with each minor version. So a stable-ABI build compiles frames.c once for
 * each version's headers, and nothing here depends on the layout of a Python object. */
#pragma once

#include <Python.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* NOLINTBEGIN(readability-identifier-naming): this is C. */

/* The objects are borrowed from a frame that is still running. */
struct lowtide_frame {
  PyObject* code;
  PyObject* file;
  PyObject* function;
  int first_line;
  int offset; /* of the instruction that is running, in bytes */
};

/* None of these allocates, takes a lock or changes a reference count. */
struct lowtide_frame_reader {
  /* Innermost first. Returns how many it wrote. */
  size_t (*own_frames)(struct lowtide_frame* frames, size_t room);
  /* Negative if the instruction has no line. */
  int (*line)(const struct lowtide_frame* frame);
  size_t (*text_length)(PyObject* text);
  uint32_t (*letter)(PyObject* text, size_t index);
};

/* NOLINTEND(readability-identifier-naming) */

/* Set as the extension loads, by the copy of frames.c that fits the running Python. Null if none
 * does. */
extern const struct lowtide_frame_reader* lowtide_running_reader;

#ifdef __cplusplus
}
#endif
