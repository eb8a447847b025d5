//! Who wrote each function of a stack: the program's authors, a library's, or the platform's.

use crate::profile::Profile;
use crate::profile::frame::{BUILT_IN, Frame, FrameKind, Owner, TRUNCATED};
use crate::profile::sample::FrameId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Author {
    /// The kernel, the C library, a runtime, or a language's standard library.
    Platform,
    Library,
    Program,
}

const PLATFORM_FILES: &str = "libc.so libc- libc.musl ld- libpthread libstdc++ libc++ libgcc_s librt \
    libm.so libjli. libjava. libnio. libnet. libpython libstd- [vdso]";
/// Of the C library, in a program that has it linked in.
const C_FUNCTIONS: &str = "accept accept4 clock_nanosleep close connect epoll_pwait epoll_wait fdatasync \
    fflush fgets flock fread fsync fwrite nanosleep open open64 pause poll ppoll pread pread64 pselect \
    pwrite pwrite64 read readv recv recvfrom recvmsg select sem_timedwait sem_wait send sendmsg sendto \
    sigsuspend sigwait sleep syscall usleep wait4 waitpid write writev";
const C_PREFIXES: &str =
    "__ _IO_ pthread_ futex_ lll_ uv_ std:: core:: alloc:: <std:: <core:: <alloc::";
/// Crates that only stand in for the standard library's ways to wait.
const RUST_PRIMITIVES: &str = "parking_lot lock_api crossbeam";
const GO_PACKAGES: &str = "archive bufio bytes compress container context crypto database encoding fmt \
    html internal io log mime net os path reflect runtime sort strings sync syscall testing text time \
    vendor";
const JAVA_PLATFORM: &str = "java. javax. jdk. sun. com.sun. kotlin. scala.";
const DOTNET_PLATFORM: &str = "System. Interop+ Interop. Internal.";
const DOTNET_LIBRARIES: &str = "Microsoft. Grpc. Newtonsoft. Npgsql. StackExchange.";
const JAVA_LIBRARIES: &str = "ch.qos. com.fasterxml. com.google. com.mysql. com.zaxxer. io.grpc. \
    io.lettuce. io.netty. io.undertow. io.vertx. jakarta. kotlinx. okhttp3. okio. org.apache. \
    org.eclipse. org.hibernate. org.postgresql. org.springframework. reactor. redis.clients.";
const LIBRARY_FOLDERS: &str = "/site-packages/ /dist-packages/ /node_modules/ /.cargo/ /vendor/ @v \
    /gems/ /vendor_ruby/ /perl5/ /site_perl/ /usr/share/php/";
const STANDARD_FOLDERS: &str =
    "/lib/python3 /lib64/python3 /lib/ruby/ /usr/share/perl/ -gnu/perl/ /perl-base/";
/// They only start a thread or a task.
const ENTRIES: &str = "_start clone clone3 start start_thread threadentry crosscall1 crosscall_amd64 \
    runtime.goexit runtime.main java.lang.Thread.run java.lang.Thread.runWith";

fn any(words: &str, test: impl FnMut(&str) -> bool) -> bool {
    words.split_ascii_whitespace().any(test)
}

#[derive(Clone, Copy)]
pub struct Function<'a> {
    pub name: &'a str,
    pub author: Author,
    /// In the stack.
    index: usize,
    /// It tells nothing of how deep the thread is in its work.
    is_entry: bool,
}

/// The functions that tell what a thread does, root first: a script's if there are any, else all
/// that are not the kernel's.
pub struct Code<'a> {
    pub functions: Vec<Function<'a>>,
    pub is_script: bool,
    pub is_whole: bool,
    user_length: usize,
}

impl<'a> Code<'a> {
    pub fn of(profile: &'a Profile, stack: &[FrameId]) -> Self {
        let frames = || stack.iter().map(|&id| profile.frame(id)).enumerate();
        let is_script = frames().any(|(_, frame)| profile.is_of_script(frame));
        let has_runtime = frames().any(|(_, frame)| frame.owner() == Owner::Runtime);
        let tells = |frame: &Frame| match frame.kind {
            FrameKind::Kernel | FrameKind::Marker => false,
            // What a script's compiler has inlined has no file of machine code.
            FrameKind::Inlined if is_script => frame.module == Default::default(),
            _ => !is_script || profile.is_of_script(frame),
        };
        let function = |(index, frame): (usize, &Frame)| {
            let (name, file) = (profile.string(frame.name), profile.string(frame.file));
            let starts_runtime = name == "main" && has_runtime;
            let is_glue = name.contains("$$Lambda") || name.contains(".gowrap");
            // In a stripped program `_start` has no name.
            let next = stack.get(index + 1).map(|&id| profile.string(profile.frame(id).name));
            let is_start = next.is_some_and(|next| next.starts_with("__libc_start_main"));
            let author =
                if starts_runtime || is_glue || is_start || any(ENTRIES, |entry| entry == name) {
                    None
                } else if is_script {
                    Some(author_of_script(name, file))
                } else {
                    Some(author_of_native(
                        frame,
                        name,
                        file,
                        profile.string(profile.module(frame.module).path),
                    ))
                };
            let is_top_level =
                any("<module> <genexpr> <listcomp> <main> <top {main} (main)", |start| {
                    name.starts_with(start)
                });
            let is_entry = is_top_level
                || author.is_none_or(|author| {
                    author == Author::Platform
                        && (file.ends_with("/threading.py")
                            || !(is_script || file.ends_with(".go")))
                });
            Function { name, author: author.unwrap_or(Author::Platform), index, is_entry }
        };
        Self {
            functions: frames().filter(|(_, frame)| tells(frame)).map(function).collect(),
            is_script,
            is_whole: frames().all(|(_, frame)| {
                frame.kind != FrameKind::Marker || profile.string(frame.name) != TRUNCATED
            }),
            user_length: frames()
                .rposition(|(_, frame)| frame.kind != FrameKind::Kernel)
                .map_or(0, |last| last + 1),
        }
    }

    /// The place in [`Self::functions`] of the innermost that is not the platform's.
    pub fn innermost(&self) -> Option<usize> {
        self.functions.iter().rposition(|function| function.author != Author::Platform)
    }

    /// How many calls lead from the start of the thread to that function.
    pub fn depth(&self, place: usize) -> usize {
        self.functions[..=place].iter().filter(|function| !function.is_entry).count()
    }

    /// How much of the stack leads to the innermost function of the program, else of a library, else any.
    pub fn charged_length(&self) -> usize {
        let charged = self.functions.iter().max_by_key(|function| function.author);
        charged.map_or(self.user_length, |function| function.index + 1)
    }
}

fn author_of_script(name: &str, file: &str) -> Author {
    let is_launcher =
        name.starts_with("<module>") && file.contains("/bin/") && !file.ends_with(".py");
    if is_launcher
        || any(LIBRARY_FOLDERS, |folder| file.contains(folder))
        || any(JAVA_LIBRARIES, |prefix| name.starts_with(prefix))
        || any(DOTNET_LIBRARIES, |prefix| name.starts_with(prefix))
    {
        Author::Library
    } else if any(STANDARD_FOLDERS, |folder| file.contains(folder))
        || file == BUILT_IN
        || any("<frozen <internal: node:", |prefix| file.starts_with(prefix))
        || any(JAVA_PLATFORM, |prefix| name.starts_with(prefix))
        || any(DOTNET_PLATFORM, |prefix| name.starts_with(prefix))
    {
        Author::Platform
    } else {
        Author::Program
    }
}

fn author_of_native(frame: &Frame, name: &str, file: &str, path: &str) -> Author {
    let module = path.rsplit('/').next().unwrap_or(path);
    let is_platform = if file.ends_with(".go") || file.ends_with(".s") {
        let package = name.split(['.', '/']).next().unwrap_or(name);
        // The linker's own stubs have no package.
        package == name || any(GO_PACKAGES, |known| known == package)
    } else {
        any(C_PREFIXES, |prefix| name.starts_with(prefix))
            || any(C_FUNCTIONS, |known| known == name)
            || any(RUST_PRIMITIVES, |name_of_crate| {
                name.starts_with(name_of_crate) || file.contains(name_of_crate)
            })
            || any("/rustc/ /usr/include/ library/", |folder| file.starts_with(folder))
    };
    if is_platform
        || frame.owner() == Owner::Runtime
        || any(PLATFORM_FILES, |start| module.starts_with(start))
    {
        Author::Platform
    } else if any(LIBRARY_FOLDERS, |folder| file.contains(folder))
        || name.starts_with("tokio::")
        || (module.contains(".so") && (path.starts_with("/usr/lib") || path.starts_with("/lib")))
    {
        Author::Library
    } else {
        Author::Program
    }
}
