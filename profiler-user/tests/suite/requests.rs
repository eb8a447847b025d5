//! The labels that programs publish about their requests: on each kind of sample, and wherever those go.

mod go;
mod guest;
mod history;
mod published;
mod served;
mod thorough;

use std::collections::BTreeMap;
use std::fs;

use model::{Profile, label};

/// One stack and label set of a pprof file.
#[derive(Debug)]
struct Row {
    event: String,
    frames: Vec<String>,
    /// Only those of the request, as `name=value` with spaces between.
    request: String,
    labels: BTreeMap<String, String>,
    weight: u64,
}

impl Row {
    fn is_under(&self, function: &str) -> bool {
        self.frames.iter().any(|frame| frame == function)
    }
}

fn rows(pprof: &str) -> Vec<Row> {
    let profile: Profile = formats::input::parse(&fs::read(pprof).unwrap()).unwrap();
    let row = |(key, value): (model::SampleKey, model::Value)| {
        let labels = profile.labels(key.labels);
        let of_request = labels.clone().filter(|(name, _)| label::is_of_request(name));
        Row {
            event: profile.event(key.event).name.clone(),
            frames: profile
                .stack(key.stack)
                .iter()
                .map(|&id| profile.string(profile.frame(id).name).into())
                .collect(),
            request: Vec::from_iter(of_request.map(|(name, value)| format!("{name}={value}")))
                .join(" "),
            labels: labels.map(|(name, value)| (name.into(), value.into())).collect(),
            weight: value.weight,
        }
    };
    profile.samples().map(row).collect()
}

/// Each value's percentage of the rows that have the label.
fn shares<'a>(rows: impl IntoIterator<Item = &'a Row>, name: &str) -> BTreeMap<&'a str, f64> {
    let mut weights = BTreeMap::new();
    for (value, weight) in
        rows.into_iter().filter_map(|row| Some((row.labels.get(name)?, row.weight)))
    {
        *weights.entry(&**value).or_default() += weight as f64;
    }
    let total: f64 = weights.values().sum();
    weights.into_iter().map(|(value, weight)| (value, 100.0 * weight / total)).collect()
}

const SIX_THREE_ONE: [(&str, f64); 3] = [("cart", 60.0), ("pay", 10.0), ("search", 30.0)];

#[track_caller]
fn assert_within_3_points(found: &BTreeMap<&str, f64>, expected: &BTreeMap<&str, f64>) {
    println!("{found:.1?} against {expected:.1?}");
    assert!(found.keys().eq(expected.keys()));
    assert!(found.iter().all(|(value, share)| (share - expected[value]).abs() <= 3.0));
}

/// Asserts that no sample under a function has another request, and that most have this one. The
/// first have none, as the process is found by its samples.
#[track_caller]
fn assert_only_for(rows: &[Row], event: &str, function: &str, request: &str) {
    let mut weights = BTreeMap::<&str, u64>::new();
    for row in rows.iter().filter(|row| row.event == event && row.is_under(function)) {
        *weights.entry(&row.request).or_default() += row.weight;
    }
    let total: u64 = weights.values().sum();
    let is_pure = weights.keys().all(|found| [request, ""].contains(found));
    assert!(
        is_pure && weights.get(request) > Some(&(total / 2)),
        "{event} of {function}: {weights:?}"
    );
}

const ADA: &str = "http.route=/cart span_id=000000000000000a tenant=ada trace_id=0000000000000000000000000000000a";
const BO: &str = "http.route=/search/all span_id=000000000000000b tenant=bo trace_id=0000000000000000000000000000000b";

/// For the mode `switching`.
#[track_caller]
fn assert_never_mixed(rows: &[Row]) {
    assert_only_for(rows, "cpu-clock", "serve_ada", ADA);
    assert_only_for(rows, "cpu-clock", "serve_bo", BO);
    // Between the two, a sample has some of one request's labels, or none.
    for row in rows {
        let is_of = |request: &str| {
            row.request.split_terminator(' ').all(|it| request.split(' ').any(|own| own == it))
        };
        assert!(is_of(ADA) || is_of(BO), "{row:?}");
    }
}
