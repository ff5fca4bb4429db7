fn main() -> std::process::ExitCode {
    shellphone_daemon::main()
}
