//! Perl 5, with or without threads.

use std::sync::Arc;

use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::interpreter::Frame;
use pilotlight_ebpf::runtime::interpreter::perl::{self, EVAL, MAIN, SUB_NAME, Statement};

use super::function::Function;
use super::image::Image;
use super::interpreter::{Code, Language, Part, State};
use super::kind::Kind;
use super::outside::Pages;
use crate::unwind::Place;

pub const KIND: Kind = Kind {
    is_likely: |name| name.strip_prefix("lib").unwrap_or(name).starts_with("perl"),
    recognize: |image| {
        let interpreter = Function::new(image, image.symbol("Perl_runops_standard")?);
        Some(Perl::examine(image, interpreter).map(|perl| Arc::new(perl) as _))
    },
    owns: Some(|_| true),
};

/// The low byte of a value's flags.
const GLOB: u8 = 9;
const HASH: u8 = 12;
const SUB: u8 = 13;

struct Perl {
    names: Names,
    walk: perl::Perl,
    /// In a build without threads, whose state is variables of the file.
    first_variable: Option<u64>,
    interpreter: Function,
}

#[derive(Clone, Copy)]
struct Names {
    version: u8,
    has_threads: bool,
}

impl Perl {
    fn examine(image: &Image, interpreter: Function) -> Result<Self, String> {
        let address = |name| image.symbol(name).map(|symbol| symbol.start);
        let version = address("PL_version").and_then(|it| image.bytes_from(it)?.first());
        let version = *version.ok_or("it is a Perl that does not say its version")?;
        if !(32..=44).contains(&version) || version % 2 == 1 {
            return Err(format!("it is Perl 5.{version}, and pilotlight reads 5.32 to 5.44"));
        }
        if address("Perl_pad_sv").is_some() {
            return Err(format!("it is a build of Perl 5.{version} for debugging"));
        }
        let variables = address("PL_curcop").zip(address("PL_curstackinfo"));
        let [state_statement, state_stack] = match variables {
            Some((statement, stack)) => [0, stack.0.wrapping_sub(statement.0)],
            None if version < 34 => [224, 240],
            None => [208, 224],
        };
        Ok(Self {
            names: Names { version, has_threads: variables.is_none() },
            walk: perl::Perl { state_statement, state_stack },
            first_variable: variables.map(|(statement, _)| statement.0),
            interpreter,
        })
    }
}

/// Of a live value of that type, with the word that follows its flags.
fn body_of(value: u64, wanted: u8, pages: &Pages) -> Option<(u64, u64)> {
    let [body, count_and_flags, more] = pages.words(value)?;
    (count_and_flags as u32 != 0 && (count_and_flags >> 32) as u8 == wanted).then_some((body, more))
}

/// A hash's key, which is how Perl keeps names. It is Latin-1 unless a flag after it says UTF-8.
fn key(address: u64, pages: &Pages) -> Option<String> {
    const MAX_BYTES: u64 = 1024;
    let length =
        Some(u64::from(pages.value::<[u32; 2]>(address)?[1])).filter(|&it| it <= MAX_BYTES)?;
    let bytes = pages.bytes(address.wrapping_add(8), length + 2)?;
    let (name, &[0, flags]) = bytes.split_last_chunk()? else { return None };
    Some(match flags & 1 {
        0 => name.iter().copied().map(char::from).collect(),
        _ => String::from_utf8_lossy(name).into(),
    })
}

impl Names {
    fn package(self, stash: u64, pages: &Pages) -> Option<String> {
        let (body, buckets) = body_of(stash, HASH, pages)?;
        let extra = match self.version {
            ..36 => buckets.wrapping_add(pages.field(body, 24).wrapping_add(1).wrapping_mul(8)),
            _ => body.wrapping_add(32),
        };
        let [name, .., counts]: [u64; 4] = pages.words(extra)?;
        // One with several names has an array of them.
        key(if counts >> 32 == 0 { name } else { pages.word(name) }, pages)
    }

    /// Also gives what [`SUB_NAME`] holds, if `code` is the sub itself and not its glob.
    fn sub(self, code: u64, pages: &Pages) -> Option<(String, u64)> {
        let (name, stash, bare_name) = match body_of(code, GLOB, pages) {
            Some((body, _)) => (pages.field(body, 32), pages.field(body, 40), 0),
            None => {
                let (body, _) = body_of(code, SUB, pages)?;
                let name = pages.word(body.wrapping_add(SUB_NAME));
                (name, pages.field(body, 32), name)
            }
        };
        Some((format!("{}::{}", self.package(stash, pages)?, key(name, pages)?), bare_name))
    }

    fn file(self, file: u64, pages: &Pages) -> Option<String> {
        if !self.has_threads {
            let name = key(pages.field(body_of(file, GLOB, pages)?.0, 32), pages)?;
            return name.strip_prefix("_<").map(Into::into);
        }
        pages.c_string(file)
    }
}

impl Language for Perl {
    type Walk = perl::Perl;
    type Reader = Names;
    type Lines = ();

    fn description(&self) -> String {
        format!("Perl 5.{}: subs with their packages, files and lines", self.names.version)
    }

    fn walk(&self, _: u64) -> perl::Perl {
        self.walk
    }

    fn state(&self) -> State {
        self.first_variable.map_or(State::OfEachThread, State::OfMainThread)
    }

    fn part(&self, places: &[Place], _: bool) -> Part {
        let is_loop = |at: usize| places.get(at).is_some_and(|&place| self.interpreter.has(place));
        match (is_loop(0), is_loop(2)) {
            (false, _) => Part::Other,
            // An `eval` under a call from C starts the loop anew, through one function that catches.
            (true, true) => Part::Inner,
            (true, false) => Part::Call,
        }
    }

    fn reader(&self, _: u64) -> Names {
        self.names
    }

    fn read(names: &mut Names, frame: &Frame, pages: &mut Pages) -> Option<Code<()>> {
        let (name, bare_name) = match frame.address() {
            MAIN => ("(main)".into(), 0),
            EVAL => ("(eval)".into(), 0),
            code => names.sub(code, pages)?,
        };
        let statement = Statement::read(frame.key, pages);
        (statement.fingerprint(frame.address(), bare_name) == frame.fingerprint).then_some(())?;
        let file =
            if statement.file == 0 { String::new() } else { names.file(statement.file, pages)? };
        Some(Code { name, file: Some(file), first_line: 0, lines: () })
    }
}
