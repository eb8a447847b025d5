//! What the formats that are JSON share: telling them apart, and decoding within the allowance.

use anyhow::Result;
use model::{Event, Measure, Unit, problem};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::allowance::Allowance;

pub enum Kind {
    Speedscope,
    CpuProfile,
    Other,
}

pub fn is_object(text: &str) -> bool {
    text.trim_start().strip_prefix('{').is_some_and(|rest| rest.trim_start().starts_with('"'))
}

/// By the keys of the first object, which may come in any order.
pub fn kind(text: &str) -> Result<Kind> {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Keys {
        shared: Option<IgnoredAny>,
        profiles: Option<IgnoredAny>,
        nodes: Option<IgnoredAny>,
        start_time: Option<IgnoredAny>,
    }
    let keys = Keys::deserialize(&mut serde_json::Deserializer::from_str(text));
    Ok(match keys.map_err(|error| damaged("JSON", error))? {
        Keys { shared: Some(_), profiles: Some(_), .. } => Kind::Speedscope,
        Keys { nodes: Some(_), start_time: Some(_), .. } => Kind::CpuProfile,
        _ => Kind::Other,
    })
}

/// What the values would take is spent before any is made.
pub fn decode<T: DeserializeOwned>(text: &str, kind: &str, allowance: &mut Allowance) -> Result<T> {
    // Lists grow by doubling, so each is twice the largest item of its sort.
    let cost = |byte| match byte {
        b'{' => 256,
        b'[' => 64,
        b',' => 16,
        _ => 1,
    };
    allowance.spend(text.bytes().map(cost).sum())?;
    serde_json::from_str(text).map_err(|error| damaged(kind, error))
}

pub fn damaged(kind: &str, cause: impl std::fmt::Display) -> anyhow::Error {
    let cause = cause.to_string();
    let cause = format!("it is damaged or cut-off {kind}: {}", model::text::shortened(&cause, 200));
    problem(cause, "copy or export it again")
}

/// Time that is not known to be a CPU's.
pub fn time_event() -> Event {
    Event::flow("time", Unit::Nanoseconds, Measure::Microseconds, 0)
}
