//! Commands over a WebSocket: input as it comes, signals, and terminals.

use tokio_tungstenite::tungstenite::Message;

use crate::support::*;

fn shell(run: &Run, argv: &[&str]) -> Socket {
    let request = json!({"argv": argv, "terminal": {"rows": 24, "columns": 80}, "envs": {"PS1": "ready>"}});
    let mut shell = run.socket(request);
    shell.shows("ready>");
    shell
}

#[test]
fn input_is_answered_as_it_comes_until_its_end() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let mut socket =
        run.socket(json!({"command": "read a; echo got $a; sha256sum; [ -t 0 ] || echo piped >&2"}));
    socket.write("one\n");
    socket.shows("got one\n");
    let piece: Vec<u8> = (0..=255).cycle().take(1 << 20).collect();
    (0..8).for_each(|_| socket.write(&piece));
    socket.end_input();
    let all = socket.rest();
    assert_eq!(all.text(), format!("{}  -\n", leasebox::model::sha256_hex(piece.repeat(8))));
    assert_eq!((&all.stderr[..], all.ending()), (&b"piped\n"[..], (0, "exit")));
    assert!(matches!(socket.0.read(), Ok(Message::Close(_))));
}

#[test]
fn a_signal_overtakes_input_that_is_not_read() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let mut socket = run.socket(
        json!({"command": "trap 'echo usr1' USR1; echo ready; while :; do sleep 1 & wait; done 2>&-"}),
    );
    socket.shows("ready");
    socket.write(vec![0; 512 << 10]);
    socket.signal("USR1");
    socket.shows("usr1");
    socket.signal("KILL");
    assert_eq!(socket.rest().ending(), (137, "exit"));
}

#[test]
fn a_terminal_has_a_size_keys_and_job_control() {
    let service = Service::start();
    for (class, argv) in [("default", &["bash", "--norc"][..]), ("busybox", &["sh"])] {
        let run = service.leased(json!({"class": class}));
        let mut shell = shell(&run, argv);
        shell.write("stty size </dev/tty >&2; echo $TERM; PS1=again$?\r");
        // Until the prompt, readline may be writing back the size that it has just read.
        let shown = shell.shows("again0");
        assert!(shown.contains("24 80\r\nxterm-256color\r\n"), "{shown:?}");
        shell.resize(50, 132);
        shell.write("stty size\r");
        shell.shows("50 132");

        for interrupt in [(|shell| shell.write([3])) as fn(&mut Socket), |shell| shell.signal("INT")] {
            shell.write("sleep 300\r");
            eventually("it sleeps", || run.runs("sleep 300"));
            interrupt(&mut shell);
            eventually("it is interrupted", || !run.runs("sleep 300"));
            shell.write("echo code $?\r");
            shell.shows("code 130");
        }
        shell.write("setsid sleep 301 & exit 5\r");
        assert_eq!(shell.rest().ending(), (5, "exit"));
        assert!(!run.runs("sleep 301"));
    }
}

#[test]
fn a_terminal_loses_none_of_the_last_output_and_works_on_every_route() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let terminal = json!({"rows": 1, "columns": 1});
    let all = run.stream(json!({"argv": ["seq", "20000"], "terminal": terminal})).rest();
    assert!(all.text() == (1..=20000).map(|number| format!("{number}\r\n")).collect::<String>());
    let typed = run.exec(json!({"command": "wc -l", "stdin_b64": "YQo=", "terminal": terminal}));
    assert_eq!(typed.outcome().output, "a\r\n1\r\n");
}

#[test]
fn a_terminal_ends_with_its_connection_and_with_the_lease() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let mut dropped = shell(&run, &["bash", "--norc"]);
    dropped.write("nohup sleep 300 >/dev/null\r");
    eventually("it sleeps", || run.runs("sleep 300"));
    drop(dropped);
    eventually("nothing is left", || !run.runs("sleep 300") && !run.runs("bash --norc"));

    let mut fenced = shell(&run, &["bash", "--norc"]);
    run.release().ok();
    assert_eq!(fenced.rest().last["reason_code"], "run_terminal");
}

#[test]
fn with_an_id_input_and_output_resume_on_a_new_connection() {
    let service = Service::start();
    let run = service.leased(json!({}));
    let request = json!({"argv": ["cat"], "command_id": "echo"});
    let mut first = run.socket(request.clone());
    first.write("one");
    first.shows("one");
    drop(first);

    let mut second = run.socket_from(1, request);
    assert_eq!(second.position()["stdin_offset"], 3);
    second.write("two");
    second.end_input();
    assert_eq!(second.rest().text(), "netwo");
}

#[test]
fn what_is_refused_or_malformed_gets_a_problem() {
    let service = Service::start();
    let run = service.leased(json!({"class": "busybox"}));
    let sleep = || json!({"argv": ["sleep", "300"]});
    let problem = |mut socket: Socket, reason: &str, word: &str| {
        let problem = socket.rest().last;
        assert!(problem["reason_code"] == reason && text(&problem["detail"]).contains(word), "{problem}");
    };
    problem(run.with_owner("another").socket(sleep()), "owner_changed", "");
    problem(run.socket(json!({"argv": []})), "invalid_request", "argv");
    problem(run.socket(json!({"argv": ["cat"], "stdin_b64": "YQo="})), "invalid_request", "stdin_b64");
    let misuse = |word, act: fn(&mut Socket)| {
        let mut socket = run.socket(sleep());
        socket.position();
        act(&mut socket);
        problem(socket, "invalid_request", word);
    };
    misuse("kinds", |socket| socket.send(99, b""));
    misuse("signal", |socket| socket.signal("PANIC"));
    misuse("one frame", |socket| socket.0.send(Message::text("hello")).unwrap());
    misuse("after its end", |socket| {
        socket.end_input();
        socket.write("more");
    });
    eventually("nothing is left", || !run.runs("sleep 300"));
    service.with_token(None).get(&run.path("/stream")).refused(401, "unauthorized");
}
