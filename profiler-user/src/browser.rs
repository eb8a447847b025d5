//! Shows a file or a URL in the user's browser.

use std::ffi::{OsStr, OsString};

use agent::{Environment, Launch};
use host::Account;
use model::in_words;

/// The browser runs as `account`, and outlives us. Where there is none, this only says so.
pub fn open(what: &OsStr, account: Option<Account>, environment: Option<Environment>) {
    let variables = environment.clone().unwrap_or_else(|| std::env::vars_os().collect());
    let variable = |wanted: &str| {
        let found = variables.iter().find(|(name, value)| name == wanted && !value.is_empty());
        found.map(|(_, value)| value.to_string_lossy())
    };
    let has_desktop = variable("DISPLAY").or(variable("WAYLAND_DISPLAY")).is_some();
    let Some(browsers) = variable("BROWSER").or(has_desktop.then_some("xdg-open".into())) else {
        return log::warn!("no desktop is at hand; open {} in a browser", what.display());
    };
    let mut failure = String::new();
    // By custom, BROWSER lists commands between colons, and `%s` stands for the address.
    for browser in browsers.split(':').filter(|it| !it.replace("%s", "").trim().is_empty()) {
        let words = browser.split_whitespace().filter(|word| *word != "%s").map(OsString::from);
        let words: Vec<_> = words.chain([what.into()]).collect();
        let launch = Launch::prepare(&words, account.clone(), environment.clone());
        match launch.map(Launch::detach) {
            Some(Ok(())) => return,
            Some(Err(error)) => failure = format!("cannot run {browser}: {}; ", in_words(&error)),
            None => {}
        }
    }
    log::warn!("{failure}open {} in a browser, or set BROWSER", what.display());
}
