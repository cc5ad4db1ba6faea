//! Builds the supervisor as a static binary, which the controller embeds and brings into any image.

use std::{env, path::PathBuf, process::Command};

fn main() {
    for input in ["build.rs", "Cargo.toml", "src/channel", "src/disk", "src/supervisor"] {
        println!("cargo::rerun-if-changed={input}");
    }
    // The nested build runs this script too.
    if env::var_os("CARGO_FEATURE_CONTROLLER").is_none() {
        return;
    }
    let variable = |name| env::var(name).unwrap_or_else(|_| panic!("cargo sets {name}"));
    let target = variable("TARGET");
    // A directory of its own, as the outer build holds the lock on its target directory.
    let directory = env::var_os("LEASEBOX_SUPERVISOR_TARGET_DIR")
        .map_or_else(|| PathBuf::from(variable("OUT_DIR")).join("target"), PathBuf::from);

    let mut cargo = Command::new(variable("CARGO"));
    cargo
        .args(["build", "--quiet", "--bin", "leasebox", "--profile", "supervisor", "--target", &target])
        .args(["--no-default-features", "--features", "supervisor", "--target-dir"])
        .arg(&directory)
        .env("CARGO_ENCODED_RUSTFLAGS", "-Ctarget-feature=+crt-static\x1f-Crelocation-model=static")
        .env_remove("CARGO_FEATURE_CONTROLLER")
        .env_remove("RUSTC_WORKSPACE_WRAPPER");
    assert!(cargo.status().expect("cargo runs").success(), "the supervisor did not build");

    let binary = directory.join(target).join("supervisor/leasebox");
    println!("cargo::rustc-env=LEASEBOX_SUPERVISOR={}", binary.display());
}
