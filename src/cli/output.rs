//! Results go to stdout; errors, notes and progress to stderr.

use std::{
    fmt::Display,
    io::{self, ErrorKind, Write},
    pin::pin,
    process::ExitCode,
    time::Duration,
};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::{client, model};

/// Unlike `print!`, it does not panic when the reader has gone.
pub fn print(text: impl AsRef<[u8]>) -> io::Result<()> {
    let mut stdout = io::stdout().lock();
    stdout.write_all(text.as_ref()).and_then(|()| stdout.flush())
}

pub fn note(line: impl Display) {
    _ = io::stderr().write_all(format!("{line}\n").as_bytes());
}

pub fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}

/// Says what went wrong and what to do about it. A closed pipe is the reader's choice, and no error.
pub fn report(error: &anyhow::Error) -> ExitCode {
    if is_closed_pipe(error) {
        return ExitCode::SUCCESS;
    }
    let (message, remote) = (format!("{error:#}"), error.downcast_ref::<client::Error>());
    if let Some(refusal @ client::Error::Refused { problem, .. }) = remote {
        let reason = refusal.reason().map_or(&*problem.reason_code, |reason| reason.camel_case());
        note(visible(&format!("Error from server ({reason}): {message}")));
    } else {
        note(format_args!("error: {}", message.lines().map(visible).collect::<Vec<_>>().join("\n")));
    }
    let local = || error.downcast_ref::<model::Error>().map(|error| error.reason);
    let local_remedy = || local().filter(|reason| reason.http_status() >= 500).map(model::Reason::remedy);
    if let Some(remedy) = remote.and_then(client::Error::remedy).or_else(local_remedy) {
        note(remedy);
    }
    ExitCode::FAILURE
}

/// Escapes what would move a terminal's cursor, reorder a line or hide in it.
pub fn visible(text: &str) -> String {
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        let is_direction = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_invisible = matches!(c, '\u{200b}' | '\u{2028}' | '\u{2029}' | '\u{feff}');
        if c.is_control() || is_direction || is_invisible {
            shown.extend(c.escape_default());
        } else {
            shown.push(c);
        }
    }
    shown
}

/// Drawn only if stderr is a terminal, and wiped when it is dropped.
pub fn spinner(message: &'static str) -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {elapsed:>3} {prefix}{wide_msg}");
    let spinner = ProgressBar::new_spinner().with_style(style.expect("the template is valid"));
    let spinner = spinner.with_message(message).with_finish(ProgressFinish::AndClear);
    if !spinner.is_hidden() {
        spinner.enable_steady_tick(Duration::from_millis(100));
    }
    spinner
}

/// Shows a spinner once `work` has taken long enough to be noticed.
pub async fn with_progress<T>(message: &'static str, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    if let Ok(done) = tokio::time::timeout(Duration::from_millis(500), &mut work).await {
        return done;
    }
    let _spinner = spinner(message);
    work.await
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_would_act_on_a_terminal_is_escaped() {
        assert_eq!(visible("a\x1b[2J\n\u{9b}\u{202e}"), r"a\u{1b}[2J\n\u{9b}\u{202e}");
        assert_eq!(visible("Zoë's \"项目\" \\"), "Zoë's \"项目\" \\");
    }
}
