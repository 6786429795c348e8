//! Compiles the C++ files, and names the target the way DuckDB does.
//! `scripts/build_extension.py` reads the name from Cargo's messages and writes it into the footer
//! that DuckDB checks before loading.

use std::env;

const CPP_FILES: [&str; 2] = ["src/ffi/exceptions.cpp", "src/ffi/maps.cpp"];

fn target(property: &str) -> String {
    env::var(format!("CARGO_CFG_TARGET_{property}")).unwrap_or_default()
}

fn main() {
    let mut compiler = cc::Build::new();
    if target("ENV") == "msvc" {
        compiler.flag("/EHs");
    }
    compiler.cpp(true).files(CPP_FILES).compile("cpp");
    for file in CPP_FILES {
        println!("cargo::rerun-if-changed={file}");
    }

    let os = match target("OS").as_str() {
        "macos" => "osx".to_owned(),
        other => other.to_owned(),
    };
    let arch = match target("ARCH").as_str() {
        "x86_64" => "amd64".to_owned(),
        "aarch64" => "arm64".to_owned(),
        other => other.to_owned(),
    };
    let variant = match (os.as_str(), target("ENV").as_str()) {
        ("linux", "musl") => "_musl",
        ("windows", "gnu") => "_mingw",
        _ => "",
    };
    println!("cargo::rustc-env=DUCKDB_PLATFORM={os}_{arch}{variant}");
    println!("cargo::rerun-if-changed=build.rs");
}
