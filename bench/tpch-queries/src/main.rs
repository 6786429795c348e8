//! Writes the 22 TPC-H queries of the `tpchgen` crate, with the specification's validation
//! parameters and row limits, as `q01.sql` to `q22.sql`.

use std::{env, error::Error, fs, path::Path};

use tpchgen::q_and_a::queries;

/// Each query's parameters, separated by `|`. Q11's fraction depends on the scale.
const PARAMETERS: [&str; 22] = [
    "90",
    "15|BRASS|EUROPE",
    "BUILDING|1995-03-15",
    "1993-07-01",
    "ASIA|1994-01-01",
    "1994-01-01|0.06|24",
    "FRANCE|GERMANY",
    "BRAZIL|AMERICA|ECONOMY ANODIZED STEEL",
    "green",
    "1993-10-01",
    "GERMANY|FRACTION",
    "MAIL|SHIP|1994-01-01",
    "special|requests",
    "1995-09-01",
    "1996-01-01",
    "Brand#45|MEDIUM POLISHED|49|14|23|45|19|3|36|9",
    "Brand#23|MED BOX",
    "300",
    "Brand#12|Brand#23|Brand#34|1|10|20",
    "forest|1994-01-01|CANADA",
    "SAUDI ARABIA",
    "13|31|23|29|30|18|17",
];

/// The specification states these limits beside the query text, not in it.
fn row_limit(number: i32) -> Option<u32> {
    match number {
        3 => Some(10),
        10 => Some(20),
        2 | 18 | 21 => Some(100),
        _ => None,
    }
}

fn fill(template: &str, parameters: &str) -> String {
    // DuckDB has no precision on an interval's leading field.
    let mut sql = template.replace(" day (3)", " day").replace(":s", "0");
    let values: Vec<_> = parameters.split('|').collect();
    // From the last, so that `:1` does not match the start of `:10`.
    for (index, value) in values.iter().enumerate().rev() {
        sql = sql.replace(&format!(":{}", index + 1), value);
    }
    sql.trim().trim_end_matches(';').to_owned()
}

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = env::args().skip(1).collect();
    let [scale, directory] = arguments.as_slice() else {
        return Err("usage: duckstring-tpch-queries SCALE DIRECTORY".into());
    };
    let fraction = format!("{:.10}", 0.0001 / scale.parse::<f64>()?);
    fs::create_dir_all(directory)?;
    for (number, parameters) in (1..).zip(PARAMETERS) {
        let template = queries::query(number).ok_or("tpchgen lacks a query")?;
        let sql = fill(template, &parameters.replace("FRACTION", &fraction));
        let limit = row_limit(number).map_or(String::new(), |rows| format!("\nlimit {rows}"));
        let path = Path::new(directory).join(format!("q{number:02}.sql"));
        fs::write(path, format!("{sql}{limit};\n"))?;
    }
    Ok(())
}
