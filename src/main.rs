#[cfg(feature = "controller")]
use leasebox::cli::main as run;
#[cfg(not(feature = "controller"))]
use leasebox::supervisor::main as run;

fn main() -> std::process::ExitCode {
    run()
}
