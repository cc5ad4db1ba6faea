//! Every restriction, by the engine's word and as a command meets it.

use std::{fs, io::ErrorKind, net::TcpListener};

use rustix::process::{Pid, Signal, kill_process};

use crate::support::{SANDBOX_IMAGE, Server, TOKEN, Value, eventually, items, json, text};

fn is_empty(list: &Value) -> bool {
    list.as_array().is_none_or(Vec::is_empty)
}

#[test]
fn the_engine_reports_every_restriction() {
    let server = Server::start();
    let run = server.leased(json!({}));
    let container = server.engine().inspect(&run.ready()).unwrap();
    let host = &container["HostConfig"];

    assert_eq!(container["Config"]["User"], "1000:1000");
    assert!(server.engine().image_id(SANDBOX_IMAGE).ends_with(&text(&container["Image"])));
    for (field, value) in [
        ("ReadonlyRootfs", json!(true)),
        ("Privileged", json!(false)),
        ("NetworkMode", json!("none")),
        ("Memory", json!(1 << 30)),
        ("MemorySwap", json!(1 << 30)),
        ("PidsLimit", json!(256)),
        ("NanoCpus", json!(1_000_000_000)),
    ] {
        assert_eq!(host[field], value, "{field}");
    }
    assert!(is_empty(&host["CapAdd"]) && is_empty(&host["Devices"]) && !is_empty(&host["CapDrop"]), "{host}");
    // Podman calls a private IPC namespace shareable.
    for field in ["PidMode", "IpcMode", "UTSMode"] {
        assert!(["", "private", "shareable"].contains(&&*text(&host[field])), "{field}: {}", host[field]);
    }
    let options = host["SecurityOpt"].to_string();
    assert!(options.contains("no-new-privileges") && !options.contains("unconfined"), "{options}");
    let writable =
        items(&container["Mounts"]).into_iter().filter(|m| m["Type"] != "tmpfs" && m["RW"] == true);
    assert_eq!(writable.collect::<Vec<_>>(), [Value::Null; 0]);
}

#[test]
fn a_container_that_is_not_what_was_asked_for_runs_nothing() {
    let (server, proxy) = Server::setup().start_behind_proxy();
    for (asked, given) in [
        (r#""ReadonlyRootfs":true"#, r#""ReadonlyRootfs":null"#),
        (r#""PidsLimit":256"#, r#""PidsLimit":999"#),
        (r#""CapDrop":["ALL"]"#, r#""CapDrop":[     ]"#),
        (r#"["no-new-privileges"]"#, r#"[                   ]"#),
        (r#""User":"1000:1000""#, r#""User":"1000:1001""#),
        (r#""ReadOnly":true"#, r#""ReadOnly":null"#),
    ] {
        eprintln!("{given}");
        proxy.rewrite(asked, given);
        let run = server.leased(json!({"class": "lazy", "workdir": "project"}));
        run.exec(json!({"command": "touch ran"})).refused(503, "sandbox_unverified");
        run.release().ok();
        run.cleaned_up();
    }
    assert!(!server.setup.workspace("alice").join("project/ran").exists());
    assert_eq!(server.containers(), [""; 0]);
}

#[test]
fn settings_and_classes_decide_the_limits() {
    let server = (Server::setup().set("SANDBOX_CONTAINER_UID", "1234").set("SANDBOX_CONTAINER_GID", "4321"))
        .set("SANDBOX_CONTAINER_MEMORY_BYTES", "134217728")
        .set("SANDBOX_CONTAINER_CPUS", "0.75")
        .set("SANDBOX_CONTAINER_PIDS_LIMIT", "100")
        .set("SANDBOX_CONTAINER_HOME_BYTES", "2097152")
        .set("SANDBOX_CONTAINER_TMP_BYTES", "1048576")
        .start();
    for (class, limits, sizes) in [
        ("default", [128 << 20, 128 << 20, 750_000_000, 100], "2048 1024"),
        ("busybox", [128 << 20, 128 << 20, 750_000_000, 100], "2048 1024"),
        ("small", [64 << 20, 64 << 20, 500_000_000, 64], "8192 4096"),
    ] {
        let run = server.leased(json!({"class": class, "workdir": "project"}));
        let host = &server.engine().inspect(&run.ready()).unwrap()["HostConfig"];
        let applied = ["Memory", "MemorySwap", "NanoCpus", "PidsLimit"].map(|field| host[field].as_u64());
        assert_eq!(applied, limits.map(Some), "{class}");
        let script =
            "touch file ~/file /tmp/file && echo $(id -u):$(id -g) $(df -Pk ~ /tmp | awk 'NR>1 {print $2}')";
        assert_eq!(run.output(script), format!("1234:4321 {sizes}\n"), "{class}");
    }
}

#[test]
fn a_command_has_no_privilege() {
    let server = Server::start();
    for class in ["default", "busybox"] {
        let run = server.leased(json!({"class": class}));
        assert_eq!(run.output("id -u; id -G"), "1000\n1000\n");
        let status = run.output("cat /proc/self/status");
        let none = ["CapInh", "CapPrm", "CapEff", "CapBnd"].map(|set| format!("{set}:\t0000000000000000\n"));
        for line in none.iter().map(String::as_str).chain(["NoNewPrivs:\t1\n", "Seccomp:\t2\n"]) {
            assert!(status.contains(line), "no {line} in {status}");
        }
        assert_eq!(run.output("awk '$2 == \"/\" {print substr($4, 1, 3)}' /proc/mounts"), "ro,\n");
        for script in
            ["touch /file", "touch /.leasebox/file", "echo >>/etc/hosts", "mount -t tmpfs none /tmp"]
        {
            assert_ne!(run.sh(script).exit_code, 0, "{script}");
        }
    }
}

#[test]
fn sandboxes_share_no_namespace_or_file_with_the_host_or_each_other() {
    let server = Server::start();
    let runs = [server.leased(json!({})), server.leased(json!({}))];
    for kind in ["pid", "ipc", "net", "mnt", "uts"] {
        let path = format!("/proc/self/ns/{kind}");
        let [first, second] = runs.each_ref().map(|run| run.output(&format!("readlink -n {path}")));
        let host = fs::read_link(&path).unwrap().display().to_string();
        assert!(first != host && second != host && first != second, "{host} {first} {second}");
    }
    runs[0].output("touch ~/mine /tmp/mine /dev/shm/mine");
    assert_eq!(runs[1].output("find ~ /tmp /dev/shm -name mine"), "");
    assert_eq!(runs[1].output("find /run /var/run -type s"), "", "no engine's socket");
    assert!(!runs[1].output("env").contains(TOKEN));
}

#[test]
fn without_a_network_there_is_only_the_sandboxs_own_loopback() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let server = Server::start();
    let run = server.leased(json!({}));
    assert_eq!(run.output("awk -F: 'NR>2 {print $1}' /proc/net/dev | tr -d ' '"), "lo\n");
    let outcome = run.sh(&format!("echo >/dev/tcp/127.0.0.1/{}", listener.local_addr().unwrap().port()));
    assert!(outcome.output.contains("Connection refused"), "{outcome:?}");

    listener.set_nonblocking(true).unwrap();
    assert_eq!(listener.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn the_bridge_network_gives_a_sandbox_an_interface() {
    let server = Server::setup().set("SANDBOX_CONTAINER_NETWORK", "bridge").start();
    assert_eq!(server.get("/healthz").ok()["network"], "bridge");
    let interfaces = server.leased(json!({})).output("cat /proc/net/dev");
    assert!(interfaces.contains("eth0:"), "{interfaces}");
}

#[test]
fn a_command_cannot_look_into_the_supervisor() {
    let server = Server::start();
    let run = server.leased(json!({}));
    for pid in ["1", "$PPID"] {
        for script in
            [format!("cat /proc/{pid}/environ"), format!("ls /proc/{pid}/fd"), format!(": </proc/{pid}/mem")]
        {
            let outcome = run.sh(&script);
            assert!(outcome.output.contains("Permission denied"), "{script}: {outcome:?}");
        }
    }
    let config = &server.container(&run).unwrap()["Config"];
    let secret = items(&config["Env"]).iter().find_map(|v| Some(text(v).split_once("SECRET=")?.1.to_owned()));
    let visible =
        run.output("env; cat /proc/[0-9]*/cmdline /proc/[0-9]*/environ; grep -rs '' /.leasebox -I; true");
    assert!(!visible.contains(&secret.expect("the supervisor is given a secret")));
}

#[test]
fn the_supervisor_survives_signals_that_piled_up_while_it_was_not_scheduled() {
    let server = Server::start();
    let run = server.leased(json!({"workdir": "project"}));
    // All but CONT, which would wake it.
    let script =
        "until [ -e go ]; do sleep 0.02; done; for n in {1..17} {19..64}; do kill -$n 1; done; touch sent";
    let command = run.begin(json!({"command": script}));
    let pid = server.container(&run).unwrap()["State"]["Pid"].as_i64().unwrap();
    let supervisor = Pid::from_raw(pid.try_into().unwrap()).unwrap();

    kill_process(supervisor, Signal::STOP).unwrap();
    let workdir = server.setup.workspace("alice").join("project");
    fs::write(workdir.join("go"), "").unwrap();
    eventually("the signals are sent", || workdir.join("sent").exists());
    kill_process(supervisor, Signal::CONT).unwrap();
    assert_eq!(command.reply().outcome().ending(), (0, "exit"));
}

#[test]
fn a_command_that_dials_the_channel_is_told_nothing_and_displaces_nobody() {
    let source = "import os, socket, time
told, silent = b'', []
def dial(greeting):
    channel = socket.socket(socket.AF_UNIX)
    channel.settimeout(0.05)
    channel.connect('/.leasebox/channel')
    channel.sendall(greeting)
    return channel
while not os.path.exists('/tmp/go'):
    for greeting in b'0' * 64, b'\\0' * 64, b'\\xff' * 4096:
        try:
            silent = silent[-3:] + [dial(b'')]
            channel = dial(greeting)
            open('/tmp/dialled', 'w')
            told += channel.recv(4096)
        except OSError:
            time.sleep(0.001)
print(told)";
    let mut server = Server::start();
    let run = server.leased(json!({}));
    let sandbox = run.ready();
    let request = json!({"command": source, "python": true, "command_id": "impostor"});
    run.send(request.clone());
    eventually("it has begun", || run.processes().iter().any(|process| process.starts_with("python3")));

    // A controller listens only until the supervisor is back, so each restart is one chance.
    eventually("the command gets a connection", || {
        server.restart();
        run.sh("test -e /tmp/dialled").exit_code == 0
    });
    assert_eq!(run.sh("touch /tmp/go").sandbox_id, sandbox);
    assert_eq!(run.exec(request).outcome().output, "b''\n");
}
