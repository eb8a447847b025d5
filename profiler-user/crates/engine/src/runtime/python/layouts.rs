//! Written by `cargo xtask python-offsets`, from each version's own headers.

use pilotlight_ebpf::runtime::python::{ABSENT, Offsets};

use super::objects::TaskOffsets;

pub struct Layout {
    pub minor: u8,
    pub offsets: Offsets,
    pub tasks: TaskOffsets,
    /// Where a build says each offset itself, in its `_Py_DebugOffsets`.
    pub debug_places: Option<Offsets>,
}

const OFFSETS_9: Offsets = Offsets {
    runtime_interpreters: 32,
    interpreter_next: 0,
    thread_next: 8,
    thread_interpreter: 16,
    thread_id: 176,
    interpreter_code_changes: ABSENT,
    interpreter_threads: 8,
    thread_frame: 24,
    record_frame: ABSENT,
    frame_previous: 24,
    frame_code: 32,
    frame_instruction: 104,
    frame_mark: ABSENT,
    code_qualified_name: ABSENT,
    code_instructions: ABSENT,
    code_file: 104,
    code_name: 112,
    code_lines: 120,
    code_first_line: 40,
    ascii_text: 48,
    compact_text: 72,
    bytes_data: 32,
    object_length: 16,
    form_shift: 0,
};

const TASKS_9: TaskOffsets = TaskOffsets {
    interpreter_modules: 856,
    thread_tasks: ABSENT,
    coroutine_frame: 16,
    frame_values: 64,
    coroutine_state: ABSENT,
    frame_top: 72,
};

const OFFSETS_10: Offsets = Offsets { frame_instruction: 96, ..OFFSETS_9 };

const TASKS_10: TaskOffsets = TaskOffsets { coroutine_state: 108, frame_top: 80, ..TASKS_9 };

const OFFSETS_11: Offsets = Offsets {
    runtime_interpreters: 40,
    thread_id: 152,
    interpreter_threads: 16,
    frame_previous: 48,
    thread_frame: 56,
    record_frame: 8,
    frame_instruction: 56,
    frame_mark: 68,
    code_qualified_name: 128,
    code_instructions: 184,
    code_file: 112,
    code_name: 120,
    code_lines: 136,
    code_first_line: 72,
    ..OFFSETS_10
};

const TASKS_11: TaskOffsets = TaskOffsets {
    interpreter_modules: 888,
    coroutine_frame: 80,
    coroutine_state: 75,
    frame_values: 72,
    frame_top: 64,
    ..TASKS_10
};

const OFFSETS_12: Offsets = Offsets {
    thread_id: 136,
    interpreter_threads: 72,
    frame_previous: 8,
    record_frame: 0,
    frame_code: 0,
    frame_mark: 70,
    code_instructions: 192,
    code_first_line: 68,
    ascii_text: 40,
    compact_text: 56,
    ..OFFSETS_11
};

const TASKS_12: TaskOffsets =
    TaskOffsets { interpreter_modules: 944, coroutine_frame: 72, coroutine_state: 67, ..TASKS_11 };

const OFFSETS_13: Offsets = Offsets {
    runtime_interpreters: 632,
    interpreter_next: 7264,
    thread_id: 152,
    interpreter_code_changes: 17000,
    interpreter_threads: 7344,
    thread_frame: 72,
    record_frame: ABSENT,
    code_instructions: 200,
    ..OFFSETS_12
};

const TASKS_13: TaskOffsets = TaskOffsets { interpreter_modules: 7656, ..TASKS_12 };

const PLACES_13: Offsets = Offsets {
    runtime_interpreters: 40,
    interpreter_next: 64,
    interpreter_threads: 72,
    interpreter_code_changes: ABSENT,
    thread_next: 168,
    thread_interpreter: 176,
    thread_id: 192,
    thread_frame: 184,
    record_frame: ABSENT,
    frame_previous: 232,
    frame_code: 240,
    frame_instruction: 248,
    frame_mark: 264,
    code_file: 280,
    code_name: 288,
    code_qualified_name: 296,
    code_lines: 304,
    code_first_line: 312,
    code_instructions: 344,
    ascii_text: 560,
    compact_text: ABSENT,
    bytes_data: 528,
    object_length: 552,
    form_shift: ABSENT,
};

const OFFSETS_14: Offsets = Offsets {
    runtime_interpreters: 808,
    interpreter_next: 7272,
    interpreter_code_changes: 7992,
    frame_mark: 74,
    code_instructions: 208,
    ..OFFSETS_13
};

const TASKS_14: TaskOffsets =
    TaskOffsets { interpreter_modules: 7688, thread_tasks: 880, frame_values: 80, ..TASKS_13 };

const PLACES_14: Offsets = Offsets {
    interpreter_code_changes: 160,
    thread_next: 192,
    thread_interpreter: 200,
    thread_id: 216,
    thread_frame: 208,
    frame_previous: 256,
    frame_code: 264,
    frame_instruction: 272,
    frame_mark: 288,
    code_file: 320,
    code_name: 328,
    code_qualified_name: 336,
    code_lines: 344,
    code_first_line: 352,
    code_instructions: 384,
    ascii_text: 640,
    bytes_data: 608,
    object_length: 632,
    ..PLACES_13
};

pub const LAYOUTS: &[Layout] = &[
    Layout { minor: 9, offsets: OFFSETS_9, tasks: TASKS_9, debug_places: None },
    Layout { minor: 10, offsets: OFFSETS_10, tasks: TASKS_10, debug_places: None },
    Layout { minor: 11, offsets: OFFSETS_11, tasks: TASKS_11, debug_places: None },
    Layout { minor: 12, offsets: OFFSETS_12, tasks: TASKS_12, debug_places: None },
    Layout { minor: 13, offsets: OFFSETS_13, tasks: TASKS_13, debug_places: Some(PLACES_13) },
    Layout { minor: 14, offsets: OFFSETS_14, tasks: TASKS_14, debug_places: Some(PLACES_14) },
];
