fn main() -> std::process::ExitCode {
    shellphone_client::main()
}
