//! The application that one of Python's servers or task runners was told to run.

use super::name::Folder;

/// Options of those servers that take no value. After another, a word may be its value.
const FLAGS: [&str; 8] = [
    "--preload",
    "--reload",
    "--factory",
    "--call",
    "--proxy-headers",
    "--daemon",
    "--capture-output",
    "--reuse-port",
];

fn is_module(text: &str) -> bool {
    let is_identifier = |part: &str| {
        part.starts_with(|c: char| !c.is_ascii_digit())
            && part.chars().all(|c| c.is_alphanumeric() || c == '_')
    };
    text.split('.').all(is_identifier)
}

/// From `shop.wsgi`, `shop.wsgi:application` or `shop/app.py`.
pub fn module_name(application: &str, folder: Folder) -> Option<String> {
    let path = application.split(':').next()?;
    let module = path.rsplit('/').next()?.trim_end_matches(".py");
    is_module(module).then(|| folder.before(module, path))
}

fn value_of<'a>(options: [&str; 2], words: &[&'a str]) -> Option<&'a str> {
    let apart = words.windows(2).find(|pair| options.contains(&pair[0])).map(|pair| pair[1]);
    let mut joined = words.iter().filter_map(|word| word.split_once('='));
    apart.or_else(|| joined.find(|(option, _)| options.contains(option)).map(|(_, value)| value))
}

/// Absent unless `wrapper` is one of those, and its arguments name an application.
pub fn application<'a>(wrapper: &str, words: &[&'a str], flask_app: &'a str) -> Option<&'a str> {
    let after = || std::iter::zip(words, std::iter::once(&"").chain(words));
    match wrapper {
        "flask" => value_of(["-A", "--app"], words).or(Some(if flask_app.is_empty() {
            "app"
        } else {
            flask_app
        })),
        "celery" => value_of(["-A", "--app"], words),
        "gunicorn" | "uvicorn" | "hypercorn" | "daphne" | "granian" | "waitress"
        | "waitress-serve" => {
            let is_application = |word: &str| {
                word.split_once(':').is_some_and(|(module, object)| {
                    is_module(module) && object.split('(').next().is_some_and(is_module)
                })
            };
            let is_apart = |before: &str| {
                !before.starts_with('-')
                    || before.contains('=')
                    || FLAGS.contains(&before)
                    || before.starts_with("--no-")
            };
            let whole = after().find(|(word, before)| is_application(word) && is_apart(before));
            let bare =
                || after().last().filter(|(word, before)| is_module(word) && is_apart(before));
            whole.or_else(bare).map(|(word, _)| *word)
        }
        _ => None,
    }
}
