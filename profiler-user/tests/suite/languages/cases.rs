//! What each language's script does, and so what its stacks must be.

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
    /// Arguments that make it print its version, which is the first that it prints.
    pub version: &'static [&'static str],
    pub script: &'static str,
    /// A script that gets the program and the source, and prints the arguments that run that.
    pub prepare: &'static str,
    /// What stands before and after the name of each of the script's functions.
    pub around: [&'static str; 2],
    /// Options or variables that choose a compiler, and arguments that then print `on` if it has that one.
    pub jits: &'static [(&'static str, &'static [&'static str])],
    pub natives: &'static [&'static str],
    pub cases: &'static [Case],
    /// What some of its functions are called.
    pub burn: &'static str,
    pub spin: &'static str,
    /// All chains that `burn` can have under it.
    pub under_burn: &'static [&'static str],
    pub deep: &'static str,
    /// Shapes that free each function and make another, and its frame. TURN is the thread's name.
    pub recycled: &'static [(&'static str, &'static str)],
    pub napping: &'static str,
    /// C that makes a program look like a version that is yet to come, and what is said of that.
    pub future: [&'static str; 2],
}

const AS_IT_IS: &str = r#"echo "$2""#;

pub const RUBY: Language = Language {
    name: "Ruby",
    programs: ["SUITE_RUBIES", "/usr/bin/ruby"],
    version: &["-v"],
    script: "chains.rb",
    // A guest has no compiler.
    prepare: r#"cp /opt/built/crossing.so . 2>/dev/null || cc -shared -fPIC "${2%/*}/crossing.c" -o crossing.so; echo "$2""#,
    around: ["", " (chains.rb)"],
    jits: &[("--yjit --yjit-call-threshold=1", &["-e", "print 'on' if RubyVM::YJIT.enabled?"])],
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
    under_burn: &["", ";Object#spin", ";Object#cpu_ms", ";Object#call_thread"],
    deep: "Object#deep",
    recycled: &[
        ("renamed", "Up#TURN (up.rb)"),
        ("refiled", "block in <main> (TURN.rb)"),
        ("reclassed", "XTURN#run (up.rb)"),
    ],
    napping: "<main>;Object#napping",
    future: ["const int ruby_api_version[] = {9, 1, 0};", "it is Ruby 9.1"],
};

const HAS_PHP_JIT: &[&str] = &["-r", "echo opcache_get_status()['jit']['on'] ? 'on' : '';"];

pub const PHP: Language = Language {
    name: "PHP",
    programs: ["SUITE_PHPS", "/usr/bin/php"],
    version: &["-v"],
    script: "chains.php",
    prepare: AS_IT_IS,
    around: ["", " (chains.php)"],
    jits: &[
        (
            "-dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M -dopcache.jit=tracing",
            HAS_PHP_JIT,
        ),
        (
            "-dzend_extension=opcache -dopcache.enable_cli=1 -dopcache.jit_buffer_size=16M -dopcache.jit=function",
            HAS_PHP_JIT,
        ),
    ],
    natives: &["array_map", "zend_call_function"],
    cases: &[
        case("plain", "{main};plain;Shop::open;Shop::sellOne;Shop::__call"),
        case("generator", "{main};generator;numbers"),
        case("delegating", "{main};delegating;[unknown];delegated"),
        case("callback", "{main};callback;array_map;zend_call_function;mapped"),
        Case { since: (8, 1), ..case("fiber", "zend_call_function;take_turns") },
        case("unicode", "{main};unicode;größe_計算"),
    ],
    burn: "burn",
    spin: "spin",
    under_burn: &["", ";spin", ";cpu_ms", ";call_thread"],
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
    version: &["-v"],
    script: "chains.pl",
    prepare: AS_IT_IS,
    around: ["", " (chains.pl)"],
    jits: &[],
    natives: &["Perl_call_sv"],
    cases: &[
        case(
            "plain",
            "(main);main::plain;Store::Shop::sell;Store::Shop::count;Store::Shop::__ANON__",
        ),
        case("callback", "(main);main::callback;Perl_call_sv;Store::Shop::FETCH"),
        case("sorted", "(main);main::sorted"),
        case("ordered", "(main);main::ordered;Perl_call_sv;Store::Shop::FETCH"),
        case("extension", "(main);main::extension;main::__ANON__"),
        case("compiling", "(main);main::compiling;Perl_call_sv"),
        case("thread", "Perl_call_sv;main::__ANON__"),
        case("forked", "(main);main::forked"),
        case("unicode", "(main);main::unicode;main::größe_計算"),
    ],
    burn: "main::burn",
    spin: "main::spin",
    under_burn: &["", ";main::spin", ";main::call_thread"],
    deep: "main::deep",
    recycled: &[
        ("renamed", "main::TURN (up.pl)"),
        ("refiled", "(eval) (TURN.pl)"),
        ("reclassed", "XTURN::run (up.pl)"),
    ],
    napping: "(main);main::napping",
    future: ["const char PL_version = 98; void Perl_runops_standard(void) {}", "it is Perl 5.98"],
};

pub const DOTNET: Language = Language {
    name: ".NET",
    programs: ["SUITE_DOTNETS", "dotnet"],
    version: &["--list-runtimes"],
    script: "Chains.cs",
    prepare: r#"
        runtime=$(ls -d "${1%/*}"/shared/Microsoft.NETCore.App/*)
        DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 "$SUITE_DOTNET_SDK/dotnet" "$SUITE_DOTNET_SDK"/sdk/*/Roslyn/bincore/csc.dll \
            -nologo -optimize -unsafe -warnaserror -out:Chains.dll "$2" \
            -r:"$runtime"/System.Private.CoreLib.dll -r:"$runtime"/System.Runtime.dll -r:"$runtime"/System.Console.dll
        printf '{"runtimeOptions": {"framework": {"name": "Microsoft.NETCore.App", "version": "%s"},
            "configProperties": {"System.Globalization.Invariant": true}}}' "${runtime##*/}" >Chains.runtimeconfig.json
        echo Chains.dll"#,
    around: ["Example.Chains", "_[j]"],
    jits: &[("DOTNET_TieredCompilation=0", &[]), ("DOTNET_ReadyToRun=0", &[])],
    natives: &[
        "qsort_r",
        "Example.Native.Compare_[j]",
        "System.Collections.Generic.List`1.TrueForAll_[j]",
    ],
    cases: &[
        case("plain", ".Main;.Plain;+Shop`1.Sell;+Shop`1.Count"),
        case("callback", ".Main;.Callback;qsort_r;Example.Native.Compare_[j]"),
        case(
            "library",
            ".Main;.Library;System.Collections.Generic.List`1.TrueForAll_[j];+<>c__DisplayClass9_0.<Library>b__0",
        ),
        case("async", ".SellAsync"),
        case("caught", ".Main;.Caught;.Caught"),
        case("unicode", ".Main;.Unicode;.Größe計算"),
    ],
    burn: ".Burn",
    spin: ".Spin",
    under_burn: &["", ";.Spin", ";.Spin;.Relay", ";.Spin;.Relay;.Step"],
    deep: "",
    recycled: &[("Renamed", "TURN_[j]")],
    napping: ".Main;.Napping",
    future: [
        r#"void *g_dacTable; const char id[] = "@(#)Version 99.0";"#,
        "it is a .NET 99 that does not describe itself",
    ],
};

pub const ERLANG: Language = Language {
    name: "Erlang/OTP",
    programs: ["SUITE_ERLANGS", "/usr/bin/erl"],
    version: &[
        "-noshell",
        "-eval",
        r#"io:format("~s.0.", [erlang:system_info(otp_release)]), halt()."#,
    ],
    script: "chains.erl",
    prepare: r#""$1"c -Wall -Werror "$2"; echo +S1 +sbwt none -noshell -run chains main"#,
    around: ["chains:", " (chains.erl)"],
    jits: &[],
    natives: &["lists:map/2 (lists.erl)", "Store.Shop.sell/1 (made.erl)"],
    cases: &[
        case("plain", "main/1;run/1;plain/1;sell/1"),
        case("library", "main/1;run/1;library/1;lists:map/2 (lists.erl);-library/1-fun-0-/1"),
        case("spawned", "-spawned/1-fun-0-/1"),
        case("elixir", "main/1;run/1;load_and_run/4;Store.Shop.sell/1 (made.erl)"),
        case("unicode", "main/1;run/1;unicode/1;größe_計算/1"),
    ],
    burn: "burn/2",
    spin: "spin/2",
    under_burn: &[
        "",
        ";until/2",
        ";until/2;cpu_ms/0",
        ";until/2;spin/2",
        ";until/2;spin/2;relay/1",
        ";until/2;spin/2;relay/1;step/1",
        ";until/2;spin/2;leave_words/1",
        ";until/2;spin/2;leave_words/1;step/1",
    ],
    deep: "deep/2",
    recycled: &[("renamed", "up:TURN/1 (made.erl)")],
    napping: "",
    future: [
        r#"const char banner[] = "Erlang/OTP 99 [erts-"; void enif_make_atom(void) {}"#,
        "it is Erlang/OTP 99",
    ],
};

pub const LUA: Language = Language {
    name: "LuaJIT",
    programs: ["SUITE_LUAJITS", "/usr/bin/luajit"],
    version: &["-v"],
    script: "chains.lua",
    prepare: AS_IT_IS,
    around: ["", " (chains.lua)"],
    jits: &[("-joff", &[])],
    natives: &["qsort_r"],
    cases: &[
        case("plain", "main chunk;plain;sell;index"),
        case("callback", "main chunk;callback;replace"),
        case("foreign", "main chunk;foreign;qsort_r;compare"),
        case("fiber", "main chunk;fiber;take_turns"),
    ],
    burn: "burn",
    spin: "spin",
    under_burn: &["", ";spin", ";call_thread"],
    deep: "deep",
    recycled: &[("refiled", "main chunk (TURN.lua)")],
    napping: "main chunk;napping",
    future: ["void luaJIT_setmode(void) {}", "it is a LuaJIT other than 2.1"],
};
