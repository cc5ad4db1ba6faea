//! `leasebox cp`, against any deployment.

use std::{
    fs,
    os::unix::fs::{PermissionsExt, symlink},
    path::Path,
    process::Command,
};

use tempfile::TempDir;

use crate::support::*;

/// The binary as a client of `api`.
pub fn leasebox(api: &Api, args: &[&str]) -> Command {
    let mut command = tethered(env!("CARGO_BIN_EXE_leasebox"));
    command
        .args(args)
        .env("SANDBOX_RUNNER_URL", &api.url)
        .env("SANDBOX_RUNNER_TOKEN", api.token.as_ref().unwrap());
    command
}

/// What it says on stderr, as a success or a failure. `@` stands for the run.
fn cp(run: &Run, here: &Path, from: &str, to: &str) -> Result<String, String> {
    let [from, to] = [from, to].map(|word| word.replace('@', &run.id));
    let output = leasebox(&run.api, &["cp", &from, &to]).current_dir(here).output().unwrap();
    let said = String::from_utf8(output.stderr).unwrap();
    if output.status.success() { Ok(said) } else { Err(said) }
}

#[test]
fn copies_land_where_cp_would_put_them() {
    let (service, directory) = (Service::start(), TempDir::new().unwrap());
    let (run, here) = (service.leased(json!({})), directory.path());
    fs::create_dir_all(here.join("src/empty")).unwrap();
    fs::write(here.join("src/tool"), "echo hi").unwrap();
    fs::set_permissions(here.join("src/tool"), fs::Permissions::from_mode(0o755)).unwrap();
    symlink("tool", here.join("src/link")).unwrap();

    for (from, to) in
        [("src", "@:"), ("src", "@:new"), ("src/.", "@:/tmp"), ("src/tool", "@:bin/"), ("src/link", "@:a/b")]
    {
        assert_eq!(cp(&run, here, from, to), Ok(String::new()), "{from} {to}");
    }
    assert_eq!(
        run.output("src/link; new/tool; /tmp/tool; bin/tool; a/b; ls -d new/empty"),
        "hi\n".repeat(5) + "new/empty\n"
    );

    for (from, to, made) in [
        ("@:new", ".", "new/link"),
        ("@:new", "renamed", "renamed/tool"),
        ("@:new/.", "src/empty", "src/empty/tool"),
        ("@:a/b", "out/", "out/b"),
        ("sandbox/@:a/b", "./c:d", "c:d"),
    ] {
        assert_eq!(cp(&run, here, from, to), Ok(String::new()), "{from} {to}");
        assert_eq!(fs::read_to_string(here.join(made)).unwrap(), "echo hi");
        assert_ne!(fs::metadata(here.join(made)).unwrap().permissions().mode() & 0o100, 0);
    }

    for (from, to, cause) in [
        ("@:missing", "x", "no such file"),
        ("missing", "@:x", "No such file"),
        ("src", "@:/usr", "read-only"),
        ("src", "x", "RUN:PATH"),
    ] {
        let said = cp(&run, here, from, to).unwrap_err();
        assert!(said.contains(cause) && !here.join("x").exists(), "{said}");
    }
}

#[test]
fn a_tree_copied_out_writes_nothing_outside_its_destination() {
    let (service, directory) = (Service::start(), TempDir::new().unwrap());
    let (run, here) = (service.leased(json!({})), directory.path());
    fs::create_dir(here.join("outside")).unwrap();
    run.output("mkdir d; cd d; ln -s ../outside up; ln -s /tmp $'abs\\e'; mkfifo pipe; echo 1 >f");
    let said = cp(&run, here, "@:d", "copy").unwrap();
    assert!(said.lines().count() == 3 && said.contains(r"abs\u{1b}"), "{said}");
    assert_eq!(fs::read_dir(here.join("copy")).unwrap().count(), 1);

    symlink("../outside", here.join("copy/sub")).unwrap();
    run.output("mkdir d/sub; echo 1 >d/sub/f");
    cp(&run, here, "@:d/.", "copy").unwrap_err();
    cp(&run, here, "@:d/sub", "copy").unwrap_err();
    assert_eq!(fs::read_dir(here.join("outside")).unwrap().count(), 0);
}

#[test]
fn a_file_far_larger_than_memory_goes_each_way() {
    let (service, directory) = (Service::start(), TempDir::new().unwrap());
    // The sandbox has 64 MiB.
    let (run, here) =
        (service.leased(json!({"class": "small", "workdir": unique("work")})), directory.path());
    fs::File::create(here.join("big")).unwrap().set_len(256 << 20).unwrap();
    cp(&run, here, "big", "@:big").unwrap();
    assert_eq!(run.output("stat -c %s big"), "268435456\n");
    cp(&run, here, "@:big", "back").unwrap();
    assert_eq!(fs::metadata(here.join("back")).unwrap().len(), 256 << 20);
    run.output("rm big");
    if let Service::Own(server) = &service {
        assert!(server.peak_memory() < 100, "{} MiB", server.peak_memory());
    }
}
