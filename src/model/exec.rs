//! A command as a worker asks for it, and its result.

use std::collections::BTreeMap;

use bytes::Bytes;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, de};

use super::{
    CommandId, Holder, Owner, Reason, Result, TerminalSize, Uid, Workdir,
    decode::{base64_bytes, bounded},
};
pub use crate::channel::EndedBy;
use crate::channel::{Delivery, Program};

pub const MAX_COMMAND: usize = 4 << 20;
pub const MAX_STDIN: usize = 100 << 20;
pub const MAX_OUTPUT_BUDGET: u64 = 160 << 20;
const MAX_ENV_VALUE: usize = 32 << 10;
const MAX_ENV: usize = 1 << 20;

/// Give `command` or `argv`. A null field counts as absent.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecRequest {
    pub uid: Uid,
    pub owner: Owner,
    /// Run as `bash -lc` would, or `sh -lc` in an image without bash. 4 MiB at most.
    pub command: Option<String>,
    /// Run `command` as `python3 -c` would.
    pub python: Option<bool>,
    /// A program and its arguments, with no shell.
    #[serde(default, deserialize_with = "bounded::list")]
    pub argv: Option<Vec<String>>,
    /// The same id and request joins the first execution or replays its result.
    pub command_id: Option<CommandId>,
    /// Run only in this sandbox. With `command_id`, it makes a retry safe.
    pub sandbox_id: Option<String>,
    /// By default the run's.
    pub workdir: Option<Workdir>,
    /// By default the workdir's mount, or else /home/user. A relative one starts there.
    pub cwd: Option<String>,
    /// By default 60, and none for a streamed or detached command. The exit code is then 124.
    #[schemars(range(min = 1, max = 3600))]
    pub timeout_seconds: Option<f64>,
    /// Bytes of output to keep, by default 262144, and all for a streamed or detached command.
    #[schemars(range(max = MAX_OUTPUT_BUDGET))]
    pub output_budget: Option<u64>,
    /// Standard input, 100 MiB at most once decoded.
    #[serde(default, with = "base64_bytes")]
    #[schemars(with = "Option<String>", extend("contentEncoding" = "base64"))]
    pub stdin_b64: Option<Bytes>,
    /// 32,768 characters a value, and 1 MiB in all.
    #[serde(default, deserialize_with = "bounded::map")]
    pub envs: Option<BTreeMap<String, String>>,
    /// Run on a terminal of this size, which is stdin, stdout and stderr in one.
    pub terminal: Option<TerminalSize>,
    #[serde(rename = "timeout", alias = "env", alias = "stdin", skip_serializing)]
    #[schemars(skip)]
    pub misnamed: Option<Misnamed>,
}

/// Unknown fields are ignored, as workers of other runners expect, but not those that were surely
/// meant for one of ours.
#[derive(Clone, Debug)]
pub enum Misnamed {}

impl<'de> Deserialize<'de> for Misnamed {
    fn deserialize<D: Deserializer<'de>>(_: D) -> Result<Self, D::Error> {
        Err(de::Error::custom("no such field; there are timeout_seconds, envs and stdin_b64"))
    }
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StreamQuery {
    /// Resume the command of this `command_id` at this byte of its output.
    pub offset: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ExecReply {
    /// Stdout and stderr in the order written, with U+FFFD for what is not UTF-8.
    pub output: String,
    #[serde(flatten)]
    pub ending: Ending,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Ending {
    /// 128 + N after signal N.
    pub exit_code: i32,
    /// Whether output past the budget was dropped.
    pub truncated: bool,
    pub ended_by: EndedBy,
    pub duration_ms: u64,
    /// Changes when the sandbox was replaced and its home is gone.
    pub sandbox_id: String,
}

/// An [`ExecRequest`] within every limit, with its defaults filled in.
#[derive(Debug)]
pub struct Command {
    pub holder: Holder,
    pub id: Option<CommandId>,
    pub sandbox_id: Option<String>,
    pub workdir: Option<Workdir>,
    pub program: Program,
    pub cwd: Option<String>,
    pub env: BTreeMap<String, String>,
    pub timeout_ms: Option<u64>,
    pub output_budget: Option<u64>,
    pub stdin: Bytes,
    pub terminal: Option<TerminalSize>,
    pub delivery: Delivery,
    pub offset: u64,
}

impl Command {
    pub fn resumed_at(self, offset: u64) -> Result<Self> {
        require(offset == 0 || self.id.is_some(), "offset needs the command_id of the command to resume")?;
        Ok(Self { offset, ..self })
    }
}

impl ExecRequest {
    /// A request with every optional field absent.
    pub fn new(Holder { uid, owner }: Holder) -> Self {
        let (command, python, argv, command_id, sandbox_id, workdir) = Default::default();
        let (cwd, timeout_seconds, output_budget, stdin_b64, envs, terminal) = Default::default();
        Self {
            uid,
            owner,
            command,
            python,
            argv,
            command_id,
            sandbox_id,
            workdir,
            cwd,
            timeout_seconds,
            output_budget,
            stdin_b64,
            envs,
            terminal,
            misnamed: None,
        }
    }

    pub fn check(self, delivery: Delivery) -> Result<Command> {
        let is_whole = delivery == Delivery::Whole;
        let timeout = self.timeout_seconds.or(is_whole.then_some(60.0));
        let in_range = |timeout| (1.0..=3600.0).contains(&timeout);
        require(timeout.is_none_or(in_range), "timeout_seconds must be from 1 to 3600")?;
        let output_budget = self.output_budget.or(is_whole.then_some(256 << 10));
        require(output_budget <= Some(MAX_OUTPUT_BUDGET), "output_budget must be 160 MiB at most")?;
        let stdin = self.stdin_b64.unwrap_or_default();
        within(stdin.len(), MAX_STDIN, "stdin_b64 decodes to more than 100 MiB")?;
        let cwd = self.cwd.filter(|cwd| !cwd.is_empty());
        let is_path = |cwd: &String| cwd.len() < 4096 && !cwd.contains('\0');
        require(cwd.iter().all(is_path), "cwd must be a path of under 4096 bytes, with no NUL")?;
        Ok(Command {
            holder: Holder { uid: self.uid, owner: self.owner },
            id: self.command_id,
            sandbox_id: self.sandbox_id,
            workdir: self.workdir,
            program: program(self.command, self.argv, self.python.unwrap_or(false))?,
            cwd,
            env: environment(self.envs.unwrap_or_default())?,
            timeout_ms: timeout.map(|timeout| (timeout * 1000.0) as u64),
            output_budget,
            stdin,
            terminal: self.terminal,
            delivery,
            offset: 0,
        })
    }
}

fn program(command: Option<String>, argv: Option<Vec<String>>, python: bool) -> Result<Program> {
    let words = || command.iter().chain(argv.iter().flatten());
    let size = words().map(|word| word.len() + 1).sum();
    within(size, MAX_COMMAND + 1, "the command is longer than 4 MiB")?;
    require(!words().any(|word| word.contains('\0')), "a command cannot contain NUL")?;
    match (command, argv) {
        (Some(source), None) if python => Ok(Program::Python(source)),
        (Some(script), None) => Ok(Program::Shell(script)),
        (None, Some(argv)) => {
            require(!python, "python applies to command, not to argv")?;
            require(argv.first().is_some_and(|name| !name.is_empty()), "argv must name a program")?;
            Ok(Program::Argv(argv))
        }
        _ => Err(Reason::InvalidRequest.error("give exactly one of command and argv")),
    }
}

fn environment(env: BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
    for (name, value) in &env {
        let is_name = name.starts_with(|c: char| !c.is_ascii_digit())
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        require(is_name, "a name in envs does not match [A-Za-z_][A-Za-z0-9_]*")?;
        require(!value.contains('\0'), "a value in envs contains NUL")?;
        require(value.chars().count() <= MAX_ENV_VALUE, "a value in envs is longer than 32,768 characters")?;
    }
    let size: usize = env.iter().map(|(name, value)| name.len() + value.len()).sum();
    require(size <= MAX_ENV, "envs is larger than 1 MiB in all")?;
    Ok(env)
}

pub(super) fn require(holds: bool, rule: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(Reason::InvalidRequest.error(rule)) }
}

fn within(size: usize, limit: usize, excess: &str) -> Result<()> {
    if size <= limit { Ok(()) } else { Err(Reason::TooLarge.error(excess)) }
}
