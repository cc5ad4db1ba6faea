//! The file routes, through the HTTP API alone.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpStream},
};

use crate::support::*;

fn route(run: &Run, rest: &str, path: &str) -> String {
    let path = serde_urlencoded::to_string([("path", path)]).unwrap();
    let (rest, options) = rest.split_once('?').unwrap_or((rest, ""));
    run.path(&format!("/files{rest}?{}&{path}&{options}", run.query()))
}

fn get(run: &Run, rest: &str, path: &str) -> Reply {
    run.api.get(&route(run, rest, path))
}

fn put(run: &Run, rest: &str, path: &str, content: &[u8]) -> Reply {
    run.api.send("PUT", &route(run, rest, path), content)
}

fn remove(run: &Run, rest: &str, path: &str) -> Reply {
    run.api.delete(&route(run, rest, path))
}

#[track_caller]
fn read(run: &Run, path: &str) -> Vec<u8> {
    let reply = get(run, "", path);
    assert_eq!(reply.status, 200, "{reply:?}");
    reply.body
}

/// Sends a request's head, and leaves the rest to the test.
pub fn begin(api: &Api, method: &str, route: &str, headers: &str) -> TcpStream {
    let mut connection = TcpStream::connect(api.url.trim_start_matches("http://")).unwrap();
    connection.set_read_timeout(Some(std::time::Duration::from_secs(60))).unwrap();
    let token = api.token.as_ref().unwrap();
    write!(
        connection,
        "{method} {route} HTTP/1.1\r\nhost: test\r\nauthorization: Bearer {token}\r\n{headers}\r\n"
    )
    .unwrap();
    connection
}

pub fn head(connection: &mut impl Read) -> String {
    let mut head = Vec::new();
    while !head.ends_with(b"\r\n\r\n") {
        let mut byte = [0];
        connection.read_exact(&mut byte).unwrap();
        head.extend(byte);
    }
    String::from_utf8(head).unwrap()
}

fn begin_upload(run: &Run, path: &str, length: u64) -> TcpStream {
    begin(&run.api, "PUT", &route(run, "", path), &format!("content-length: {length}\r\n"))
}

fn clerks(run: &Run) -> usize {
    run.processes().iter().filter(|line| line.contains(" file {")).count()
}

pub fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
    bytes
}

#[test]
fn what_is_written_is_read_back_exactly_on_every_mount_and_image() {
    let service = Service::start();
    for class in ["default", "busybox"] {
        let run = service.leased(json!({"class": class, "workdir": unique("work")}));
        for (path, length) in [("/tmp/a/b/empty", 0), ("~x/é 你&?.bin", 65_536), ("/home/user/big", 3 << 20)]
        {
            let content = noise(length);
            assert_eq!(put(&run, "", path, &content).ok()["size"], length);
            assert!(read(&run, path) == content, "{path}");
            assert_eq!(
                run.output(&format!(
                    "stat -c '%s %a %u' './{path}' 2>/dev/null || stat -c '%s %a %u' '{path}'"
                )),
                format!("{length} 644 {}", run.output("id -u"))
            );
        }
    }
}

#[test]
fn a_write_keeps_the_mode_and_goes_through_a_link() {
    let service = Service::start();
    let run = service.leased(json!({}));
    put(&run, "?mode=750", "bin/tool", b"old").ok();
    run.output("ln -s bin/tool link; ln -s new/file dangling");
    assert_eq!(put(&run, "", "link", b"echo new").ok()["mode"], "750");
    put(&run, "", "dangling", b"made").ok();
    assert_eq!(run.output("./link; readlink link; cat new/file; ls -A bin"), "new\nbin/tool\nmadetool\n");
}

#[test]
fn each_refusal_names_its_cause() {
    let service = Service::start();
    let run = service.leased(json!({"class": "small"}));
    run.output(
        "mkfifo pipe; echo x >secret; chmod 0 secret; mkdir -p dir/sub; ln -s loop loop; echo old >/tmp/f",
    );
    for (path, status, reason) in [
        ("pipe", 400, "not_regular_file"),
        ("/dev/zero", 400, "not_regular_file"),
        ("dir", 400, "is_directory"),
        ("secret", 403, "file_forbidden"),
        ("/tmp/f/below", 400, "not_directory"),
        ("loop", 400, "invalid_request"),
        ("", 400, "invalid_request"),
        ("a\0b", 400, "invalid_request"),
        (&"n".repeat(256), 400, "invalid_request"),
    ] {
        get(&run, "", path).refused(status, reason);
        put(&run, "", path, b"x").refused(status, reason);
    }
    for rest in ["", "/stat", "/list", "/tree"] {
        get(&run, rest, "missing").refused(404, "file_not_found");
    }
    get(&run, "/tree", ".").refused(403, "file_forbidden");
    put(&run, "", "new/", b"x").refused(400, "is_directory");
    put(&run, "?mode=4755", "new", b"x").refused(400, "invalid_request");
    put(&run, "", "/usr/new", &noise(8 << 20)).refused(403, "file_forbidden");
    assert!(put(&run, "", "/tmp/f", &noise(24 << 20)).refused(507, "disk_full").contains("full"));
    assert_eq!(run.output("cat /tmp/f; ls -A /tmp"), "old\nf\n");
}

#[test]
fn only_the_holder_of_a_live_lease_reaches_files() {
    let service = Service::start();
    let run = service.leased(json!({}));
    put(&run, "", "f", b"x").ok();
    get(&run.with_owner("other"), "", "f").refused(409, "owner_changed");
    put(&run.with_uid("other"), "", "f", b"y").refused(409, "uid_mismatch");
    get(&run, "?sandbox_id=another", "f").refused(409, "command_lost");
    run.release().ok();
    get(&run, "", "f").refused(409, "run_terminal");
}

#[test]
fn a_file_call_sees_no_more_than_a_command() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let outside = tempfile::NamedTempFile::new_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
    run.output(&format!("ln -s {} link", outside.path().display()));
    get(&run, "", "link").refused(404, "file_not_found");
    for path in ["/proc/1/environ", "/proc/1/mem"] {
        let by_command = run.sh(&format!("cat {path} >/dev/null")).exit_code == 0;
        assert!(by_command || get(&run, "", path).status >= 400, "{path}");
    }
    let environment = String::from_utf8(read(&run, "/proc/self/environ")).unwrap();
    assert!(environment.contains("PATH=") && !environment.contains("SECRET"), "{environment}");
}

#[test]
fn a_directory_is_listed_in_order_a_page_at_a_time() {
    let service = Service::start();
    let run = service.leased(json!({}));
    run.output("mkdir -p d/sub many; printf abc >d/f; ln -s f d/link; mkfifo d/pipe; touch -d @1000 d/f; cd many; seq 10000 20001 | xargs touch");
    let listed = items(&get(&run, "/list", "d").ok()["items"]);
    let kinds: Vec<_> =
        listed.iter().map(|it| format!("{} {}", text(&it["name"]), text(&it["type"]))).collect();
    assert_eq!(kinds, ["f file", "link symlink", "pipe other", "sub directory"]);
    assert_eq!(
        get(&run, "/stat", "d/link").ok(),
        json!({"name": "link", "type": "file", "size": 3, "mode": "644", "modified": 1000})
    );
    let first = get(&run, "/list", "many").ok();
    assert_eq!((items(&first["items"]).len(), &first["next"]), (10_000, &json!("19999")));
    let second = get(&run, "/list?after=19999", "many").ok();
    assert_eq!((items(&second["items"]).len(), &second["next"]), (2, &Value::Null));
}

#[test]
fn removal_takes_what_was_named_and_no_more() {
    let service = Service::start();
    let run = service.leased(json!({}));
    run.output("cd /tmp; mkdir -p d/sub kept; touch kept/f; ln -s ../kept d/link; ln -s kept link");
    remove(&run, "", "/tmp/d").refused(409, "directory_not_empty");
    remove(&run, "?recursive=true", "/tmp/d").ok();
    remove(&run, "?recursive=true", "/tmp/link/").ok();
    remove(&run, "?recursive=true", "/tmp").refused(403, "file_forbidden");
    remove(&run, "", "/tmp/d").refused(404, "file_not_found");
    assert_eq!(run.output("find /tmp"), "/tmp\n/tmp/kept\n/tmp/kept/f\n");
}

#[test]
fn a_broken_upload_leaves_the_old_file_and_nothing_else() {
    let service = Service::start();
    let run = service.leased(json!({}));
    put(&run, "", "/tmp/f", b"old").ok();
    for path in ["/tmp/f", "/tmp/new/parents/f"] {
        let mut upload = begin_upload(&run, path, 4 << 20);
        upload.write_all(&noise(2 << 20)).unwrap();
        eventually("the upload is under way", || clerks(&run) == 1);
        assert_eq!(read(&run, "/tmp/f"), b"old");
        upload.shutdown(Shutdown::Both).unwrap();
        eventually("the upload is given up", || clerks(&run) == 0);
        assert_eq!(run.output("cat /tmp/f; ls -A /tmp"), "oldf\n");
    }
}

#[test]
fn a_broken_download_does_not_look_whole() {
    let service = Service::start();
    let run = service.leased(json!({}));
    for (rest, path) in [("", "d/f"), ("/tree", "d")] {
        run.output("mkdir -p d; truncate -s 1G d/f");
        let mut download = begin(&run.api, "GET", &route(&run, rest, path), "");
        let head = head(&mut download);
        // A stalled reader holds up nothing else.
        run.output(": >d/f");
        let mut body = Vec::new();
        let _ = download.read_to_end(&mut body);
        assert!(head.contains("content-length: 1073741824") || head.contains("chunked"), "{head}");
        assert!(body.len() < 1 << 30 && !body.ends_with(b"\r\n0\r\n\r\n"));
    }
}

#[test]
fn an_upload_ends_with_the_lease() {
    let service = Service::start();
    let terms = json!({"workdir": unique("work")});
    let run = service.leased(terms.clone());
    let mut upload = begin_upload(&run, "f", 2);
    upload.write_all(b"a").unwrap();
    eventually("the upload is under way", || clerks(&run) == 1);
    run.release().ok();
    assert!(head(&mut upload).starts_with("HTTP/1.1 409"));
    get(&service.leased(terms), "/stat", "f").refused(404, "file_not_found");
}

#[test]
fn many_calls_at_once_take_turns() {
    let service = Service::start();
    let run = service.leased(json!({"class": "small"}));
    let writers = Vec::from_iter((0..40).map(|n| {
        let run = run.clone();
        background(move || put(&run, "", &format!("a/b/{n}"), b"x").ok())
    }));
    writers.into_iter().for_each(|writer| drop(writer.join()));
    assert_eq!(run.output("cat a/b/* | wc -c"), "40\n");
}

#[test]
fn a_tree_keeps_its_shape_through_tar() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let long = "n".repeat(200);
    run.output(&format!(
        "mkdir -p a/empty a/{long}; cd a; echo 1 >{long}/{long}; echo 2 >$'\\xff\\n'; echo 3 >x; chmod 755 x
         ln -s /etc/passwd out; ln -s {long}/{long} far; ln x hard; tar -cf ../gnu.tar .; tar --posix -cf ../pax.tar ."
    ));
    let shape = |directory| {
        run.output(&format!(
            "cd {directory}; find . -printf '%p %y %m %l\\n' -type f -printf '%Ts ' -exec cat {{}} ';' | sort"
        ))
    };
    for (copy, archive) in
        [("b", get(&run, "/tree", "a").body), ("c", read(&run, "gnu.tar")), ("d", read(&run, "pax.tar"))]
    {
        assert_eq!(put(&run, "/tree", copy, &archive).ok()["files"], 6);
        assert_eq!(shape(copy), shape("a"));
        put(&run, "/tree", "cut", &archive[..1024]).refused(400, "invalid_request");
    }
    put(&run, "/tree", "junk", &noise(4096)).refused(400, "invalid_request");
}
