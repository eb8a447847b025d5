//! The agent's options from `PILOTLIGHT_*` variables and a TOML file. Both become flags that the
//! command line did not give, so that one parser checks all three.

use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Context, Result};
use clap::parser::ValueSource;
use clap::{Arg, ArgAction};
use model::{Matchers, in_words, usage};
use toml::de::{DeTable, DeValue};

const PREFIX: &str = "PILOTLIGHT_";
const TARGETS: [&str; 4] = ["command", "pid", "cgroup", "all"];
/// These say how to start, not how to run.
const FLAGS_ONLY: [&str; 6] =
    ["help", "config", "check_config", "sudo", "caller_environment", "verbose"];
const MAX_FILE_BYTES: u64 = 1 << 20;

/// An option's values, and where they were written.
struct Setting<'a> {
    option: &'a Arg,
    values: Vec<String>,
    place: String,
}

/// Parses the command line again, with the variables and then the file beneath it.
pub fn layered(root: clap::Command, file: Option<&Path>) -> Result<clap::ArgMatches> {
    let (matches, mut built) = (root.clone().get_matches(), root.clone());
    built.build();
    let (given, definition) = (matches.subcommand_matches("agent"), built.find_subcommand("agent"));
    let (given, definition) = given.zip(definition).context("this is not the agent")?;
    let is_setting =
        |it: &&Arg| it.get_long().is_some() && !FLAGS_ONLY.contains(&it.get_id().as_str());
    let options: Vec<_> = definition.get_arguments().filter(is_setting).collect();
    let is_flag = |id: &&str| given.value_source(id) == Some(ValueSource::CommandLine);
    let mut taken: Vec<&str> = given.ids().map(clap::Id::as_str).filter(is_flag).collect();

    let mut arguments: Vec<OsString> = std::env::args_os().collect();
    let end_of_options =
        arguments.iter().position(|argument| argument == "--").unwrap_or(arguments.len());
    for layer in [
        from_variables(&options)?,
        file.map(|file| from_file(file, &options)).transpose()?.unwrap_or_default(),
    ] {
        let has_target = taken.iter().any(|id| TARGETS.contains(id));
        for setting in layer {
            let (id, flags) = (setting.option.get_id().as_str(), setting.flags(&root)?);
            if !(taken.contains(&id) || has_target && TARGETS.contains(&id)) {
                taken.push(id);
                arguments.splice(end_of_options..end_of_options, flags.into_iter().map(Into::into));
            }
        }
    }
    let advice = "check the flags, the PILOTLIGHT_* variables and the config file together";
    let mut matches =
        root.try_get_matches_from(arguments).map_err(|error| usage(first_line(&error), advice))?;
    Ok(matches.remove_subcommand().context("this is not the agent")?.1)
}

fn first_line(error: &clap::Error) -> String {
    let text = error.to_string();
    let paragraph = text.split("\n\n").next().unwrap_or_default().trim_start_matches("error: ");
    paragraph.split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Setting<'_> {
    fn flags(&self, root: &clap::Command) -> Result<Vec<String>> {
        let long = self.option.get_long().unwrap_or_default();
        let advice = format!("see --{long} in `pilotlight agent --help`");
        let refusal = |cause: String| usage(format!("{}: {cause}", self.place), &advice);
        if !self.option.get_action().takes_values() {
            return match self.values.concat().to_lowercase().as_str() {
                "true" | "yes" | "on" | "1" => Ok(vec![format!("--{long}")]),
                "false" | "no" | "off" | "0" => Ok(Vec::new()),
                other => Err(refusal(format!("`{other}` is neither true nor false"))),
            };
        }
        let flags: Vec<_> = self.values.iter().map(|value| format!("--{long}={value}")).collect();
        let command = ["pilotlight", "agent"].map(String::from);
        match root.clone().try_get_matches_from(command.iter().chain(&flags)) {
            Err(error) => Err(refusal(first_line(&error))),
            Ok(_) => Ok(flags),
        }
    }
}

fn variable_of(option: &Arg) -> Option<String> {
    Some(format!("{PREFIX}{}", option.get_long()?.to_uppercase().replace('-', "_")))
}

/// Other unknown variables pass, as Kubernetes sets some with our prefix.
fn refuse_misspelt_variables(options: &[&Arg]) -> Result<()> {
    let known: Vec<_> = options.iter().filter_map(|option| variable_of(option)).collect();
    let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
    for name in names.filter(|name| name.starts_with(PREFIX) && !known.contains(name)) {
        let spelling = name.to_uppercase().replace('-', "_");
        if let Some(near) = known.iter().find(|it| strsim::damerau_levenshtein(it, &spelling) < 2) {
            let cause = format!("there is no option {name}");
            return Err(usage(cause, format!("did you mean {near}?")));
        }
    }
    Ok(())
}

fn from_variables<'a>(options: &[&'a Arg]) -> Result<Vec<Setting<'a>>> {
    refuse_misspelt_variables(options)?;
    let setting = |option: &&'a Arg| {
        let place = variable_of(option)?;
        let Ok(text) = std::env::var_os(&place)?.into_string() else {
            return Some(Err(usage(format!("{place} is not UTF-8"), "write its value in UTF-8")));
        };
        if text.trim().is_empty() {
            return None;
        }
        let values = values_in(&text, option).into_iter().map(str::trim);
        let values = values.filter(|value| !value.is_empty()).map(Into::into).collect();
        Some(Ok(Setting { option, values, place }))
    };
    options.iter().filter_map(setting).collect()
}

/// Lines and commas set values apart, but a watch, and matchers in braces, keep their commas.
fn values_in<'a>(text: &'a str, option: &Arg) -> Vec<&'a str> {
    if !matches!(option.get_action(), ArgAction::Append) {
        return vec![text];
    }
    let is_one = |line: &str| {
        option.get_id() == "watch"
            || (line.trim().starts_with('{') && line.parse::<Matchers>().is_ok())
    };
    let of_line = |line: &'a str| if is_one(line) { vec![line] } else { line.split(',').collect() };
    text.lines().flat_map(of_line).collect()
}

fn from_file<'a>(path: &Path, options: &[&'a Arg]) -> Result<Vec<Setting<'a>>> {
    let mut bytes = Vec::new();
    let refusal = |cause: String| usage(cause, "give --config a TOML file");
    File::open(path)
        .and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut bytes))
        .map_err(|error| {
            refusal(format!("cannot read {}: {}", path.display(), in_words(&error)))
        })?;
    if bytes.len() as u64 > MAX_FILE_BYTES {
        return Err(refusal(format!("{} is larger than the limit of 1 MiB", path.display())));
    }
    let text = model::text::decode(&bytes).replace("\r\n", "\n").replace('\r', "\n");
    let place = |offset: usize| {
        let line = text.bytes().take(offset).filter(|&byte| byte == b'\n').count() + 1;
        format!("{}, line {line}", path.display())
    };
    let table = DeTable::parse(&text).map_err(|error| {
        usage(
            format!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message()),
            "write each option as key = \"value\", as in window = \"10s\"",
        )
    })?;
    let mut settings: Vec<Setting> = Vec::new();
    for (key, value) in table.get_ref() {
        let place = place(key.span().start);
        let long = key.get_ref().to_lowercase().replace('_', "-");
        let Some(option) = options.iter().find(|option| option.get_long() == Some(&long)) else {
            let known = options.iter().filter_map(|option| option.get_long());
            let advice = match model::text::nearest(&long, known).first() {
                Some(near) => format!("did you mean `{near}`?"),
                None => "use the long options of `pilotlight agent --help` as keys".into(),
            };
            return Err(usage(format!("{place}: there is no option `{}`", key.get_ref()), advice));
        };
        if let Some(first) = settings.iter().find(|setting| setting.option == *option) {
            let cause = format!("{place}: `{long}` is also set at {}", first.place);
            return Err(usage(cause, "keep one of the two"));
        }
        let values = match value.get_ref() {
            DeValue::Array(items) => items.iter().map(|item| scalar(item.get_ref())).collect(),
            DeValue::Table(pairs) => pairs
                .iter()
                .map(|(name, it)| Some(format!("{}={}", name.get_ref(), scalar(it.get_ref())?)))
                .collect(),
            other => scalar(other).map(|value| vec![value]),
        };
        let values: Vec<_> = values.ok_or_else(|| {
            let cause = format!("{place}: `{long}` has a value of the wrong kind");
            usage(cause, "write a string, a number, or a list of them")
        })?;
        if values.iter().any(|value: &String| value.contains(char::REPLACEMENT_CHARACTER)) {
            return Err(usage(format!("{place}: `{long}` is not UTF-8"), "save the file as UTF-8"));
        }
        settings.push(Setting { option, values, place });
    }
    Ok(settings)
}

fn scalar(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Integer(it) => {
            Some(i64::from_str_radix(it.as_str(), it.radix()).ok()?.to_string())
        }
        // Helm writes every number so.
        DeValue::Float(number) => Some(number.as_str().trim_end_matches(".0").into()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        _ => None,
    }
}
