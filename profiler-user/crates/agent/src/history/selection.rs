//! Which part of history is meant, and times as people write them.

use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jiff::{Timestamp, civil};
use model::text::parse_duration;
use model::{Event, Filter, Span};

use crate::store::Resolution;

const DEFAULT_LENGTH_NS: i64 = 15 * 60 * 1_000_000_000;
/// Where the search for a trace starts.
const EVER_NS: i64 = 0;
const FORMS: &str =
    "write an age (15m, now-2h), RFC 3339 (2026-12-25T03:12:00Z), or Unix seconds or milliseconds";

#[derive(Clone, Debug)]
pub struct Selection {
    pub range: Span,
    pub filter: Filter,
}

impl Selection {
    pub fn new(
        since: Option<Moment>,
        until: Option<Moment>,
        filter: Filter,
    ) -> Result<Self, String> {
        let now_ns = host::clock::unix_ns();
        let end_ns = until.map_or(now_ns, |until| until.unix_ns(now_ns));
        let start_ns = match since {
            Some(since) => since.unix_ns(now_ns),
            None if filter.matchers.trace().is_some() => EVER_NS,
            None => end_ns.saturating_sub(DEFAULT_LENGTH_NS),
        };
        let range = Span { start_ns, end_ns };
        if start_ns >= end_ns {
            let advice = "give the earlier time first, as in 2h..1h";
            return Err(format!("the range {range} does not end after it starts; {advice}"));
        }
        Ok(Self { range, filter })
    }

    /// Whether it asks for a trace, at whatever time.
    pub fn is_open_ended(&self) -> bool {
        self.range.start_ns == EVER_NS && self.filter.matchers.trace().is_some()
    }

    /// With the range in which its trace was found, or else the default one.
    pub fn narrowed_to(&self, found: Option<Span>) -> Self {
        let start_ns = self.range.end_ns.saturating_sub(DEFAULT_LENGTH_NS).max(EVER_NS + 1);
        let recent = Span { start_ns, end_ns: self.range.end_ns.max(start_ns + 1) };
        Self {
            range: found.filter(|span| span.start_ns > EVER_NS).unwrap_or(recent),
            ..self.clone()
        }
    }

    pub fn is_of_level(&self) -> bool {
        self.filter.event.as_deref().is_some_and(|name| Event::of_memory(name).is_level())
    }

    /// `wanted`, unless only windows can answer.
    pub fn resolution(&self, wanted: Resolution) -> Resolution {
        if self.filter.label_of_windows().is_some() { Resolution::Windows } else { wanted }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Moment {
    Ago(Duration),
    UnixNs(i64),
}

impl Moment {
    fn unix_ns(self, now_ns: i64) -> i64 {
        match self {
            Self::Ago(age) => now_ns.saturating_sub(age.as_nanos() as i64),
            Self::UnixNs(ns) => ns,
        }
    }

    fn at(time: Timestamp) -> Option<Self> {
        time.as_nanosecond().try_into().ok().map(Self::UnixNs)
    }

    /// As [`FromStr`], and also local times, which only the command line can know the zone of.
    pub fn on_command_line(text: &str) -> Result<Self, String> {
        text.parse().or_else(|refusal| {
            local(text.trim(), &Timestamp::now().to_zoned_datetime(TimeZone::system()))
                .ok_or(refusal + ", or a local 2026-12-25 03:12 or 03:12")
        })
    }
}

/// A bare time of day is the last one that has passed.
fn local(text: &str, now: &jiff::ZonedDateTime) -> Option<Moment> {
    let in_zone = |time: civil::DateTime| {
        Some(time.to_zoned_datetime(now.time_zone().clone()).ok()?.timestamp())
    };
    if text.contains('-') {
        return Moment::at(in_zone(text.parse().ok()?)?);
    }
    let padded = if text.find(':')? == 1 { format!("0{text}") } else { text.to_owned() };
    let time: civil::Time = padded.parse().ok()?;
    let date = if time <= now.time() { now.date() } else { now.date().yesterday().ok()? };
    Moment::at(in_zone(date.to_datetime(time))?)
}

impl FromStr for Moment {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let found = match text.parse::<f64>().ok().filter(|number| number.is_finite()).ok_or(()) {
            Ok(..1e9) => {
                return Err(format!(
                    "`{text}` could be an age or a date; add a unit, as in {text}m or {text}s"
                ));
            }
            Ok(number) => {
                let scale = if number < 1e11 { 1_000_000_000 } else { 1_000_000 };
                (number as i64)
                    .checked_mul(scale)
                    .and_then(|ns| ns.checked_add((number.fract() * scale as f64) as i64))
                    .map(Self::UnixNs)
            }
            Err(_) if text.eq_ignore_ascii_case("now") => Some(Self::Ago(Duration::ZERO)),
            Err(_) => {
                let age = text.strip_prefix("now").unwrap_or(text);
                let age = age.trim_start_matches([' ', '-']).trim_end_matches(" ago");
                let has_unit = age.ends_with(char::is_alphabetic);
                let age = if has_unit { parse_duration(age).ok() } else { None };
                // A `+` in a URL arrives as a space.
                let offset_restored = || {
                    let (time, offset) = text.rsplit_once(' ').filter(|it| it.0.contains(':'))?;
                    format!("{time}+{offset}").parse().ok()
                };
                age.map(Self::Ago).or_else(|| Self::at(text.parse().ok().or_else(offset_restored)?))
            }
        };
        found.ok_or_else(|| format!("`{text}` is not a time; {FORMS}"))
    }
}

/// Reads `SINCE..UNTIL`, where either may be left out.
pub fn parse_range(text: &str) -> Option<Result<[Option<Moment>; 2], String>> {
    if text.contains('/') {
        return None;
    }
    let (since, until) = text.split_once("..")?;
    let moment = |text: &str| {
        Some(text).filter(|text| !text.is_empty()).map(Moment::on_command_line).transpose()
    };
    Some(moment(since).and_then(|since| Ok([since, moment(until)?])))
}

#[cfg(test)]
mod tests {
    use super::*;

    const CHRISTMAS_NS: i64 = 1_798_168_320_000_000_000;

    #[test]
    fn times_are_read_in_every_stated_form() {
        let (ago, christmas) =
            (Moment::Ago(Duration::from_secs(900)), Moment::UnixNs(CHRISTMAS_NS));
        for (text, expected) in [
            ("15m", ago),
            ("now-15m", ago),
            ("1798168320", christmas),
            ("1798168320000", christmas),
            ("2026-12-25T03:12:00Z", christmas),
            ("2026-12-25T04:12:00 01:00", christmas),
        ] {
            assert_eq!(text.parse(), Ok(expected), "{text}");
        }
        for text in ["15", "now-15", "teatime", "03:12", "1e300", "NaN"] {
            assert!(text.parse::<Moment>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_local_time_of_day_is_the_last_one_that_passed() {
        let now = Timestamp::from_nanosecond(CHRISTMAS_NS.into())
            .unwrap()
            .to_zoned_datetime(TimeZone::fixed(jiff::tz::offset(1)));
        for (text, minutes_ago) in
            [("04:12", 0), ("3:12", 60), ("04:13", 24 * 60 - 1), ("2026-12-25 04:00", 12)]
        {
            assert_eq!(
                local(text, &now),
                Some(Moment::UnixNs(CHRISTMAS_NS - minutes_ago * 60_000_000_000)),
                "{text}"
            );
        }
    }
}
