use std::{fs, os::unix::fs::PermissionsExt, thread};

use anyhow::Result;
use clap::{Args, Command, FromArgMatches};
use tempfile::TempDir;

use super::*;
use crate::model::{ByteSize, Millicores, NetworkMode};

const SECRET: &str = "hunter2-hunter2-hunter2-hunter2-hunter2";
const HEAD: &str = "apiVersion: leasebox.dev/v1alpha1\nkind: SandboxClass\n";

/// Parses flags, whatever variables the tests were started with.
fn parse<A: Args + FromArgMatches>(flags: &[&str]) -> A {
    let command = A::augment_args(Command::new("test").no_binary_name(true)).mut_args(|arg| arg.env(None));
    A::from_arg_matches(&command.try_get_matches_from(flags).unwrap()).unwrap()
}

fn resolve(flags: &[&str]) -> Result<Settings> {
    parse::<ServeArgs>(flags).resolve()
}

fn refusal(result: Result<Settings>) -> String {
    format!("{:#}", result.err().expect("a refusal"))
}

fn with_classes(yaml: &str, flags: &[&str]) -> Result<Settings> {
    let dir = TempDir::new().unwrap();
    let file = dir.path().join("classes.yaml");
    fs::write(&file, yaml).unwrap();
    resolve(&[&["--classes", file.to_str().unwrap()], flags].concat())
}

fn flags() -> Vec<clap::Arg> {
    ServeArgs::augment_args(Command::new("test")).get_arguments().cloned().collect()
}

#[test]
fn an_empty_value_counts_as_unset() {
    let empty: Vec<_> = flags().iter().map(|flag| format!("--{}= ", flag.get_long().unwrap())).collect();
    let settings = resolve(&empty.iter().map(String::as_str).collect::<Vec<_>>()).unwrap();
    assert_eq!(*settings.classes.default_class(), Default::default());
    assert_eq!(settings.listen.to_string(), "127.0.0.1:8090");
    assert_eq!((settings.max_containers, settings.max_execs, settings.grace.as_secs()), (32, 8, 300));
    assert!(settings.token.is_none() && settings.attached.is_none() && !settings.remove_on_stop);
    assert_eq!(settings.data_root, settings.state_dir.join("data"));
}

#[test]
fn values_are_read_as_people_type_them() {
    let digest = "AB".repeat(32);
    let settings = resolve(&[
        "--network= Bridge\r",
        "--cpus=0.5",
        "--memory-bytes=536870912",
        "--log-format=JSON",
        "--remove-on-stop",
        "--socket=unix:///run/podman.sock",
        "--data-mount=/srv//a/./b/../c/",
        "--postgres-url=postgresql+asyncpg://db/app",
        &format!("--token={SECRET}\n"),
        &format!("--image-digest={digest}"),
    ])
    .unwrap();
    let class = settings.classes.default_class();
    assert_eq!(class.network.mode, NetworkMode::Bridge);
    assert_eq!((class.resources.cpu, class.resources.memory), (Millicores(500), ByteSize(512 << 20)));
    assert_eq!(class.image_digest, Some(format!("sha256:{}", digest.to_lowercase())));
    assert!(settings.json_logs && settings.remove_on_stop);
    assert_eq!(settings.engine_socket.to_str(), Some("/run/podman.sock"));
    assert_eq!(settings.data_root.to_str(), Some("/srv/a/c"));
    assert_eq!(settings.attached.unwrap().url, "postgres://db/app");
    assert_eq!(settings.token.unwrap(), SECRET);
}

#[test]
fn a_bad_value_names_its_setting() {
    #[rustfmt::skip]
    let bad = [
        ("--listen", "8090"), ("--prefix", "a/b"), ("--socket", "tcp://engine"), ("--network", "host"),
        ("--uid", "0"), ("--gid", "-1"), ("--memory-bytes", "0"), ("--cpus", "1,5"), ("--pids-limit", "0"),
        ("--image-digest", "abc"), ("--host-data-dir", "data"), ("--max-execs", "0"),
        ("--remove-on-stop", "maybe"), ("--classes", "/no/such/file"), ("--database-url", "sqlite::memory:"),
    ];
    for (flag, value) in bad {
        assert!(refusal(resolve(&[&format!("{flag}={value}")])).starts_with(flag), "{flag}");
    }
}

#[test]
fn no_secret_is_repeated() {
    for flag in ["--token", "--database-url", "--postgres-url"] {
        let args: ServeArgs = parse(&[flag, "mysql://u:hunter2@db"]);
        assert!(!format!("{args:?}").contains("hunter2"));
        assert!(!refusal(args.resolve()).contains("hunter2"));
    }
}

#[test]
fn attaching_needs_a_configured_token() {
    assert!(refusal(resolve(&["--postgres-url=postgres://db/app"])).contains("SANDBOX_RUNNER_TOKEN"));
}

#[test]
fn production_refuses_each_unpinned_class() {
    let digest = format!("--image-digest={}", "a".repeat(64));
    let pinned = ["--environment=Production", &digest];
    assert!(refusal(resolve(&pinned[..1])).contains("class default"));
    assert!(with_classes(&format!("{HEAD}metadata: {{name: same}}"), &pinned).unwrap().production);
    let other = format!("{HEAD}metadata: {{name: other}}\nspec: {{image: other}}");
    assert!(refusal(with_classes(&other, &pinned)).contains("class other"));
}

#[test]
fn racing_servers_agree_on_one_private_token() {
    let dir = TempDir::new().unwrap();
    let state = dir.path().join("state");
    let settings = resolve(&["--state-dir", state.to_str().unwrap()]).unwrap();
    assert!(!state.exists());
    let tokens = thread::scope(|scope| {
        [(); 8].map(|()| scope.spawn(|| settings.ensure_token().unwrap())).map(|racer| racer.join().unwrap())
    });
    assert!(tokens.iter().all(|token| *token == tokens[0] && token.len() == 64));
    let mode = |path: &Path| fs::metadata(path).unwrap().permissions().mode() & 0o777;
    assert_eq!((mode(&state), mode(&state.join("token"))), (0o700, 0o600));
    assert_eq!(fs::read_dir(&state).unwrap().count(), 1);

    fs::write(state.join("token"), format!("\u{feff}{SECRET}\r\n")).unwrap();
    assert_eq!(settings.ensure_token().unwrap(), SECRET);
}

#[test]
fn a_stored_token_is_sent_to_this_machine_only() {
    let dir = TempDir::new().unwrap();
    fs::write(dir.path().join("token"), SECRET).unwrap();
    let token = |server| {
        let args: ClientArgs = parse(&["--state-dir", dir.path().to_str().unwrap(), "--server", server]);
        args.token_for(&args.url().unwrap()).unwrap()
    };
    for local in ["", "localhost:1", "http://[::1]:1/"] {
        assert_eq!(token(local).as_deref(), Some(SECRET), "{local}");
    }
    assert_eq!(token("https://leasebox.example"), None);
}

#[test]
fn a_client_follows_the_listening_port_unless_it_has_a_url() {
    let url = |flag| parse::<ClientArgs>(&["--listen=0.0.0.0:9", flag]).url().map(|url| url.to_string());
    assert_eq!(url("--server=").unwrap(), "http://127.0.0.1:9/");
    assert_eq!(url("--server=HTTPS://box/api").unwrap(), "https://box/api");
    for bad in ["--server=ftp://box", "--server=http://u:p@box", "--server=box:port", "--server=http://"] {
        assert!(url(bad).is_err(), "{bad}");
    }
}

#[test]
fn a_document_named_default_refines_the_others_however_the_file_was_saved() {
    let yaml = format!(
        "# ours\n---\n{HEAD}metadata: {{name: big}}\nspec: {{resources: {{cpu: 2}}}}\n---\n\
         {HEAD}metadata: {{name: default, labels: {{a: b}}}}\nspec: {{resources: {{memory: 2Gi}}}}\n---\n"
    );
    for yaml in [format!("\u{feff}{}", yaml.replace('\n', "\r\n")), yaml] {
        let classes = with_classes(&yaml, &["--pids-limit=99"]).unwrap().classes;
        let big = classes.get(&"big".parse().unwrap()).unwrap().resources;
        assert_eq!((big.cpu, big.memory, big.pids), (Millicores(2000), ByteSize(2 << 30), 99));
        assert_eq!(classes.default_class().resources.cpu, Millicores(1000));
    }
}

#[test]
fn a_bad_class_is_refused_with_its_file_line_and_field() {
    let named = format!("{HEAD}metadata: {{name: a}}\n");
    let cases = [
        (format!("{named}spec:\n  resources:\n    memroy: 1Gi\n"), "line 6", "memroy"),
        (format!("{named}spec:\n  resources:\n    memory: 1GB\n"), "line 6", "memory"),
        (format!("{named}spec:\n  resources: {{pids: 0}}\n"), "line 3", "resources.pids"),
        (format!("{named}sepc: {{}}\n"), "line 4", "sepc"),
        (format!("{named}---\n{named}"), "line 7", "already defined on line 3"),
        (named.replace("v1alpha1", "v9"), "line 1", "apiVersion"),
        (named.replace("SandboxClass", "Pod"), "line 2", "kind"),
        (named.replace("name: a", "name: A_"), "line 3", "class name"),
        ("#".repeat(2 << 20), "larger than", "1024 KiB"),
    ];
    for (yaml, place, cause) in cases {
        let message = refusal(with_classes(&yaml, &[]));
        assert!(["classes.yaml", place, cause].iter().all(|part| message.contains(part)), "{message}");
    }
}

#[test]
fn the_manual_lists_every_setting() {
    let manual = fs::read_to_string(concat!(env!("CARGO_MANIFEST_DIR"), "/docs/settings.md")).unwrap();
    for flag in flags() {
        let variable = flag.get_env().map_or("<PREFIX>_ENV".into(), |name| name.to_string_lossy());
        let row = format!("| `{variable}` | `--{}` |", flag.get_long().unwrap());
        assert!(manual.contains(&row), "{row}");
    }
}
