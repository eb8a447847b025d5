//! What each interpreter's script does, and so what its stacks must be.

pub struct Case {
    pub shape: &'static str,
    /// The script's own frames without their file, and those of [`Language::natives`], root first.
    pub chain: &'static str,
    /// The first version that has it.
    pub since: (u32, u32),
}

const fn case(shape: &'static str, chain: &'static str) -> Case {
    Case { shape, chain, since: (0, 0) }
}

pub struct Language {
    /// As `doctor` says it.
    pub name: &'static str,
    /// Of the environment: the programs to test, with colons between them. And the one without it.
    pub programs: [&'static str; 2],
    /// Makes it print the first two numbers of its version.
    pub version: [&'static str; 2],
    pub script: &'static str,
    /// Options that turn on its compiler, and then code that prints `on` if they did.
    pub jits: &'static [(&'static str, &'static str)],
    pub natives: &'static [&'static str],
    pub cases: &'static [Case],
    /// What `burn`, the function under it, and `deep` are called.
    pub burn: &'static str,
    pub spin: &'static str,
    pub deep: &'static str,
    /// Shapes that free each function and make another, and its frame. TURN is the thread's name.
    pub recycled: &'static [(&'static str, &'static str)],
    pub napping: &'static str,
    /// C that makes a program look like a version that is yet to come, and what is said of that.
    pub future: [&'static str; 2],
}

pub const RUBY: Language = Language {
    name: "Ruby",
    programs: ["SUITE_RUBIES", "/usr/bin/ruby"],
    version: ["-e", "print RUBY_VERSION"],
    script: "chains.rb",
    jits: &[("--yjit --yjit-call-threshold=1", "print 'on' if RubyVM::YJIT.enabled?")],
    natives: &["through_c", "compare"],
    cases: &[
        case("plain", "<main>;Object#plain;Store.open;Store::Selling#sell;Store::Shop#count"),
        case(
            "blocks",
            "<main>;Object#blocks;Blocks#outer;Blocks#middle;block in Blocks#outer;Blocks#middle;\
            block (2 levels) in Blocks#outer",
        ),
        case("rescued", "<main>;Object#rescued;rescue in Object#rescued"),
        case("callback", "<main>;Object#callback;through_c;compare;block in Object#callback"),
        case(
            "fiber",
            "block (2 levels) in Object#fiber;block (3 levels) in Object#fiber;Object#take_turn",
        ),
        case("thread", "block in Object#thread"),
        case("forked", "<main>;Object#forked;block in Object#forked"),
        case("unicode", "<main>;Object#unicode;Object#größe_計算"),
    ],
    burn: "Object#burn",
    spin: "Object#spin",
    deep: "Object#deep",
    recycled: &[
        ("renamed", "Up#TURN (up.rb)"),
        ("refiled", "block in <main> (TURN.rb)"),
        ("reclassed", "XTURN#run (up.rb)"),
    ],
    napping: "<main>;Object#napping",
    future: ["const int ruby_api_version[] = {9, 1, 0};", "it is Ruby 9.1"],
};

pub const PHP: Language = Language {
    name: "PHP",
    programs: ["SUITE_PHPS", "/usr/bin/php"],
    version: ["-r", "echo PHP_VERSION;"],
    script: "chains.php",
    jits: &[
        (
            "-dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M -dopcache.jit=tracing",
            "echo opcache_get_status()['jit']['on'] ? 'on' : '';",
        ),
        (
            "-dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M -dopcache.jit=function",
            "echo opcache_get_status()['jit']['on'] ? 'on' : '';",
        ),
    ],
    natives: &["array_map", "zend_call_function"],
    cases: &[
        case("plain", "{main};plain;Shop::open;Shop::sell;Shop::__call"),
        case("generator", "{main};generator;numbers"),
        case("callback", "{main};callback;array_map;zend_call_function;mapped"),
        Case { since: (8, 1), ..case("fiber", "zend_call_function;take_turns") },
        case("unicode", "{main};unicode;größe_計算"),
    ],
    burn: "burn",
    spin: "spin",
    deep: "deep",
    recycled: &[("refiled", "{main} (TURN.php)")],
    napping: "{main};napping",
    future: [
        r#"const char sent[] = "X-Powered-By: PHP/9.1.0"; void zend_execute(void) {} void execute_ex(void) {}"#,
        "it is PHP 9.1",
    ],
};

pub const PERL: Language = Language {
    name: "Perl",
    programs: ["SUITE_PERLS", "/usr/bin/perl"],
    version: ["-e", "printf '%vd', $^V"],
    script: "chains.pl",
    jits: &[],
    natives: &["Perl_call_sv"],
    cases: &[
        case(
            "plain",
            "(main);main::plain;Store::Shop::sell;Store::Shop::count;Store::Shop::__ANON__",
        ),
        case("callback", "(main);main::callback;Perl_call_sv;Store::Shop::FETCH"),
        case("sorted", "(main);main::sorted"),
        case("extension", "(main);main::extension;main::__ANON__"),
        case("compiling", "(main);main::compiling;Perl_call_sv"),
        case("thread", "Perl_call_sv"),
        case("forked", "(main);main::forked"),
        case("unicode", "(main);main::unicode;main::größe_計算"),
    ],
    burn: "main::burn",
    spin: "main::spin",
    deep: "main::deep",
    recycled: &[
        ("renamed", "main::TURN (up.pl)"),
        ("refiled", "(eval) (TURN.pl)"),
        ("reclassed", "XTURN::run (up.pl)"),
    ],
    napping: "(main);main::napping",
    future: ["const char PL_version = 98; void Perl_runops_standard(void) {}", "it is Perl 5.98"],
};
