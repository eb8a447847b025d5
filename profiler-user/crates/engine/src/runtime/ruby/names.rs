//! Names a frame as Ruby's own backtraces do since 3.4.

use pilotlight_ebpf::go::Words;
use pilotlight_ebpf::runtime::interpreter::Frame;
use pilotlight_ebpf::runtime::interpreter::ruby::{
    BODY, DEFINED_IN_RUBY, LOCATION, LastPath, Method, Ruby, object,
};

use super::lines::Lines;
use super::objects::Objects;
use crate::runtime::interpreter::Code;
use crate::runtime::outside::Pages;

pub fn read(objects: &mut Objects, frame: &Frame, pages: &Pages) -> Option<Code<Lines>> {
    let (layout, instructions) = (objects.layout, frame.address());
    let is =
        |address, wanted| (pages.word(address) & object::INTERNAL_TYPE == wanted).then_some(());
    let mut method = Method::default();
    if frame.key != instructions {
        is(frame.key, object::METHOD_ENTRY)?;
        method = Method::read(pages.words(frame.key)?, pages)?;
    }
    let found = layout.walk.fingerprint(instructions, &method, &mut LastPath::default(), pages)?;
    (found == frame.fingerprint).then_some(())?;
    let qualified = match method.owner {
        0 => None,
        owner => Some((objects.qualifier(owner, pages)?, objects.symbol(method.name_id, pages)?)),
    };
    if instructions == 0 {
        let name = qualified.map(|(qualifier, name)| qualifier + &name)?;
        return Some(Code { name, file: None, first_line: 0, lines: Lines::default() });
    }

    is(instructions, object::INSTRUCTIONS)?;
    let body = pages.word(instructions.wrapping_add(BODY));
    let [path, _, label, first_line] = pages.words(body.wrapping_add(LOCATION))?;
    let label = objects.string(label, pages)?;
    let name = match qualified {
        None => label,
        Some((qualifier, name)) if method.kind != DEFINED_IN_RUBY => qualifier + &name,
        Some((qualifier, name)) => match label.strip_suffix(&name) {
            // Such as `block in `.
            Some(before) if before.is_empty() || before.ends_with(' ') => {
                format!("{before}{qualifier}{name}")
            }
            // The collector has freed the method's own instructions before its entry.
            _ if instructions == method.instructions => return None,
            _ => label,
        },
    };
    // 3.1 has it as a Ruby integer.
    let first_line = (first_line >> layout.walk.has_length_in_flags) as i32;
    Some(Code {
        name,
        file: Some(objects.string(Ruby::given_path(path, pages), pages)?),
        first_line: first_line.try_into().unwrap_or(0),
        lines: Lines::read(body, layout.body_lines, pages).unwrap_or_default(),
    })
}
