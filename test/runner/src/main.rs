//! Runs sqllogictest files against the DuckDB that a given Python has installed.

mod dialect;

use std::error::Error;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::{env, fs, future, io};

use dialect::Step;
use duckstring_test_runner::driver::{Connection, Driver};
use sqllogictest::Runner;

fn main() -> Result<ExitCode, Box<dyn Error>> {
    let arguments: Vec<String> = env::args().skip(1).collect();
    let [python, extension, paths @ ..] = &arguments[..] else {
        return Err("usage: duckstring-test-runner PYTHON EXTENSION FILE_OR_DIRECTORY...".into());
    };
    let (mut passed, mut failed) = (0, 0);
    for file in test_files(paths)? {
        match run_file(&file, python, extension) {
            Ok(()) => passed += 1,
            Err(error) => {
                failed += 1;
                println!("FAILED {}\n{error}\n", file.display());
            }
        }
    }
    println!("{passed} passed, {failed} failed");
    Ok(ExitCode::from(u8::from(failed > 0 || passed == 0)))
}

fn test_files(paths: &[String]) -> Result<Vec<PathBuf>, Box<dyn Error>> {
    let mut files = Vec::new();
    for path in paths {
        if Path::new(path).is_dir() {
            for file in glob::glob(&format!("{}/**/*.test", glob::Pattern::escape(path)))? {
                files.push(file?);
            }
        } else {
            files.push(path.into());
        }
    }
    Ok(files)
}

/// Each file gets a process, a database and a scratch directory of its own.
fn run_file(file: &Path, python: &str, extension: &str) -> Result<(), Box<dyn Error>> {
    let scratch = tempfile::tempdir()?;
    let script =
        fs::read_to_string(file)?.replace("__TEST_DIR__", &scratch.path().to_string_lossy());
    let steps = dialect::parse(&file.to_string_lossy(), &script)?;

    let driver = Driver::start(python, extension)?;
    let mut id = 0;
    let mut runner = Runner::new(|| {
        id += 1;
        let driver = driver.clone();
        future::ready(Ok::<_, io::Error>(Connection { driver, id }))
    });
    runner.with_validator(dialect::same_rows);
    runner.with_column_validator(|actual, expected| actual.len() == expected.len());
    for step in steps {
        match step {
            Step::Directive(request) => drop(driver.request(request)?),
            Step::Record(record) => drop(runner.run(*record)?),
        }
        if let Some(cause) = driver.broken() {
            return Err(cause.into());
        }
    }
    Ok(())
}
