// Prints the fields of one CPython's `Offsets`, from its headers:
// the offsets, where it publishes them, and those that lead to tasks, with `--` between them.

#define Py_BUILD_CORE 1
#include <Python.h>
#include <frameobject.h>
#include <stddef.h>

#include <internal/pycore_interp.h>
#include <internal/pycore_runtime.h>
#if PY_MINOR_VERSION >= 14
#include <internal/pycore_interpframe.h>
#include <internal/pycore_tstate.h>
#elif PY_MINOR_VERSION >= 11
#include <internal/pycore_frame.h>
#endif

#define IS(name, value) printf(#name ": %zu,\n", (size_t)(value))
#define AT(name, type, field) IS(name, offsetof(type, field))
#define NONE(name) puts(#name ": ABSENT,")
#define PUBLISHED(name, field) AT(name, _Py_DebugOffsets, field)

static void offsets(void) {
    AT(runtime_interpreters, _PyRuntimeState, interpreters.head);
    AT(interpreter_next, PyInterpreterState, next);
    AT(thread_next, PyThreadState, next);
    AT(thread_interpreter, PyThreadState, interp);
    AT(thread_id, PyThreadState, thread_id);
#if PY_MINOR_VERSION <= 12
    NONE(interpreter_code_changes);
#elif PY_MINOR_VERSION == 13
    AT(interpreter_code_changes, PyInterpreterState, func_state.next_version);
    _Static_assert(offsetof(_Py_DebugOffsets, interpreter_state.size) == 48, "the interpreter's size has moved");
#else
    AT(interpreter_code_changes, PyInterpreterState, _code_object_generation);
#endif
#if PY_MINOR_VERSION <= 10
    AT(interpreter_threads, PyInterpreterState, tstate_head);
    AT(thread_frame, PyThreadState, frame);
    NONE(record_frame);
    AT(frame_previous, PyFrameObject, f_back);
    AT(frame_code, PyFrameObject, f_code);
    AT(frame_instruction, PyFrameObject, f_lasti);
    NONE(frame_mark);
    NONE(code_qualified_name);
    NONE(code_instructions);
#else
    AT(interpreter_threads, PyInterpreterState, threads.head);
    AT(frame_previous, _PyInterpreterFrame, previous);
#if PY_MINOR_VERSION <= 12
    AT(thread_frame, PyThreadState, cframe);
    AT(record_frame, _PyCFrame, current_frame);
    AT(frame_code, _PyInterpreterFrame, f_code);
    AT(frame_instruction, _PyInterpreterFrame, prev_instr);
#else
    AT(thread_frame, PyThreadState, current_frame);
    NONE(record_frame);
    AT(frame_code, _PyInterpreterFrame, f_executable);
    AT(frame_instruction, _PyInterpreterFrame, instr_ptr);
#endif
#if PY_MINOR_VERSION == 11
    AT(frame_mark, _PyInterpreterFrame, is_entry);
#else
    AT(frame_mark, _PyInterpreterFrame, owner);
#endif
    AT(code_qualified_name, PyCodeObject, co_qualname);
    AT(code_instructions, PyCodeObject, co_code_adaptive);
#endif
    AT(code_file, PyCodeObject, co_filename);
    AT(code_name, PyCodeObject, co_name);
#if PY_MINOR_VERSION == 9
    AT(code_lines, PyCodeObject, co_lnotab);
#else
    AT(code_lines, PyCodeObject, co_linetable);
#endif
    AT(code_first_line, PyCodeObject, co_firstlineno);
    IS(ascii_text, sizeof(PyASCIIObject));
    IS(compact_text, sizeof(PyCompactUnicodeObject));
    AT(bytes_data, PyBytesObject, ob_sval);
    AT(object_length, PyASCIIObject, length);
    IS(form_shift, 0);
    _Static_assert(offsetof(PyASCIIObject, hash) == 24 && offsetof(PyASCIIObject, state) == 32, "strings have moved");
#if PY_MINOR_VERSION >= 12
    _Static_assert(offsetof(PyCodeObject, co_filename) - offsetof(PyCodeObject, co_version) == 20, "the serial number has moved");
#else
    _Static_assert(offsetof(PyDictObject, ma_version_tag) == 24, "a dictionary's version has moved");
#endif
}

static void debug_places(void) {
#if PY_MINOR_VERSION >= 13
    PUBLISHED(runtime_interpreters, runtime_state.interpreters_head);
    PUBLISHED(interpreter_next, interpreter_state.next);
    PUBLISHED(interpreter_threads, interpreter_state.threads_head);
#if PY_MINOR_VERSION == 13
    NONE(interpreter_code_changes);
#else
    PUBLISHED(interpreter_code_changes, interpreter_state.code_object_generation);
#endif
    PUBLISHED(thread_next, thread_state.next);
    PUBLISHED(thread_interpreter, thread_state.interp);
    PUBLISHED(thread_id, thread_state.thread_id);
    PUBLISHED(thread_frame, thread_state.current_frame);
    NONE(record_frame);
    PUBLISHED(frame_previous, interpreter_frame.previous);
    PUBLISHED(frame_code, interpreter_frame.executable);
    PUBLISHED(frame_instruction, interpreter_frame.instr_ptr);
    PUBLISHED(frame_mark, interpreter_frame.owner);
    PUBLISHED(code_file, code_object.filename);
    PUBLISHED(code_name, code_object.name);
    PUBLISHED(code_qualified_name, code_object.qualname);
    PUBLISHED(code_lines, code_object.linetable);
    PUBLISHED(code_first_line, code_object.firstlineno);
    PUBLISHED(code_instructions, code_object.co_code_adaptive);
    PUBLISHED(ascii_text, unicode_object.asciiobject_size);
    NONE(compact_text);
    PUBLISHED(bytes_data, bytes_object.ob_sval);
    PUBLISHED(object_length, unicode_object.length);
    NONE(form_shift);
#endif
}

static void task_offsets(void) {
#if PY_MINOR_VERSION <= 11
    AT(interpreter_modules, PyInterpreterState, modules);
#else
    AT(interpreter_modules, PyInterpreterState, imports.modules);
#endif
#if PY_MINOR_VERSION <= 13
    NONE(thread_tasks);
#else
    AT(thread_tasks, _PyThreadStateImpl, asyncio_tasks_head);
#endif
#if PY_MINOR_VERSION <= 10
    AT(coroutine_frame, PyCoroObject, cr_frame);
    AT(frame_values, PyFrameObject, f_valuestack);
#else
    AT(coroutine_frame, PyCoroObject, cr_iframe);
    AT(coroutine_state, PyCoroObject, cr_frame_state);
    AT(frame_values, _PyInterpreterFrame, localsplus);
#endif
#if PY_MINOR_VERSION == 9
    NONE(coroutine_state);
    AT(frame_top, PyFrameObject, f_stacktop);
#elif PY_MINOR_VERSION == 10
    AT(coroutine_state, PyFrameObject, f_state);
    AT(frame_top, PyFrameObject, f_stackdepth);
#elif PY_MINOR_VERSION <= 13
    AT(frame_top, _PyInterpreterFrame, stacktop);
#else
    AT(frame_top, _PyInterpreterFrame, stackpointer);
#endif
    _Static_assert(offsetof(PyDictObject, ma_keys) == 32 && offsetof(PyDictObject, ma_values) == 40, "dictionaries have moved");
    _Static_assert(offsetof(PySetObject, mask) == 32 && offsetof(PySetObject, table) == 40, "sets have moved");
}

int main(void) {
    offsets();
    puts("--");
    debug_places();
    puts("--");
    task_offsets();
    return 0;
}
