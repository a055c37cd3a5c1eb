/* NOLINTNEXTLINE(readability-identifier-naming) */
#define Py_BUILD_CORE_MODULE 1
#undef Py_LIMITED_API
#include "frames.h"

#include <dlfcn.h>

#if PY_VERSION_HEX < 0x03100000 && !defined(Py_GIL_DISABLED)

static struct lowtide_frame frame_at(PyCodeObject* code, int instruction) {
  return (struct lowtide_frame){(PyObject*)code, code->co_filename, code->co_name,
                                code->co_firstlineno, instruction * (int)sizeof(uint16_t)};
}

#if PY_VERSION_HEX < 0x030B0000

#include <frameobject.h>

static size_t own_frames(struct lowtide_frame* frames, size_t room) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  if (thread == NULL || !Py_IsInitialized()) return 0;
  size_t count = 0;
  for (const PyFrameObject* at = thread->frame; at != NULL && count < room; at = at->f_back) {
    frames[count++] = frame_at(at->f_code, at->f_lasti);
  }
  return count;
}

#else

#if PY_VERSION_HEX >= 0x030E0000
#include <internal/pycore_interpframe.h>
#else
#include <internal/pycore_frame.h>
#endif

#if PY_VERSION_HEX >= 0x030D0000
#define INNERMOST(thread) ((thread)->current_frame)
#define CODE_OF(frame) _PyFrame_GetCode(frame)
#else
#define INNERMOST(thread) ((thread)->cframe->current_frame)
#define CODE_OF(frame) ((frame)->f_code)
#endif

static size_t own_frames(struct lowtide_frame* frames, size_t room) {
  const PyThreadState* thread = PyGILState_GetThisThreadState();
  /* At shutdown, Python frees the states of daemon threads that may still be running. */
  if (thread == NULL || !Py_IsInitialized()) return 0;
  size_t count = 0;
  for (_PyInterpreterFrame* at = INNERMOST(thread); at != NULL && count < room; at = at->previous) {
    if (_PyFrame_IsIncomplete(at)) continue;
    frames[count++] = frame_at(CODE_OF(at), _PyInterpreterFrame_LASTI(at));
  }
  return count;
}

#endif

/* PyCode_Addr2Line is not in the stable ABI, so the extension must load without it. */
static int (*address_to_line)(PyCodeObject* code, int offset);

static int line(const struct lowtide_frame* frame) {
  return address_to_line((PyCodeObject*)frame->code, frame->offset);
}

static size_t text_length(PyObject* text) { return (size_t)PyUnicode_GET_LENGTH(text); }

static uint32_t letter(PyObject* text, size_t index) {
  return PyUnicode_READ_CHAR(text, (Py_ssize_t)index);
}

/* A version's layouts are settled from its first release candidate. */
static int fits_running_python(void) {
#if PY_VERSION_HEX < 0x030C0000
  return 1; /* Only its own version can load such a build. */
#else
  const int are_settled = PY_RELEASE_LEVEL >= PY_RELEASE_LEVEL_GAMMA &&
                          (Py_Version >> 4 & 0xF) >= PY_RELEASE_LEVEL_GAMMA;
  return Py_Version == PY_VERSION_HEX || (are_settled && Py_Version >> 16 == PY_VERSION_HEX >> 16);
#endif
}

__attribute__((constructor)) static void offer_reader(void) {
  static const struct lowtide_frame_reader kReader = {own_frames, line, text_length, letter};
  if (!fits_running_python()) return;
  address_to_line = (int (*)(PyCodeObject*, int))dlsym(RTLD_DEFAULT, "PyCode_Addr2Line");
  if (address_to_line != NULL) lowtide_running_reader = &kReader;
}

#endif
