//! A real DuckDB in a Python child process; a loadable-extension build cannot open one itself.

use std::io::{self, BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use sqllogictest::{DB, DBOutput, DefaultColumnType};

struct Process {
    child: Child,
    replies: BufReader<ChildStdout>,
    /// Set by a crash or an internal error, which `statement error` must not accept.
    broken: Option<String>,
}

impl Process {
    fn exchange(&mut self, request: &Value) -> io::Result<Value> {
        let input = self.child.stdin.as_mut().expect("stdin is piped");
        input.write_all(format!("{request}\n").as_bytes())?;
        let mut reply = String::new();
        if self.replies.read_line(&mut reply)? == 0 {
            let status = self.child.wait()?;
            return Err(io::Error::other(format!("DuckDB ended: {status}")));
        }
        Ok(serde_json::from_str(&reply)?)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        // Waiting closes the child's input, which ends it.
        let _ = self.child.wait();
    }
}

/// One database, shared by a test file's connections.
#[derive(Clone)]
pub struct Driver(Arc<Mutex<Process>>);

impl Driver {
    pub fn start(python: &str, extension: &str) -> io::Result<Self> {
        let mut child = Command::new(python)
            .args(["-c", include_str!("../driver.py"), extension])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()?;
        let replies = BufReader::new(child.stdout.take().expect("stdout is piped"));
        Ok(Self(Arc::new(Mutex::new(Process {
            child,
            replies,
            broken: None,
        }))))
    }

    /// Calls a method of `Database` in driver.py: `[name, arguments…]`.
    pub fn request(&self, request: Value) -> io::Result<Value> {
        let mut process = self.0.lock().expect("no holder panics");
        let reply = process
            .exchange(&request)
            .unwrap_or_else(|error| json!({"error": error.to_string(), "fatal": true}));
        let Some(error) = reply["error"].as_str() else {
            return Ok(reply);
        };
        if reply["fatal"] == true {
            process.broken = Some(error.to_owned());
        }
        Err(io::Error::other(error))
    }

    pub fn broken(&self) -> Option<String> {
        self.0.lock().expect("no holder panics").broken.clone()
    }
}

pub struct Connection {
    pub driver: Driver,
    pub id: usize,
}

impl DB for Connection {
    type Error = io::Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> io::Result<DBOutput<DefaultColumnType>> {
        let mut reply = self.driver.request(json!(["run", self.id, sql]))?;
        let width: usize = serde_json::from_value(reply["width"].take())?;
        let rows: Vec<Vec<Option<String>>> = serde_json::from_value(reply["rows"].take())?;
        Ok(DBOutput::Rows {
            types: vec![DefaultColumnType::Any; width],
            rows: rows
                .into_iter()
                .map(|row| row.into_iter().map(spell).collect())
                .collect(),
        })
    }
}

fn spell(value: Option<String>) -> String {
    match value {
        None => "NULL".to_owned(),
        Some(text) if text.is_empty() => "(empty)".to_owned(),
        Some(text) => text,
    }
}
