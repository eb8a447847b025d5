//! Where source text may come from, and how far each place is trusted.

use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use model::{Listing, Span};

use super::checkout::{self, MAX_FILE_BYTES, Text};
use super::fit::misfit;

#[derive(Clone, Debug, Default)]
pub struct SourceFinder {
    /// Checkouts, best first.
    pub roots: Vec<PathBuf>,
    /// Whether to ask debuginfod, and to open the path that a profile names. Never set in a server
    /// that answers others than its own user.
    pub follows_profile: bool,
}

/// The text that is wanted.
pub struct Wanted<'a> {
    pub function: &'a str,
    pub listing: &'a Listing<'a>,
    pub span: Option<Span>,
    /// Whether it ran on this host, and in no other container than ours.
    pub ran_here: bool,
}

#[derive(Default)]
pub struct Found {
    /// With where it came from.
    pub text: Option<(String, String)>,
    pub warning: Option<String>,
}

impl Found {
    pub fn lacking(warning: String) -> Self {
        Self { text: None, warning: Some(warning) }
    }

    fn refused(path: &Path, reason: &str) -> Self {
        let path = path.display();
        Self::lacking(format!(
            "{path} is not the version that ran: {reason}; give --source-root a checkout of that one"
        ))
    }

    fn taken(path: &Path, text: String, doubt: Option<&str>) -> Self {
        let path = path.display().to_string();
        let warning = doubt
            .map(|doubt| format!("{path} may be another version than the one that ran: {doubt}"));
        Self { text: Some((text, path)), warning }
    }
}

fn moment(unix_ns: i64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_nanos(unix_ns.max(0) as u64)
}

impl SourceFinder {
    pub(super) fn find(&self, wanted: &Wanted) -> Found {
        let mut refusal = None;
        let from_roots = self.roots.iter().map(|root| wanted.in_checkout(root));
        let followed: &[fn(&Wanted) -> Found] = if self.follows_profile {
            &[|it| it.at_debuginfod(), |it| it.at_recorded_path()]
        } else {
            &[]
        };
        for found in from_roots.chain(followed.iter().map(|find| find(wanted))) {
            if found.text.is_some() {
                return found;
            }
            refusal = refusal.or(found.warning);
        }
        let file = wanted.listing.file;
        Found::lacking(refusal.unwrap_or(format!(
            "the source of {file} is not at hand; give --source-root its checkout"
        )))
    }
}

impl Wanted<'_> {
    fn in_checkout(&self, root: &Path) -> Found {
        const MAX_NAMESAKES: usize = 32;
        let Listing { file, module: [program, _], .. } = *self.listing;
        // A class file has only the name of its source, whose folders are its package.
        let package = self
            .function
            .rsplitn(3, '.')
            .nth(2)
            .filter(|_| !file.contains('/') && program.is_empty());
        let paths = checkout::find(
            root,
            &format!("{}/{file}", package.unwrap_or_default().replace('.', "/")),
        );
        let (mut fitting, mut refusal) = (Vec::new(), Found::default());
        for path in paths.iter().take(MAX_NAMESAKES) {
            let Some(Text { text, .. }) = checkout::read(path) else { continue };
            match misfit(&text, self.function, self.listing) {
                Some(reason) => refusal = Found::refused(path, &reason),
                None => fitting.push(Found::taken(path, text, Some("it is from a checkout"))),
            }
        }
        if fitting.len() > 1 {
            let root = root.display();
            return Found::lacking(format!(
                "several files under {root} could be {file}; give --source-root the right one's folder"
            ));
        }
        fitting.pop().unwrap_or(refusal)
    }

    /// It goes by the build ID, so its text is the one that was built.
    fn at_debuginfod(&self) -> Found {
        let bytes = engine::fetch_source(self.listing.module[1], self.listing.file, MAX_FILE_BYTES);
        Found {
            text: bytes.map(|bytes| (model::text::decode(&bytes).into(), "debuginfod".into())),
            warning: None,
        }
    }

    fn at_recorded_path(&self) -> Found {
        let path = Path::new(self.listing.file);
        let Some(text) = checkout::read(path) else { return Found::default() };
        if self.ran_here && self.span.is_some_and(|span| text.modified > moment(span.end_ns)) {
            return Found::refused(path, "it has been written since");
        }
        let built = self.built();
        let doubt = self.doubt(&text, built);
        // Macros declare functions under other names, which is no misfit in the very file that was built.
        match misfit(&text.text, self.function, self.listing) {
            Some(reason) if doubt.is_some() || built.is_none() => Found::refused(path, &reason),
            _ => Found::taken(path, text.text, doubt),
        }
    }

    /// When the program was written, if that very build is at its recorded path.
    fn built(&self) -> Option<SystemTime> {
        let [path, build_id] = self.listing.module;
        let program = engine::Binary::open(path.as_ref()).ok()?;
        let is_same =
            !build_id.is_empty() && model::text::hex(&program.layout()?.build_id) == build_id;
        if is_same { Path::new(path).metadata().ok()?.modified().ok() } else { None }
    }

    /// Of the file at the recorded path.
    fn doubt(&self, text: &Text, built: Option<SystemTime>) -> Option<&'static str> {
        let Some(span) = self.span else {
            return Some("the profile does not say when it was taken");
        };
        match built {
            _ if text.modified > moment(span.start_ns) => {
                Some("it was written after the profile began")
            }
            Some(built) if text.modified > built => Some("it is newer than the program"),
            None if !self.listing.module[1].is_empty() => {
                Some("that build of the program is not here")
            }
            _ if !self.ran_here => Some("the profile may be from another host or container"),
            _ => None,
        }
    }
}
