fn main() -> std::process::ExitCode {
    pilotlight::cli::main()
}
