//! `dbsp-peer join|category FILE…` feeds each file to the view as one change, and prints the
//! milliseconds that each took, then the view's revenue by store or by category.
//!
//! A line of a file is `weight,product_id,category,cents` or `weight,product_id,order_id,store,quantity`.

use std::collections::BTreeMap;
use std::time::Instant;
use std::{env, fs};

use anyhow::{Result, bail};
use dbsp::utils::{Tup2, Tup3, Tup6};
use dbsp::{IndexedZSetReader, RootCircuit, Runtime, ZWeight};

const WORKERS: usize = 2;

type Product = Tup2<String, i64>;
type Line = Tup3<i64, i32, i32>;
type Rows<Value> = Vec<Tup2<i32, Tup2<Value, ZWeight>>>;
/// Adds the last change of the view to its revenue by group. That is for the check, and not timed.
type Totals = Box<dyn Fn(&mut BTreeMap<String, i64>) + Send>;

fn read(path: &str) -> Result<(Rows<Product>, Rows<Line>)> {
    let (mut products, mut lines) = (vec![], vec![]);
    for row in fs::read_to_string(path)?.lines() {
        match Vec::from_iter(row.split(','))[..] {
            [weight, id, category, cents] => {
                let product = Tup2(category.to_owned(), cents.parse()?);
                products.push(Tup2(id.parse()?, Tup2(product, weight.parse()?)));
            }
            [weight, id, order, store, quantity] => {
                let line = Tup3(order.parse()?, store.parse()?, quantity.parse()?);
                lines.push(Tup2(id.parse()?, Tup2(line, weight.parse()?)));
            }
            _ => bail!("{path} has a line that is neither a product nor an order line: {row}"),
        }
    }
    Ok((products, lines))
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(env::args().skip(1));
    let (is_join, files) = match arguments.split_first() {
        Some((view, files)) if view == "join" || view == "category" => (view == "join", files),
        _ => bail!("usage: dbsp-peer join|category FILE…"),
    };
    let build = move |circuit: &mut RootCircuit| {
        let (products, product_input) = circuit.add_input_indexed_zset::<i32, Product>();
        let (lines, line_input) = circuit.add_input_indexed_zset::<i32, Line>();
        let totals: Totals = if is_join {
            let priced = lines.join(&products, |id, line, product| {
                let revenue = i64::from(line.2) * product.1;
                Tup6(line.0, *id, line.1, line.2, product.1, revenue)
            });
            let output = priced.accumulate_output();
            Box::new(move |totals| {
                for (row, (), weight) in output.concat().consolidate().iter() {
                    *totals.entry(row.2.to_string()).or_default() += row.5 * weight;
                }
            })
        } else {
            let amounts = lines.join_index(&products, |_, line, product| {
                Some((product.0.clone(), i64::from(line.2) * product.1))
            });
            let output = amounts.aggregate_linear(|it| *it).accumulate_output();
            Box::new(move |totals| {
                for (category, revenue, weight) in output.concat().consolidate().iter() {
                    *totals.entry(category).or_default() += revenue * weight;
                }
            })
        };
        Ok((product_input, line_input, totals))
    };
    let (mut circuit, (product_input, line_input, add_to)) = Runtime::init_circuit(WORKERS, build)?;
    let mut totals = BTreeMap::new();
    for file in files {
        let (mut products, mut lines) = read(file)?;
        let started = Instant::now();
        product_input.append(&mut products);
        line_input.append(&mut lines);
        circuit.transaction()?;
        println!("{}", started.elapsed().as_secs_f64() * 1000.0);
        add_to(&mut totals);
    }
    for (group, cents) in totals {
        println!("{group},{cents}");
    }
    Ok(())
}
