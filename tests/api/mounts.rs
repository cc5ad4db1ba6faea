//! Workdirs and skills.

use std::{
    fs,
    os::unix::fs::{MetadataExt, symlink},
    path::{Path, PathBuf},
    process::Command,
};

use sha2::{Digest, Sha256};

use crate::support::{Fault, Server, eventually, json, postgres::succeed};

#[test]
fn a_lease_creates_its_workdir_and_the_sandbox_sees_only_that() {
    let server = Server::start();
    let workspace = server.setup.workspace("alice");
    let name = if server.engine().is_podman() { "a:b=c d" } else { "a:b,c d" };
    let workdir = workspace.join("projects").join(name);
    let run = server.leased(json!({"workdir": format!("projects/{name}")}));
    fs::write(workspace.join("projects/beside"), "").unwrap();
    fs::write(workdir.join("in"), "from the host").unwrap();

    assert_eq!(run.output("cat in; printf 'from the sandbox' >out"), "from the host");
    assert_eq!(run.output("ls ~/workspace/projects"), format!("{name}\n"));
    let out = workdir.join("out");
    assert_eq!(
        (fs::read_to_string(&out).unwrap(), out.metadata().unwrap().uid()),
        ("from the sandbox".into(), 1000)
    );
}

#[test]
fn a_run_without_a_workdir_or_skills_mounts_and_creates_neither() {
    let server = Server::start();
    assert_eq!(server.leased(json!({})).output("ls -A ~"), "");
    assert!(!server.setup.state().join("skills/alice").exists());
}

#[test]
fn a_users_own_skills_are_mounted_read_only() {
    let server = Server::start();
    for user in ["alice", "bob"] {
        let skills = server.setup.state().join("skills").join(user);
        fs::create_dir_all(&skills).and_then(|()| fs::write(skills.join(user), "a skill")).unwrap();
        succeed(Command::new("chmod").args(["-R", "a+rwX"]).arg(skills));
    }
    let run = server.leased(json!({}));
    assert_eq!(run.output("ls ~/skills; cat ~/skills/alice"), "alice\na skill");
    assert!(run.sh("echo >~/skills/alice").output.contains("Read-only file system"));
}

#[test]
fn a_uid_that_is_no_plain_name_gets_a_hashed_directory() {
    let server = Server::start();
    let run = server.run().with_uid("../alice@example.com");
    run.lease(json!({"workdir": "project"})).ok();
    run.output("touch file");

    let directory = format!("uid-{}", hex::encode(Sha256::digest(&run.uid)));
    assert!(server.setup.workspace(&directory).join("project/file").exists());
    assert_eq!(server.container(&run).unwrap()["Config"]["Labels"]["leasebox.uid"], directory);
    assert_eq!(run.delete_sandbox().ok(), json!({"deleted": true}));
}

#[test]
fn no_segment_of_a_workdir_may_be_a_link() {
    let server = Server::start();
    let (workspace, outside) = (server.setup.workspace("alice"), server.setup.directory().join("outside"));
    for directory in
        [&outside.join("below"), &workspace.join("real"), &server.setup.data_root().join("shared/bob")]
    {
        fs::create_dir_all(directory).unwrap();
    }
    symlink(&outside, workspace.join("out")).unwrap();
    symlink("real", workspace.join("in")).unwrap();
    symlink(outside.join("absent"), workspace.join("real/dangling")).unwrap();
    symlink(&outside, server.setup.workspace("bob")).unwrap();

    for workdir in ["out", "out/below", "out/new", "in", "real/dangling"] {
        server.run().lease(json!({"workdir": workdir})).refused(400, "workdir_unsafe");
    }
    server.run().with_uid("bob").lease(json!({"workdir": "below"})).refused(400, "workdir_unsafe");
    assert_eq!(fs::read_dir(&outside).unwrap().count(), 1, "nothing was created through a link");
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn a_command_cannot_name_another_workdir_than_its_runs() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "first"}));
    server.leased(json!({"workdir": "second", "class": "lazy"}));
    run.exec(json!({"command": "true", "workdir": "first"})).outcome();
    run.exec(json!({"command": "true", "workdir": "second"})).refused(409, "workdir_mismatch");
}

#[test]
fn a_workdir_swapped_for_a_link_between_the_check_and_the_mount_runs_nothing() {
    // The second time the link is gone again before anybody could look at the path.
    for swap_back in [false, true] {
        let (server, proxy) = Server::setup().start_behind_proxy();
        let run = server.leased(json!({"workdir": "project", "class": "lazy"}));
        let workdir = server.setup.workspace("alice").join("project");
        let (aside, outside) = (workdir.with_file_name("aside"), server.setup.directory().join("outside"));
        succeed(Command::new("mkdir").arg("--mode=777").arg(&outside));

        let (start, started) =
            (proxy.inject(Fault::HoldRequest, "/start"), proxy.inject(Fault::HoldReply, "/start"));
        let command = run.send(json!({"command": "touch ran"}));
        start.wait_until_caught();
        let tainted = server.containers().remove(0);
        fs::rename(&workdir, &aside).and_then(|()| symlink(&outside, &workdir)).unwrap();
        drop(start);
        started.wait_until_caught();
        if swap_back {
            fs::remove_file(&workdir).and_then(|()| fs::rename(&aside, &workdir)).unwrap();
        }
        drop(started);

        let reply = command.reply();
        assert!(reply.status != 200 || workdir.join("ran").exists(), "{reply:?}");
        eventually("the container is removed", || !server.engine().exists(&tainted));
        assert!(!outside.join("ran").exists());
    }
}

/// A tmpfs of 64 MiB.
struct SmallDisk(PathBuf);

impl SmallDisk {
    fn mount(at: &Path) -> Self {
        fs::create_dir_all(at).unwrap();
        succeed(Command::new("mount").args(["-t", "tmpfs", "-o", "size=64m", "tmpfs"]).arg(at));
        Self(at.into())
    }
}

impl Drop for SmallDisk {
    fn drop(&mut self) {
        let _ = Command::new("umount").arg("--lazy").arg(&self.0).status();
    }
}

#[test]
fn a_full_disk_gives_clear_errors_and_all_recovers_when_there_is_room() {
    // The store shares the disk, as it does by default.
    let setup = Server::setup().set("SANDBOX_DATABASE_URL", "");
    let disk = SmallDisk::mount(&setup.state());
    let mut server = setup.start();
    let _unmounted_before_the_directory_goes = disk;
    let run = server.leased(json!({"workdir": "project"}));

    let outcome = run.sh("cat /dev/zero >fill");
    assert!(outcome.output.contains("No space left on device"), "{outcome:?}");
    let refused =
        (0..200).map(|_| server.run().lease(json!({"class": "lazy"}))).find(|reply| reply.status != 200);
    let detail = refused.expect("the store runs out of room").refused(503, "database_unavailable");
    assert!(detail.contains("full"), "{detail}");
    assert_eq!(run.sh("rm fill").sandbox_id, outcome.sandbox_id, "the command that makes room still runs");

    run.lease(json!({})).ok();
    assert_eq!(server.leased(json!({"workdir": "other"})).output("echo ok | tee file"), "ok\n");
    server.restart();
    assert_eq!(run.sh("true").sandbox_id, outcome.sandbox_id);
    server.get("/healthz").ok();
}
