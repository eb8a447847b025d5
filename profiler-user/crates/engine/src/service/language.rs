//! Interpreters, and how to find the script among their arguments.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Language {
    Python,
    Java,
    Node,
    Ruby,
    Perl,
    Php,
    Lua,
    Shell,
    Dotnet,
    /// Its arguments name no script.
    Other,
}

/// By the name of a program's file.
pub fn is_interpreter(program: &str) -> bool {
    Language::of(program).is_some()
}

/// What an interpreter was told to run.
#[derive(Debug, PartialEq, Eq)]
pub enum Target<'a> {
    File(&'a str),
    /// The option that names it, and its value.
    Named(&'a str, &'a str),
}

/// Options, with spaces between them. Those of one letter can be joined, as `getopt` has it.
#[derive(Default)]
struct Options {
    with_value: &'static str,
    /// Its value is what runs.
    naming: &'static str,
    /// What runs is not in a file.
    inline: &'static str,
}

const ENDINGS: &str = "py pyc pyz js mjs cjs ts mts java rb pl php lua sh bash dll";
/// How the long options start that are known to take no value.
const FLAGS: [&str; 8] = [
    "--no",
    "--enable-",
    "--experimental-",
    "--expose",
    "--inspect",
    "--trace-",
    "--watch",
    "--yjit",
];

/// Absent unless it ends as a script does.
pub fn without_ending(name: &str) -> Option<&str> {
    name.rsplit_once('.').filter(|(_, ending)| is_among(ENDINGS, ending)).map(|(stem, _)| stem)
}

fn is_among(options: &str, option: &str) -> bool {
    options.split(' ').any(|known| known == option)
}

impl Language {
    pub fn of(program: &str) -> Option<Self> {
        Some(match program.split(|c: char| c.is_ascii_digit()).next()? {
            "python" | "platform-python" | "pypy" => Self::Python,
            "java" => Self::Java,
            "node" | "nodejs" => Self::Node,
            "ruby" => Self::Ruby,
            "perl" => Self::Perl,
            "php" => Self::Php,
            "lua" | "luajit" | "luajit-" => Self::Lua,
            "sh" | "ash" | "bash" | "dash" | "ksh" | "zsh" => Self::Shell,
            "dotnet" => Self::Dotnet,
            "php-fpm" | "php-cgi" | "beam.smp" | "bun" | "deno" | "busybox" | "awk" | "gawk"
            | "mawk" | "tclsh" | "fish" | "R" => Self::Other,
            _ => return None,
        })
    }

    fn options(self) -> Options {
        let (with_value, naming, inline) = match self {
            Self::Python => ("-W -X --check-hash-based-pycs", "-m -c", "-"),
            Self::Java => (
                "-cp -classpath --class-path -p --module-path --upgrade-module-path --add-modules \
                 --add-opens --add-exports --add-reads --patch-module --limit-modules \
                 --enable-native-access --source",
                "-jar -m --module",
                "",
            ),
            Self::Node => (
                "-r --require --import --loader --experimental-loader -C --conditions --title \
                 --env-file --env-file-if-exists --inspect-port --input-type --watch-path \
                 --disable-warning --unhandled-rejections --dns-result-order --redirect-warnings \
                 --inspect-publish-uid --trace-event-categories --trace-event-file-pattern \
                 --experimental-default-type --experimental-config-file",
                "",
                "- -e --eval -p --print --run",
            ),
            Self::Ruby => ("-I -r -C -E --encoding", "", "- -e"),
            Self::Perl => ("-I -M -m", "", "- -e -E"),
            Self::Php => ("-c -d -z -t -S", "-f", "-r -R -B -E --"),
            Self::Lua => ("-l", "", "- -e"),
            Self::Shell => ("-o -O --rcfile --init-file", "", "-c -s"),
            Self::Dotnet => ("--depsfile --runtimeconfig --roll-forward --fx-version", "", ""),
            Self::Other => return Options::default(),
        };
        Options { with_value, naming, inline }
    }

    /// Takes the words after the interpreter's name. Also gives those that follow the target.
    /// `path` is what `exec` was given, which for a script that was run by itself is that.
    pub fn target<'a>(
        self,
        mut words: &'a [&'a str],
        path: &str,
    ) -> Option<(Target<'a>, &'a [&'a str])> {
        let Options { with_value, naming, inline } = self.options();
        let known =
            |option: &str| [with_value, naming, inline].iter().any(|it| is_among(it, option));
        let mut may_be_value = false;
        while let [word, rest @ ..] = words
            && self != Self::Other
        {
            words = rest;
            if !(word.starts_with('-') || (self == Self::Shell && word.starts_with('+'))) {
                let is_sure = !may_be_value || *word == path || without_ending(word).is_some();
                return is_sure.then_some((Target::File(word), words));
            }
            let is_flag = word.len() == 2
                || word.contains('=')
                || FLAGS.iter().any(|start| word.starts_with(start));
            may_be_value = word.starts_with("--") && !is_flag && !known(word);
            let (option, joined) = match word.split_once('=') {
                Some((option, value)) if word.starts_with("--") => (option.to_owned(), Some(value)),
                _ if self == Self::Java || word.starts_with("--") || known(word) => {
                    ((*word).to_owned(), None)
                }
                _ => {
                    let mut letters = word
                        .char_indices()
                        .skip(1)
                        .map(|(at, c)| (format!("-{c}"), at + c.len_utf8()));
                    let Some((option, end)) = letters.find(|(option, _)| known(option)) else {
                        continue;
                    };
                    (option, Some(&word[end..]).filter(|value| !value.is_empty()))
                }
            };
            if is_among(inline, &option) {
                return None;
            }
            if known(&option) {
                let value = joined.or_else(|| words.split_off_first().copied())?;
                if let Some(option) = naming.split(' ').find(|known| *known == option) {
                    return Some((Target::Named(option, value), words));
                }
            }
        }
        None
    }
}
