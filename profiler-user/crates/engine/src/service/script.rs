//! Names a process by what it was started to run: its script, module, jar, main class or program.

use super::declared::Environment;
use super::language::{Language, Target, without_ending};
use super::name::{Folder, Service, base_name, is_usual};
use super::python;

pub struct Command<'a> {
    /// The name of the executable's file.
    pub program: &'a str,
    /// As `exec` was given it; empty where that is not known.
    pub path: &'a str,
    pub words: &'a [&'a str],
    pub folder: Folder<'a>,
    pub environment: &'a Environment<'a>,
}

fn stem(path: &str) -> &str {
    without_ending(base_name(path)).unwrap_or(base_name(path))
}

impl Command<'_> {
    pub fn service(&self) -> Service {
        // Busybox is whichever program it is called as.
        let program = if self.program == "busybox" {
            self.words.first().map_or("", |it| base_name(it))
        } else {
            self.program
        };
        let of_script = match program {
            "beam.smp" => Some(self.release()),
            _ => Language::of(program).and_then(|language| self.script(language)),
        };
        of_script.unwrap_or_default().or(&Service::new(self.started_as(), ""))
    }

    /// Python's `multiprocessing` starts its workers anew, and they serve whom their parent serves.
    pub fn is_worker(&self) -> bool {
        let target = self
            .words
            .split_first()
            .and_then(|(_, words)| Language::Python.target(words, self.path));
        Language::of(self.program) == Some(Language::Python)
            && matches!(target, Some((Target::Named("-c", code), _)) if code.contains("from multiprocessing."))
    }

    fn started_as(&self) -> &str {
        let is_descriptor = ["/proc/", "/dev/fd/"].iter().any(|start| self.path.starts_with(start));
        if self.path.is_empty() || is_descriptor { self.program } else { base_name(self.path) }
    }

    fn script(&self, language: Language) -> Option<Service> {
        let (first, words) = self.words.split_first()?;
        if Language::of(base_name(first).trim_start_matches('-')) != Some(language)
            || first.contains(": ")
        {
            return self.titled(first);
        }
        let named = |name: &str| Some(Service::new(name, ""));
        match (language, language.target(words, self.path)?) {
            (Language::Python, (Target::Named("-c", _), _)) => None,
            (Language::Python, (target, rest)) => named(&self.python(&target, rest)),
            (Language::Java, (Target::Named("-jar", path), _)) => Some(self.jar(path)),
            (Language::Java, (Target::Named(_, module), _)) => named(base_name(module)),
            (Language::Java, (Target::File(file), rest)) if file.starts_with('@') => {
                self.after_file_of_options(rest)
            }
            (Language::Java, (Target::File(class), _)) => {
                named(&class.trim_end_matches(".java").rsplit('/').next()?.replace('$', "."))
            }
            (Language::Node, (Target::File(path), _)) => Some(self.node(path)),
            (Language::Dotnet, (Target::File(path), _)) if !path.ends_with(".dll") => None,
            (_, (Target::File(path) | Target::Named(_, path), _)) => {
                named(&self.folder.before(stem(path), path))
            }
        }
    }

    /// The script that starts a release says which it is: Elixir's with one pair, and relx's with another.
    fn release(&self) -> Service {
        let of =
            |name, version| Service::new(self.environment.get(name), self.environment.get(version));
        of("RELEASE_NAME", "RELEASE_VSN").or(&of("REL_NAME", "REL_VSN"))
    }

    /// That file may name the class, and then these words are the program's own.
    fn after_file_of_options(&self, words: &[&str]) -> Option<Service> {
        match Language::Java.target(words, self.path)?.0 {
            Target::Named("-jar", path) if path.ends_with(".jar") => Some(self.jar(path)),
            Target::File(class) => {
                let (package, name) = class.rsplit_once('.')?;
                let is_package = package.contains('.')
                    && package.chars().all(|c| matches!(c, 'a'..='z' | '0'..='9' | '.' | '_'));
                let is_name =
                    name.starts_with(char::is_uppercase) && name.chars().all(char::is_alphanumeric);
                (is_package && is_name).then(|| Service::new(class, ""))
            }
            Target::Named(..) => None,
        }
    }

    /// For an interpreter that has written a title over its arguments. That can say anything, so
    /// only those that are known are read.
    fn titled(&self, title: &str) -> Option<Service> {
        let (package, started_as) =
            (base_name(self.environment.get("npm_package_name")), self.started_as());
        let name = match title.strip_prefix("gunicorn: ") {
            Some(rest) => {
                python::module_name(rest.split_once('[')?.1.split(']').next()?, self.folder)?
            }
            // `puma 6.4.2 (tcp://0.0.0.0:3000) [shop]`, and `sidekiq 7.1.0 shop [0 of 5 busy]`
            None if title.starts_with("puma") && title.ends_with(']') => {
                title.rsplit_once('[')?.1.trim_end_matches(']').into()
            }
            None if title.starts_with("sidekiq ") => {
                match title.split(' ').nth(2).filter(|it| !it.is_empty() && !it.starts_with('[')) {
                    Some(application) => format!("{application}/sidekiq"),
                    None => "sidekiq".into(),
                }
            }
            None if title.starts_with("npm ") => "npm".into(),
            None if Language::of(started_as).is_none() => stem(started_as).into(),
            None => package.into(),
        };
        Some(Service::new(&name, ""))
    }

    fn python(&self, target: &Target, rest: &[&str]) -> String {
        let (name, path) = match *target {
            Target::File(path) => (stem(path), path),
            Target::Named(_, module) => (module, module),
        };
        let application = python::application(name, rest, self.environment.get("FLASK_APP"));
        let of_application = application.and_then(|it| python::module_name(it, self.folder));
        of_application.unwrap_or_else(|| self.folder.before(name, path))
    }

    /// `billing-1.4.2.jar` keeps its name through a deploy.
    fn jar(&self, path: &str) -> Service {
        let file = base_name(path);
        let stem = file.rsplit_once('.').map_or(file, |(stem, _)| stem);
        let starts_version = |&at: &usize| stem[at + 1..].starts_with(|c: char| c.is_ascii_digit());
        let dash = stem.match_indices('-').map(|(at, _)| at).find(starts_version);
        let (name, version) = dash.map_or((stem, ""), |at| (&stem[..at], &stem[at + 1..]));
        Service::new(&self.folder.before(name, path), version)
    }

    /// npm, yarn and pnpm tell the scripts that they start which package they are of.
    fn node(&self, path: &str) -> Service {
        let package = base_name(self.environment.get("npm_package_name"));
        let path = if path == "." { "index" } else { path };
        let name = match stem(path) {
            name if !package.is_empty() && (is_usual(name) || path.contains("node_modules/")) => {
                format!("{package}/{name}")
            }
            name => self.folder.before(name, path),
        };
        Service::new(&name, self.environment.get("npm_package_version"))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn service(program: &str, path: &str, words: &[&str], environment: &str) -> Service {
        let environment = &Environment(environment);
        let folder =
            Folder { path: "/srv/shop/releases/20261231", holds: &|file| !file.contains("gone") };
        Command { program, path, words, folder, environment }.service()
    }

    #[test]
    fn interpreter_is_named_by_what_it_runs_and_never_by_that_one_s_arguments() {
        for (line, expected) in [
            ("python3.11 billing.py --password x", "billing"),
            ("python3 -uW ignore -X dev /opt/cart/src/app.py", "cart/app"),
            ("python3 app.py", "shop/app"),
            ("python3 ../../../mail/main.py", "mail/main"),
            ("python3 -um billing.worker x", "billing.worker"),
            ("python3 -mhttp.server", "http.server"),
            ("python3 -c print(1) secret", "python3"),
            ("python3 - secret", "python3"),
            (
                "python3 /venv/bin/gunicorn -b unix:sock -k a.b:Worker cart.wsgi:application",
                "cart.wsgi",
            ),
            ("python3 -m gunicorn --preload app:create_app() -w 2", "shop/app"),
            ("python3 -m gunicorn -w 2 cart.wsgi", "cart.wsgi"),
            ("python3 /venv/bin/gunicorn --user web", "gunicorn"),
            ("python3 -m uvicorn cart:api --port 1", "cart"),
            ("python3 /venv/bin/flask --app cart run", "cart"),
            ("python3 -m flask run", "shop/app"),
            ("python3 /venv/bin/celery --app=mail worker", "mail"),
            ("java -Xmx1g -Da=-jar -jar /opt/billing.jar secret", "billing"),
            ("java -jar target/app.jar", "shop/app"),
            ("java -cp a:b --add-opens x/y=z com.shop.Cart secret", "com.shop.Cart"),
            ("java -p mods -m shop/com.shop.Cart", "com.shop.Cart"),
            ("java --module=shop.cart", "shop.cart"),
            ("java src/Cart.java", "Cart"),
            ("java @options com.shop.Cart", "com.shop.Cart"),
            ("java @options secret", "java"),
            ("node -r dotenv/config --max-old-space-size=64 checkout.mjs", "checkout"),
            ("node dist/server.js", "shop/server"),
            ("node -pe 1 secret", "node"),
            ("bash -eo pipefail /usr/local/bin/backup.sh", "backup"),
            ("bash -ec secret", "bash"),
            ("perl5.36.0 -Mlib=here report.pl", "report"),
            ("perl -ne secret file", "perl"),
            ("dotnet Cart.Api.dll", "Cart.Api"),
            ("ruby bin/rails server", "shop/rails"),
            ("php artisan queue:work", "shop/artisan"),
            ("nginx -g secret", "nginx"),
            ("python3 gone/app.py", "app"),
            ("python3 -m uvicorn --header key:secret cart:api", "cart"),
            ("python3 -m gunicorn --user web:secret", "gunicorn"),
            ("java @options --user John.Smith", "java"),
            ("java @options -jar billing.jar", "billing"),
            ("java --enable-preview Cart", "Cart"),
            ("node --dns-result-order ipv4first cart.js", "cart"),
            ("node --openssl-config secret cart.js", "node"),
            ("node --enable-source-maps dist/cart", "cart"),
            ("node --run start -- secret", "node"),
            ("php --run secret", "php"),
            ("ruby --enable yjit cart.rb", "ruby"),
            ("bash +x +o history backup.sh", "backup"),
        ] {
            let words: Vec<_> = line.split(' ').collect();
            assert_eq!(
                service(words[0], words[0], &words, ""),
                Service::new(expected, ""),
                "{line}"
            );
        }
    }

    #[test]
    fn title_hides_neither_the_application_nor_the_name_that_it_was_started_by() {
        for (program, path, title, expected) in [
            ("redis-check-rdb", "/usr/bin/redis-server", "redis-server *:6379", "redis-server"),
            ("runc", "/proc/self/exe", "runc", "runc"),
            ("python3.11", "/venv/bin/gunicorn", "gunicorn: worker [cart.wsgi:app]", "cart.wsgi"),
            ("python3.11", "/venv/bin/celery", "[celeryd: a@b:MainProcess]", "celery"),
            ("node", "/usr/bin/node", "npm start", "npm"),
            ("php-fpm8.2", "/usr/sbin/php-fpm8.2", "php-fpm: pool www", "php-fpm8.2"),
            ("perl", "/usr/bin/perl", "secret job", "perl"),
            ("ruby", "/usr/bin/bundle", "puma 6.4.2 (tcp://0.0.0.0:3000) [shop]", "shop"),
            ("ruby", "/usr/bin/bundle", "puma: cluster worker 0: 12 [shop]", "shop"),
            ("ruby", "/usr/bin/bundle", "sidekiq 7.1.0 shop [0 of 5 busy]", "shop/sidekiq"),
        ] {
            assert_eq!(service(program, path, &[title, ""], "").name, expected, "{title}");
        }
    }

    #[test]
    fn jar_package_and_release_give_their_own_versions() {
        let jar = service("java", "java", &["java", "-jar", "cart-api-1.4.2-SNAPSHOT.jar"], "");
        assert_eq!(jar, Service::new("cart-api", "1.4.2-SNAPSHOT"));
        let release = service("beam.smp", "", &[], "RELEASE_NAME=cart\0RELEASE_VSN=0.3.1\0");
        assert_eq!(release, Service::new("cart", "0.3.1"));
        let package = "npm_package_name=@shop/front\0npm_package_version=2.0.1\0";
        assert_eq!(
            service("node", "node", &["node", "server.js"], package),
            Service::new("front/server", "2.0.1")
        );
    }

    proptest! {
        #[test]
        fn any_arguments_give_a_bounded_name_on_one_line(
            program in "python3|java|node|bash|php|x",
            words in prop::collection::vec("-m|-jar|gunicorn|flask|[-@=:/.é\n\\[a-z0-9]{0,6}|x{200}", 0..6),
        ) {
            let words: Vec<&str> = std::iter::once(&program).chain(&words).map(String::as_str).collect();
            for words in [&words[..], &words[1..]] {
                let name = service(&program, "", words, "").name;
                prop_assert!((1..=128).contains(&name.len()) && !name.contains('\n'), "{name:?}");
            }
        }
    }
}
