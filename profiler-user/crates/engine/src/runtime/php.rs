//! PHP 8, as a command, under FPM or as a server's module, with opcache and its JIT.

use std::sync::Arc;

use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::rule::Rule;
use pilotlight_ebpf::runtime::interpreter::Frame;
use pilotlight_ebpf::runtime::interpreter::php::{
    self, CLASS_NAME, Last, STRING_LENGTH, STRING_TEXT,
};

use super::function::{Function, bytes_in};
use super::image::Image;
use super::interpreter::{Code, Language, Part, State, text};
use super::kind::Kind;
use super::outside::Pages;
use crate::unwind::{Generated, Place};

pub const KIND: Kind = Kind {
    is_likely: |name| name.strip_prefix("lib").unwrap_or(name).starts_with("php"),
    recognize: |image| {
        let interpreter = image.symbol("zend_execute").and(image.symbol("execute_ex"))?;
        Some(Php::examine(image, Function::new(image, interpreter)).map(|php| Arc::new(php) as _))
    },
    owns: Some(|_| true),
};

/// From the headers of 8.0, 8.1 and so on.
const LAYOUTS: [php::Php; 6] = {
    const fn layout(
        [globals_frame, function_length, function_instructions, function_file]: [u32; 4],
    ) -> php::Php {
        php::Php { globals_frame, function_length, function_instructions, function_file }
    }
    [
        layout([488, 68, 72, 144]),
        layout([488, 68, 72, 144]),
        layout([488, 80, 88, 152]),
        layout([488, 76, 80, 144]),
        layout([488, 96, 104, 168]),
        layout([512, 96, 104, 168]),
    ]
};

struct Php {
    minor: usize,
    globals: u64,
    /// `execute_ex`
    interpreter: Function,
    /// Its rule, if the JIT's code runs in its frame.
    frame_of_jit: Option<Rule>,
}

impl Php {
    fn examine(image: &Image, interpreter: Function) -> Result<Self, String> {
        /// GCC's builds have every instruction's code in the loop, which then jumps and does not call.
        const MIN_JUMPING_BYTES: u64 = 8 << 10;
        // No symbol has it in every version, but the header that PHP sends does.
        let version = image.text_like(r"X-Powered-By: PHP/([0-9]{1,2}\.[0-9]{1,2})\.");
        let version =
            String::from_utf8_lossy(version.ok_or("it is a PHP that does not say its version")?);
        let minor = (0..LAYOUTS.len()).find(|minor| version == format!("8.{minor}"));
        let minor = minor.ok_or(format!("it is PHP {version}, and pilotlight reads 8.0 to 8.5"))?;
        let globals = image.symbol("executor_globals");
        let globals = globals.ok_or(format!("it is a thread-safe build of PHP 8.{minor}"))?.start.0;
        let is_jumping = bytes_in(&interpreter.hot) >= MIN_JUMPING_BYTES;
        let frame_of_jit = is_jumping.then(|| interpreter.rule_of_body(image)).flatten();
        Ok(Self { minor, globals, interpreter, frame_of_jit })
    }
}

fn string(address: u64, pages: &Pages) -> Option<String> {
    text(address.wrapping_add(STRING_TEXT), pages.word(address.wrapping_add(STRING_LENGTH)), pages)
}

impl Language for Php {
    type Walk = php::Php;
    type Reader = php::Php;
    type Lines = ();

    fn description(&self) -> String {
        format!("PHP 8.{}: functions with their classes, files and lines", self.minor)
    }

    fn walk(&self, _: u64) -> php::Php {
        LAYOUTS[self.minor]
    }

    fn state(&self) -> State {
        State::OfMainThread(self.globals)
    }

    fn generated(&self, _: u64) -> Generated {
        match self.frame_of_jit {
            Some(rule @ Rule::FromSp { .. }) => Generated::InFrame(rule),
            _ => Generated::FramePointers,
        }
    }

    fn part(&self, places: &[Place], is_whole: bool) -> Part {
        // A stack that ends in generated code has ended in PCRE's.
        let is_jit = self.frame_of_jit.is_some()
            && matches!(places[0], Place::Anonymous(_))
            && (is_whole || places.len() > 1);
        if is_jit || self.interpreter.has(places[0]) { Part::Call } else { Part::Other }
    }

    fn reader(&self, bias: u64) -> php::Php {
        self.walk(bias)
    }

    fn read(walk: &mut php::Php, frame: &Frame, pages: &mut Pages) -> Option<Code<()>> {
        let function = php::Function::read(frame.address(), walk, pages)?;
        let keys = [function.key(&mut Last::default(), pages)?, function.key_by_addresses()];
        (keys.contains(&frame.key) && function.first_line == frame.fingerprint).then_some(())?;
        let own_name =
            if function.name == 0 { "{main}".into() } else { string(function.name, pages)? };
        // Since 8.4, a closure's name says where it is.
        let name = if function.class == 0 || function.name == 0 || own_name.starts_with("{closure:")
        {
            own_name
        } else {
            format!(
                "{}::{own_name}",
                string(pages.word(function.class.wrapping_add(CLASS_NAME)), pages)?
            )
        };
        let file = if function.file == 0 { None } else { Some(string(function.file, pages)?) };
        Some(Code { name, file, first_line: function.first_line, lines: () })
    }
}
